"""The results of the gallery operations. These classes define the admin routes' JSON and the commands' records.

Their names are OpenAPI schema names, which generated clients depend on. Each validates a database row or its own JSON.
"""

import operator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from pydantic import AfterValidator, AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field

from facespace.app.storage.literals import (
    DEFAULT_COLLECTION,
    JobKind,
    JobState,
    KeyRole,
    Origin,
    Outcome,
    TrainingSource,
)
from facespace.core.errors import OptionSpan
from facespace.core.limits import REPORTED_EIGENFACE_COUNT

RETRAIN_DRIFT_THRESHOLD = 0.05


def _convert_sequence_number(value: object) -> object:
    """Convert a sequence number, which is Unix time in microseconds, to a datetime. Other values are unchanged."""
    return datetime.fromtimestamp(0, UTC) + timedelta(microseconds=value) if isinstance(value, int) else value


def _round_to(digits: int) -> AfterValidator:
    return AfterValidator(lambda value: round(value, digits))


_Created = Annotated[
    datetime, BeforeValidator(_convert_sequence_number), Field(validation_alias=AliasChoices("created", "number", "id"))
]
_Drift = Annotated[
    float,
    _round_to(5),
    Field(description="An estimate of the largest fraction of the squared error that a retrain could remove."),
]


class _GalleryResult(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, from_attributes=True, defer_build=True)


@dataclass(frozen=True)
class Stored[Result]:
    """The `result` of an idempotent insertion. `is_new` is false if the item was already stored."""

    result: Result
    is_new: bool


class Enrolled(_GalleryResult):
    id: str
    person: str | None


class GalleryFace(Enrolled):
    created: _Created
    x: Annotated[float, _round_to(2)] = Field(description="The position of the face in its source image.")
    y: Annotated[float, _round_to(2)]
    scale: Annotated[float, _round_to(2)]
    image_id: str | None = Field(None, description="The id that its image was enrolled with, or its path in a zip.")
    group: str | None = Field(None, description="The id of its group, if grouping has matched it with other faces.")


class EnrolledFaces(_GalleryResult):
    items: list[GalleryFace] = Field(description="The usable faces, in the order of `locate`.")


class FaceGroup(_GalleryResult):
    id: str
    faces: int
    unnamed: int = Field(description="The number of its faces that have no person.")
    person: str | None = Field(description="The person of its named faces, if they all have the same one.")
    face: str = Field(description="The id of its oldest face.")


class ReassignedFaces(_GalleryResult):
    faces: int = Field(description="The number of faces that were in the group.")
    person: str | None = Field(None, exclude_if=operator.not_, description="Their new person, if any.")


class NearFace(GalleryFace):
    similarity: Annotated[float, _round_to(4)] = Field(description="The similarity to the probe face, from -1 to 1.")
    same_person: bool = Field(description="Whether `verify` would report the pair as a match.")


class Nearest(_GalleryResult):
    model: str
    space: str
    items: list[NearFace] = Field(description="The faces in order of descending similarity.")


class GalleryPerson(_GalleryResult):
    person: str
    faces: int
    metadata: dict[str, Any] | None = Field(None, exclude_if=operator.is_none, description="Omitted if there is none.")


class Collection(_GalleryResult):
    id: str
    people: int
    faces: int
    keys: int


class StoredKey(_GalleryResult):
    id: str
    role: KeyRole
    created: _Created


class IssuedKey(_GalleryResult):
    id: str
    key: str = Field(description="The bearer key. The service stores only its hash.")


class Erased(_GalleryResult):
    person: str | None = Field(description="The person that the erased faces belonged to.")
    faces: int
    models: list[str] = Field(
        description="The models trained on the faces. They are deleted, or flagged if the policy is `keep`."
    )
    job: str | None = Field(description="After a purge, the job that rebuilds the active model.")


class Chosen(_GalleryResult):
    model: str


class Activated(Chosen):
    job: str | None = Field(
        None,
        exclude_if=operator.not_,
        description="With status 202, the job that re-encodes the gallery and then activates the model.",
    )


class Stability(_GalleryResult):
    components: int = Field(
        description="The number of leading eigenfaces compared, which are those that `encode` returns."
    )
    eigenvalue_change: Annotated[float, _round_to(6)] = Field(
        description="The largest relative change of an eigenvalue."
    )
    subspace_degrees: Annotated[float, _round_to(3)] = Field(
        description="The largest principal angle between the old and new subspaces."
    )
    eigenface_degrees: list[Annotated[float, _round_to(3)]] = Field(
        description=f"The rotation angle of each of the first {REPORTED_EIGENFACE_COUNT} eigenfaces."
    )


class Updated(Chosen):
    drift: _Drift
    retrain_advised: bool = Field(description=f"Whether `drift` is over {RETRAIN_DRIFT_THRESHOLD}.")
    stability: Stability | None = Field(description="How much the model changed, or null if there were no new faces.")


class ModelVersion(_GalleryResult):
    id: str
    active: bool
    created: _Created
    origin: Origin
    base: str = Field(description="The external model that this version derives from, and whose locator it uses.")
    source: TrainingSource
    faces: int = Field(description="The number of this gallery's faces that it was trained on.")
    components: int
    clusters: int
    variance_explained: Annotated[float, _round_to(5)]
    drift: _Drift
    kept: bool = Field(
        description="Whether it is retained until deleted, because it is an external model or has served an `encode`."
    )
    learnt_erased_faces: bool
    in_use: bool = Field(
        description="Whether it cannot be deleted, because it is active, a base model, or the model passed to `serve`."
    )


class Spectrum(Chosen):
    variances: list[float] = Field(
        description="The variance of each eigenface's coefficient, in grey levels squared, in descending order."
    )
    total_variance: float = Field(description="The variance in all directions, including those that the model omits.")


class Started(_GalleryResult):
    job: str


class OptionReference(BaseModel):
    name: str
    start: int = Field(description="The offset in the message, in code points, of the text that names the option.")
    end: int


def _convert_stored_span(value: object) -> object:
    return OptionSpan(*value)._asdict() if isinstance(value, list) else value


class Job(_GalleryResult):
    id: str
    kind: JobKind
    collection: str = Field(
        DEFAULT_COLLECTION, exclude_if=lambda name: name == DEFAULT_COLLECTION, description="Omitted for `default`."
    )
    created: _Created
    state: JobState
    progress: float = Field(description="The completed fraction, from 0 to 1.")
    model: str | None = Field(description="The model that the job activated.")
    error: str | None
    error_options: list[Annotated[OptionReference, BeforeValidator(_convert_stored_span)]] | None = Field(
        None, exclude_if=operator.not_, description="The options that `error` refers to, if any."
    )
    outcomes: dict[str, int] | None = Field(
        None, description="The file count per outcome, for an import job requested by id."
    )
    people_created: int | None = Field(None, description="The number of people that an import added to the gallery.")


class FileResult(_GalleryResult):
    file: str
    person: str | None
    outcome: Outcome = Field(
        description="`skipped` files are not images or, with `all_faces`, have no usable face. `refused` files could "
        "not be enrolled."
    )
    face: str | None = Field(
        validation_alias=AliasChoices("face", "face_id"), description="The id of the new or existing face."
    )
    code: str | None
    detail: str | None
    faces: int | None = Field(
        None,
        validation_alias=AliasChoices("faces", "face_count"),
        exclude_if=operator.not_,
        description="With `all_faces`, the number of usable faces in the file. `face` is the first.",
    )
