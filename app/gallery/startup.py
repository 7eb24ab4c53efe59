"""The model and the matcher that a service is started with."""

import functools
from dataclasses import dataclass
from typing import Self

from facespace.app.gallery import activation
from facespace.app.library.matchers import load_sface_weights
from facespace.app.settings import Settings
from facespace.app.storage.database import Database
from facespace.app.storage.literals import Origin
from facespace.models.model_file import DEFAULT_MODEL_PATH, parse_file
from facespace.models.sface import SFaceWeights
from facespace.models.version import Version


@dataclass(frozen=True)
class StartupModel:
    version: Version
    origin: Origin | None = None  # None if `version` was read from the database, and so needs no registration.
    matcher: str | None = None  # The `matcher` setting. None retains the matcher that is stored in the database.

    @classmethod
    def from_settings(cls, settings: Settings, version: Version | None = None) -> Self:
        """Return the configured model and matcher. `version` is that model, if the caller has already read it."""
        return cls(
            version or read_configured_model(settings), "file" if settings.model else "shipped", settings.matcher
        )

    def register(self, database: Database) -> None:
        """Migrate `database`, and request the activation of this model and matcher if they have changed."""
        assert self.origin
        database.migrate()
        with database.begin_write() as connection:
            activation.register_startup_model(connection, self.version, self.origin)
            if self.matcher:
                activation.register_startup_matcher(connection, load_configured_sface(self.matcher))


def read_configured_model(settings: Settings) -> Version:
    """Read the model file named by `settings.model`, or the default model."""
    return parse_file(Version.parse, settings.model or DEFAULT_MODEL_PATH)


@functools.cache  # The cache is populated before the workers are forked, so they share the weights.
def load_configured_sface(matcher: str | None) -> SFaceWeights | None:
    """Return the SFace weights that the setting `matcher` names, or None if it is unset or the built-in matcher."""
    return load_sface_weights(matcher) if matcher else None
