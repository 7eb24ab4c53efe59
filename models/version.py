"""A model version as the service stores it.

The locator and the encoding are serialised separately, so that versions with the same locator share one copy.
"""

import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from pydantic import ValidationError

from facespace.core.arrays import Float32Array, UInt8Array
from facespace.core.eigen.clusters import (
    Cluster,
    Clustering,
    compute_leading_coefficients,
    fit_clusters,
    update_clusters,
)
from facespace.core.eigen.eigenfaces import Eigenfaces
from facespace.core.errors import FacespaceError
from facespace.core.limits import MAX_COMPONENTS
from facespace.models.archive import Archive, EigenfaceStatistics, Manifest, write_zip
from facespace.models.model import Lineage, Model, Source
from facespace.models.model_file import build_model, collect_encoding_arrays
from facespace.models.sface import SFaceWeights, replace_matcher

_MAX_CLUSTERING_SAMPLES = 16_384
_MAX_TRAINING_SIDE_PX = 96  # training allocates a matrix with side**4 elements


class GalleryTrainingError(FacespaceError):
    """Eigenfaces cannot be trained from this gallery or this model."""

    code = "cannot_learn"


@dataclass(frozen=True)
class TrainingBatches:
    """The aligned face crops of a gallery up to `last_face_sequence`, in batches of shape (n, side, side)."""

    gallery: str
    last_face_sequence: int
    batches: Iterable[UInt8Array]


@dataclass(frozen=True)
class Version:
    model: Model
    archive: Archive
    locator_id: str

    @classmethod
    def parse(cls, *zip_contents: bytes, loaded_versions: Iterable[Version] = ()) -> Version:
        """Parse a model file, or the outputs of `serialise_locator` and `serialise_encoding`.

        If one of `loaded_versions` has the same `locator_id`, its locator and matcher are reused.
        """
        archive = Archive.from_bytes(*zip_contents)
        locator_id = archive.locator_id
        for version in loaded_versions:
            if version.locator_id == locator_id:
                shared_arrays = version.archive.select_arrays(encoding=False)
                archive = Archive(archive.manifest, {**archive.arrays, **shared_arrays})
                return cls(build_model(archive, version.model), archive, locator_id)
        return cls(build_model(archive), archive, locator_id)

    @property
    def id(self) -> str:
        return self.model.id

    @property
    def max_components(self) -> int:
        lineage = self.model.lineage
        return lineage.max_components if lineage else min(self.model.eigenfaces.component_count, MAX_COMPONENTS)

    def replace_matcher(self, sface: SFaceWeights | None) -> Version:
        """Return this version with the matcher of `sface`. The result must not be stored or used for training."""
        return dataclasses.replace(self, model=replace_matcher(self.model, sface)) if sface else self

    def serialise_locator(self) -> bytes:
        """Return a zip file of the locator and matcher arrays."""
        return write_zip(self.archive.select_arrays(encoding=False))

    def serialise_encoding(self) -> bytes:
        """Return a zip file of the manifest and the eigenface and cluster arrays."""
        return write_zip(self.archive.select_arrays(encoding=True), self.archive.manifest)

    def update_eigenfaces(self, training_data: TrainingBatches, *, base_id: str) -> Version:
        """Return a version that is incrementally updated with the new faces in `training_data`.

        `base_id` is the ID of the base version that this version derives from.
        """
        prior = self.model.eigenfaces
        lineage = self.model.lineage
        if not lineage or lineage.base_id != base_id:
            lineage = Lineage(
                gallery="",
                last_face_sequence=0,
                base_id=base_id,
                includes_base=True,
                max_components=self.max_components,
                fit_residual_energy=prior.compute_residual_energy(prior.component_count),
            )
        lineage = dataclasses.replace(
            lineage, gallery=training_data.gallery, last_face_sequence=training_data.last_face_sequence
        )
        eigenfaces, coefficients = _train_eigenfaces(prior, training_data, lineage.max_components)
        clusters = update_clusters(self.model.clusters, prior, eigenfaces, coefficients)
        return self._derive_version(eigenfaces, clusters, lineage)

    def retrain_eigenfaces(
        self,
        training_data: TrainingBatches,
        *,
        includes_base: bool,
        components: int | None,
        clustering: Clustering | None = None,
    ) -> Version:
        """Return a version with this base version's locator and up to `components` eigenfaces of `training_data`.

        If `includes_base` is true, the base version's statistics are included. If `clustering` is provided, clusters
        are fitted to `training_data` only. If none are fitted, the base clusters accompany the base statistics.
        """
        base_eigenfaces = self.model.eigenfaces
        max_components = components or self.max_components
        prior = base_eigenfaces if includes_base else Eigenfaces.create_empty(base_eigenfaces.side)
        eigenfaces, coefficients = _train_eigenfaces(prior, training_data, max_components)
        clusters = fit_clusters(eigenfaces, coefficients, clustering) if clustering else ()
        if includes_base and not clusters and not (clustering and clustering.count == 1):
            clusters = update_clusters(self.model.clusters, base_eigenfaces, eigenfaces, coefficients)
        is_unchanged = (
            eigenfaces.sample_count == base_eigenfaces.sample_count
            and eigenfaces.component_count == base_eigenfaces.component_count
        )
        if includes_base and not clustering and is_unchanged:
            return self
        lineage = Lineage(
            gallery=training_data.gallery,
            last_face_sequence=training_data.last_face_sequence,
            base_id=self.id,
            includes_base=includes_base,
            max_components=max_components,
            fit_residual_energy=eigenfaces.compute_residual_energy(eigenfaces.component_count),
            clustering=clustering,
        )
        return self._derive_version(eigenfaces, clusters, lineage)

    def _derive_version(self, eigenfaces: Eigenfaces, clusters: tuple[Cluster, ...], lineage: Lineage) -> Version:
        model = self.model
        gallery_face_count = eigenfaces.sample_count
        if lineage.includes_base:
            gallery_face_count += model.count_gallery_faces(lineage.gallery) - model.eigenfaces.sample_count
            sources = [source for source in model.sources if (source.role, source.name) != ("gallery", lineage.gallery)]
        else:
            sources = [source for source in model.sources if source.role not in ("encoding", "gallery")]
        if gallery_face_count:
            sources.append(Source(lineage.gallery, "gallery", gallery_face_count))
        try:
            statistics = EigenfaceStatistics.from_eigenfaces(eigenfaces)
        except ValidationError:
            raise GalleryTrainingError(
                "the model's eigenface statistics are out of range for 8-bit images; activate another model"
            ) from None
        updated_fields = {
            "sources": sources,
            "eigenfaces": statistics,
            "cluster_sizes": [cluster.sample_count for cluster in clusters],
            "lineage": lineage,
        }
        # Round-trip the manifest through JSON, so that the ID is the same after the version is stored and loaded.
        manifest = self.archive.manifest.model_copy(update=updated_fields)
        manifest_json = manifest.model_dump_json(exclude_unset=True, exclude={"predecessor_ids"})
        arrays = {**self.archive.select_arrays(encoding=False), **collect_encoding_arrays(eigenfaces, clusters)}
        archive = Archive(Manifest.from_json(manifest_json), arrays)
        return Version(build_model(archive, model), archive, self.locator_id)


def make_too_few_faces_error() -> GalleryTrainingError:
    return GalleryTrainingError(
        "training on the gallery only needs at least two different faces; enrol more, or retrain with source=all"
    )


def _train_eigenfaces(
    prior: Eigenfaces, training_data: TrainingBatches, max_components: int
) -> tuple[Eigenfaces, Float32Array]:
    """Return `prior` updated with `training_data`, and the leading coefficients of a subsample for clustering."""
    if prior.side > _MAX_TRAINING_SIDE_PX:
        raise GalleryTrainingError(
            f"the model's window is {prior.side} pixels wide, but training supports at most {_MAX_TRAINING_SIDE_PX}; "
            "activate a model with a smaller window"
        )
    sampled_batches = [np.zeros((0, prior.side, prior.side), np.uint8)]

    def iter_and_sample_batches() -> Iterator[UInt8Array]:
        """Yield every batch, and retain an evenly spaced subsample in `sampled_batches`."""
        stride = 1
        for crops in training_data.batches:
            sampled_batches.append(crops[::stride].copy())
            if sum(map(len, sampled_batches)) > _MAX_CLUSTERING_SAMPLES:
                sampled_batches[:] = [batch[::2].copy() for batch in sampled_batches]
                stride *= 2
            yield crops

    eigenfaces = prior.update(iter_and_sample_batches(), min(max_components, prior.mean.size - 1))
    if not eigenfaces.component_count:
        raise make_too_few_faces_error()
    return eigenfaces, compute_leading_coefficients(eigenfaces, np.concatenate(sampled_batches))
