"""The service's settings. Each is read from an environment variable: `data_dir` from FACESPACE_DATA_DIR."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from platformdirs import user_data_path
from pydantic import Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

if TYPE_CHECKING:
    from sqlalchemy import URL

ENV_PREFIX = "FACESPACE_"
DEFAULT_UPLOAD_MB = 512
_ORIGIN_PATTERN = re.compile(r"\*|[a-z][a-z\d+.-]*://[a-z\d_.:\[\]-]+")
_DEFAULT_PORT_PATTERN = re.compile(r"^(http://.*):80$|^(https://.*):443$")
_LIBPQ_HOST_URL_PATTERN = re.compile(r"([\w+]+://(?:[^@]*@)?)([^@/?]*[,%][^@/?]*)([/?][^@]*)?")


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX, env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    host: str = Field("127.0.0.1", description="Address to listen on.")
    port: int = Field(8000, ge=0, le=65535)
    workers: int | None = Field(None, ge=1, le=1024, description="Worker processes. Default: one per core.")
    queue: int = Field(64, ge=0, description="Maximum queued requests per worker; more get 503.")
    upload_memory: int | None = Field(
        None, ge=1, description=f"Megabytes for the uploads in flight. Default: {DEFAULT_UPLOAD_MB} at most."
    )
    client_timeout: float = Field(30, gt=0, le=86400, description="Seconds to wait for an idle client.")
    root_path: str = Field("", description="URL path prefix under which a reverse proxy exposes the service.")
    cors_origins: Annotated[tuple[str, ...], NoDecode] = Field(
        (), description="Origins allowed by CORS, separated by commas."
    )
    log_format: Literal["auto", "json", "text"] = Field("auto", description="`auto` is text on a terminal.")
    log_level: Literal["info", "warning", "error"] = Field("info", description="`info` logs every request.")
    data_dir: Path = Field(default_factory=lambda: user_data_path("facespace"))
    model: Path | None = Field(None, description="A model file. Default: the bundled model.")
    matcher: str | None = Field(
        None,
        description="Matcher for identification: eigen (built in), sface, or an SFace file. "
        "Default: the gallery's stored matcher, initially eigen.",
    )
    api_key: SecretStr | None = None
    admin_key: SecretStr | None = None
    metrics_key: SecretStr | None = None
    database_url: SecretStr | None = None

    @property
    def sqlite_file(self) -> Path:
        return self.data_dir / "facespace.db"

    @property
    def imports_dir(self) -> Path:
        return self.data_dir / "imports"

    @field_validator("port", mode="before")
    @classmethod
    def _ignore_service_link(cls, port: object) -> object:
        """Ignore FACESPACE_PORT=tcp://ADDRESS:PORT, which Kubernetes sets if a Service is named facespace."""
        return cls.model_fields["port"].default if str(port).startswith("tcp://") else port

    @field_validator("log_format", "log_level", mode="before")
    @classmethod
    def _normalise_case(cls, value: str) -> str:
        return value.lower()

    @field_validator("root_path")
    @classmethod
    def _normalise_root_path(cls, path: str) -> str:
        path = f"/{path.strip('/')}".rstrip("/")
        if not re.fullmatch(r"(/[\w~-][\w.~-]*)*", path, re.ASCII) or path in ("/v1", "/v1/admin"):
            raise ValueError("expected a plain path such as /faces, other than the route prefixes /v1 and /v1/admin")
        return path

    @field_validator("cors_origins", mode="before")
    @classmethod
    def _normalise_origins(cls, value: str | Sequence[str]) -> tuple[str, ...]:
        """Convert `value` to the form of the Origin header: lower case, without a default port or trailing slash."""
        raw_origins = value.replace(",", " ").split() if isinstance(value, str) else value
        origins = tuple(_DEFAULT_PORT_PATTERN.sub(r"\1\2", origin.lower().rstrip("/")) for origin in raw_origins)
        if all(map(_ORIGIN_PATTERN.fullmatch, origins)):
            return origins
        raise ValueError("expected comma-separated origins without a path, such as https://app.example.com, or *")

    @field_validator("database_url")
    @classmethod
    def _validate_database_url(cls, url: SecretStr | None) -> SecretStr | None:
        if url is not None:
            parse_postgresql_url(url.get_secret_value())
        return url


def parse_postgresql_url(text: str) -> URL:
    """Parse `text` as a PostgreSQL URL. A host list or a percent-encoded host becomes query parameters."""
    # These are imported lazily, because they are slow to import and not every command needs a database.
    from psycopg import ProgrammingError, conninfo
    from sqlalchemy import exc, make_url

    try:
        host_match = _LIBPQ_HOST_URL_PATTERN.fullmatch(text)
        host_parameters = conninfo.conninfo_to_dict(f"postgresql://{host_match[2]}") if host_match else {}
        url = make_url(host_match.expand(r"\1\3") if host_match else text)
        if url.get_backend_name() in ("postgresql", "postgres"):
            query = {name: str(value) for name, value in host_parameters.items()}
            return url.set(drivername="postgresql+psycopg").update_query_dict(query)
    except exc.ArgumentError, ProgrammingError, ValueError:
        pass  # The original error is discarded, because its message may contain the password.
    raise ValueError("expected postgresql://USER:PASSWORD@HOST/DATABASE, or no value for SQLite")
