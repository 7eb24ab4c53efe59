"""A trained model and its provenance."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from facespace.core.eigen.clusters import Cluster, Clustering
from facespace.core.eigen.codec import Codec
from facespace.core.eigen.eigenfaces import Eigenfaces
from facespace.core.limits import DEFAULT_COMPONENTS
from facespace.core.locate.locator import Locator
from facespace.core.match.matcher import Matcher

Role = Literal["faces", "scenes", "backgrounds", "encoding", "people", "landmarks", "gallery"]
# Lower bound of the reconstruction error, as a fraction of the total energy. The residual of a model that fits its
# few faces exactly is only rounding noise.
_MIN_ERROR_FRACTION = 0.01


@dataclass(frozen=True)
class Source:
    """A dataset directory or a gallery that the model was trained on. The field names are public JSON keys."""

    name: str
    role: Role
    photos: int  # number of images


@dataclass(frozen=True)
class Lineage:
    """How a model was derived from a gallery. Each alias is the field's JSON key in the manifest."""

    gallery: str  # name of the gallery's `Source`
    # A gallery numbers its faces in enrolment order. Training used all of its faces up to this sequence number.
    last_face_sequence: Annotated[int, Field(alias="last_face")]
    base_id: Annotated[str, Field(alias="base")]  # ID of the externally trained model that this one derives from
    includes_base: Annotated[bool, Field(alias="on_base")]  # false if the statistics come from the gallery only
    max_components: Annotated[int, Field(alias="most_components")]  # limit for incremental updates
    fit_residual_energy: Annotated[float, Field(alias="missed_when_fitted")]  # before any incremental update
    clustering: Clustering | None = None  # the options requested for the retrain


@dataclass(frozen=True)
class Model:
    id: str  # hash of all other fields, so equal IDs imply equal parameters
    locator: Locator
    eigenfaces: Eigenfaces
    sources: tuple[Source, ...]
    lineage: Lineage | None = None
    matcher: Matcher | None = None
    clusters: tuple[Cluster, ...] = ()
    # The models that this one took its eigenfaces and clusters from, unchanged. It decodes what they encoded.
    predecessor_ids: tuple[str, ...] = ()

    @property
    def space_id(self) -> str:
        """The ID of the matcher's embedding space, or an empty string if there is no matcher."""
        return self.matcher.space_name if self.matcher else ""

    @property
    def codec(self) -> Codec:
        return Codec(self.id, self.eigenfaces, self.clusters)

    def find_codec(self, id_prefix: str) -> Codec | None:
        """Return the codec of this model or of a predecessor, whichever has an ID that starts with `id_prefix`."""
        model_ids = (model_id for model_id in (self.id, *self.predecessor_ids) if model_id.startswith(id_prefix))
        return next((Codec(model_id, self.eigenfaces, self.clusters) for model_id in model_ids), None)

    @property
    def is_private(self) -> bool:
        """Whether the model was trained on a gallery, and can therefore reconstruct the gallery's faces."""
        return any(source.role == "gallery" for source in self.sources)

    def count_gallery_faces(self, gallery: str) -> int:
        """Return the number of training faces that came from the gallery named `gallery`."""
        return sum(source.photos for source in self.sources if source.role == "gallery" and source.name == gallery)

    @property
    def drift(self) -> float:
        """The energy that incremental updates have truncated since the last full fit.

        It is a fraction of the squared error at `DEFAULT_COMPONENTS`. A retrain processes all faces at once, so it
        can reduce that error by at most about this fraction.
        """
        if not self.lineage:
            return 0.0
        eigenfaces = self.eigenfaces
        residual_energy = eigenfaces.compute_residual_energy(eigenfaces.component_count)
        truncated_energy = max(residual_energy - self.lineage.fit_residual_energy, 0)
        min_error = _MIN_ERROR_FRACTION * eigenfaces.compute_residual_energy(0)
        return truncated_energy / max(eigenfaces.compute_residual_energy(DEFAULT_COMPONENTS), min_error)
