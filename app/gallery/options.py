"""The options of the gallery operations. These classes define the query parameters and bodies of the admin routes."""

import contextlib
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from facespace.app.gallery.image_id import ImageId
from facespace.app.gallery.pagination import PageQuery
from facespace.app.gallery.person_metadata import MAX_METADATA_BYTES, PersonMetadata
from facespace.app.gallery.person_name import MAX_NAME_LENGTH, PersonName, StoredPersonName
from facespace.app.library.collection_id import CollectionOption
from facespace.app.library.options import Options, PairOptions, SearchOptions, VerifyOptions
from facespace.app.limits import MAX_PAGE_ITEMS
from facespace.app.storage.literals import KeyRole, Outcome, TrainingSource
from facespace.core.limits import MAX_CLUSTERS, MAX_COMPONENTS, MIN_CLUSTER_SIZE, InitMethod

PersonFrom = Literal["folder", "filename", "none"]
INNERMOST = -1  # The `person_depth` that selects each file's parent directory.

_PersonDepth = Annotated[int, Field(ge=1, le=100)] | Annotated[int, Field(ge=INNERMOST, le=INNERMOST)]


def _validate_encoding(name: str) -> str:
    with contextlib.suppress(LookupError, ValueError):
        if b"a/\\u0041+.".decode(name) == "a/\\u0041+.":  # This rejects UTF-16 and Python's escape codecs.
            return name
    raise ValueError("expected a code page, such as cp850 or cp932")


class _RequestBody(Options):
    model_config = ConfigDict(extra="forbid", strict=True)


class CollectionQuery(Options):
    collection: CollectionOption = None


class VerifyQuery(CollectionQuery, VerifyOptions):
    person: StoredPersonName | None = Field(
        default=None, description="An enrolled person to compare `image` with, instead of `other`. It requires a key."
    )

    @model_validator(mode="after")
    def _check_other_face(self) -> Self:
        if self.person and self.other_face is not None:
            raise ValueError("specify `person` or `other_face`, not both")
        return self


class KeyRequest(_RequestBody):
    role: KeyRole = Field(description="A `client` key can use the client routes, and an `admin` key the gallery too.")


class EnrolQuery(SearchOptions):
    person: PersonName | None = None
    face: int | None = Field(default=None, ge=0, description="Index into `locate`'s faces. Default: the dominant face.")
    image_id: ImageId | None = None
    all_faces: bool = Field(default=False, description="Store every usable face of the image, without a person.")

    @model_validator(mode="after")
    def _check_all_faces(self) -> Self:
        if self.all_faces and (self.person is not None or self.face is not None):
            raise ValueError("`all_faces` stores every face without a person; omit `person` and `face`")
        return self


class NearestQuery(PairOptions):
    limit: int = Field(default=10, ge=1, le=MAX_PAGE_ITEMS, description="The maximum number of faces to return.")


class ImportQuery(SearchOptions):
    person_from: PersonFrom = Field(
        default="folder",
        description="The source of the person name: the directory, the file name without its extension, or none.",
    )
    person_depth: _PersonDepth | None = Field(
        default=None,
        description="The depth of the directory that names the person: 2 in Team/Ann/Beach, or -1 for the innermost.",
    )
    name_encoding: Annotated[str, AfterValidator(_validate_encoding)] | None = Field(
        default=None,
        description="The file name encoding, such as cp850 or cp932, if the zip file does not declare one.",
    )
    all_faces: bool = Field(default=False, description="Store every usable face of each image, without a person.")

    @model_validator(mode="after")
    def _check_all_faces(self) -> Self:
        requests_names = "person_from" in self.model_fields_set and self.person_from != "none"
        if self.all_faces and (requests_names or self.person_depth):
            raise ValueError("`all_faces` stores every face without a person; omit `person_from` and `person_depth`")
        return self


class Reassignment(_RequestBody):
    model_config = ConfigDict(json_schema_extra={"minProperties": 1})

    person: PersonName | None = Field(default=None, description="The new person, or null for no one.")
    group: str | None = Field(
        default=None, description="The id of an existing group to join, or null to stay out of every group."
    )

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        if not self.model_fields_set:
            raise ValueError("send `person`, `group` or both")
        return self


class Renaming(_RequestBody):
    person: PersonName | None = Field(default=None, description="The new name.")
    metadata: PersonMetadata | None = Field(
        default=None,
        description=f"An object of up to {MAX_METADATA_BYTES} bytes that replaces the metadata. Null deletes it.",
    )
    merge: bool = False
    must_exist: bool = Field(
        default=False, description="Change nothing unless the new name is already a person's, as a merge expects."
    )

    @property
    def sets_metadata(self) -> bool:
        return "metadata" in self.model_fields_set

    @model_validator(mode="after")
    def _require_change(self) -> Self:
        if self.person is None and not self.sets_metadata:
            raise ValueError("send a new name as `person`, or `metadata`, or both")
        return self


class Retraining(_RequestBody):
    source: TrainingSource = Field(
        default="all",
        description="The training data: the base model's statistics and the gallery, or only the gallery.",
    )
    components: int | None = Field(
        default=None,
        ge=1,
        le=MAX_COMPONENTS,
        description="The number of eigenfaces. Default: the same as the base model.",
    )
    clusters: Annotated[int, Field(ge=1, le=MAX_CLUSTERS)] | Literal["auto"] | None = Field(
        default=None,
        description="The maximum number of clusters; 1 disables clustering. Default: as in the base model.",
    )
    min_cluster_size: int = Field(
        default=MIN_CLUSTER_SIZE,
        ge=2,
        le=4096,
        description="The faces of a smaller cluster are reassigned to other clusters.",
    )
    cluster_start: InitMethod = Field(
        default="best", description="The k-means initialisation. `best` tries both leader and random initialisation."
    )


class FacesQuery(PageQuery):
    person: StoredPersonName | None = None
    unnamed: bool = Field(default=False, description="List only the faces that have no person.")
    image_id: ImageId | None = None
    group: str | None = Field(default=None, description="List only the faces of this group.")


class GroupsQuery(PageQuery):
    unnamed: bool = Field(default=False, description="List only the groups that have a face without a person.")


class ImageQuery(BaseModel):
    image_id: ImageId


class PeopleQuery(PageQuery):
    search: str = Field(
        default="",
        max_length=MAX_NAME_LENGTH,
        description="List only names that contain all these words, ignoring case and accents.",
    )
    name: str | None = Field(
        default=None, max_length=MAX_NAME_LENGTH, description="List only this exact name, ignoring case and accents."
    )


class ResultsQuery(PageQuery):
    outcome: Outcome | None = None


class PersonQuery(BaseModel):
    person: StoredPersonName
