"""The options of `redact` that need a gallery. This module imports no engine code, because `Client` uses it."""

from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import Field, model_validator

from facespace.app.gallery.person_name import StoredPersonName
from facespace.app.library.collection_id import CollectionOption
from facespace.app.library.options import FalseMatchRate, RedactOptions
from facespace.app.library.repeatable import REPEATABLE
from facespace.app.limits import DEFAULT_IDENTIFY_FALSE_MATCH_RATE


class KeepPersonOptions(RedactOptions):
    keep_person: Annotated[Sequence[StoredPersonName], REPEATABLE] = Field(
        default=(), description="An enrolled person to keep visible where `identify` names them. Repeatable."
    )
    false_match_rate: FalseMatchRate = Field(
        default=DEFAULT_IDENTIFY_FALSE_MATCH_RATE, description="With `keep_person`: as for `identify`."
    )
    collection: CollectionOption = None

    @model_validator(mode="after")
    def _check_collection_is_used(self) -> Self:
        if self.collection and not self.keep_person:
            raise ValueError("`collection` applies only with `keep_person`")
        return self
