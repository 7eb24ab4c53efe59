"""Serialisation and validation of a complete model. docs/training.md describes the file format."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from facespace.core.eigen.clusters import CLUSTER_COMPONENTS, MIN_VARIANCE, Cluster
from facespace.core.eigen.eigenfaces import Eigenfaces
from facespace.core.errors import InvalidModelError
from facespace.core.locate.confidence import list_step_estimators
from facespace.core.locate.estimators import Estimator
from facespace.core.locate.filter_bank import FilterBank
from facespace.core.locate.likelihood import Likelihood
from facespace.core.locate.locator import Locator
from facespace.core.match.matcher import Matcher
from facespace.models.archive import (
    FORMAT_VERSION,
    MAX_PATCH_SIDE_PX,
    Archive,
    Arrays,
    EigenfaceStatistics,
    Manifest,
    StageEntry,
    read_array,
    require_valid,
)
from facespace.models.calibration_file import collect_calibration_arrays, read_calibration
from facespace.models.landmarks_file import add_landmarker, read_landmarker
from facespace.models.locator_file import read_bank, read_estimator, serialise_stage
from facespace.models.matcher_file import add_matcher, read_matcher
from facespace.models.model import Model, Source

DEFAULT_MODEL_PATH = Path(__file__).with_name("default.npz")
_CLUSTERS_PREFIX = "eigenfaces/clusters"
_MAX_COEFFICIENT = 1e6


def serialise_model(
    locator: Locator,
    eigenfaces: Eigenfaces,
    sources: Sequence[Source],
    *,
    matcher: Matcher | None = None,
    clusters: Sequence[Cluster] = (),
    predecessor_ids: Sequence[str] = (),
) -> bytes:
    """Return the content of a model file. Equal arguments always produce identical bytes."""
    arrays: dict[str, NDArray[Any]] = {}

    def add_stage(name: str, stage: FilterBank | Estimator) -> StageEntry:
        entry, stage_arrays = serialise_stage(name, stage)
        arrays.update(stage_arrays)
        return entry

    manifest = Manifest(
        format=FORMAT_VERSION,
        sources=list(sources),
        bank=add_stage("bank", locator.bank),
        coarse=add_stage("coarse", locator.coarse),
        fine=add_stage("fine", locator.fine),
        detail=add_stage("detail", locator.detail),
        likelihood=EigenfaceStatistics.from_eigenfaces(locator.likelihood.eigenfaces),
        eigenfaces=EigenfaceStatistics.from_eigenfaces(eigenfaces),
        cluster_sizes=[cluster.sample_count for cluster in clusters],
        wide=locator.wide and add_stage("wide", locator.wide),
        prefilter=locator.prefilter and add_stage("prefilter", locator.prefilter),
        gate_thresholds=locator.calibration.gate_thresholds.tolist(),
        predecessor_ids=list(predecessor_ids),
    )
    arrays |= collect_calibration_arrays(locator.calibration)
    arrays |= _collect_eigenface_arrays("likelihood", locator.likelihood.eigenfaces)
    arrays |= collect_encoding_arrays(eigenfaces, clusters)
    downcast_arrays = {name: _downcast_losslessly(values) for name, values in arrays.items()}
    return add_matcher(add_landmarker(Archive(manifest, downcast_arrays), locator.landmarker), matcher).to_bytes()


def collect_encoding_arrays(eigenfaces: Eigenfaces, clusters: Sequence[Cluster]) -> dict[str, NDArray[Any]]:
    """Return the arrays of `eigenfaces` and `clusters` by entry name. Training on a gallery modifies only these."""
    arrays = _collect_eigenface_arrays("eigenfaces", eigenfaces)
    if clusters:
        arrays[f"{_CLUSTERS_PREFIX}/mean"] = np.stack([cluster.mean for cluster in clusters])
        arrays[f"{_CLUSTERS_PREFIX}/axes"] = np.stack([cluster.axes for cluster in clusters])
        arrays[f"{_CLUSTERS_PREFIX}/variances"] = np.stack([cluster.variances for cluster in clusters])
    return arrays


def _collect_eigenface_arrays(prefix: str, eigenfaces: Eigenfaces) -> dict[str, NDArray[Any]]:
    return {
        f"{prefix}/mean": eigenfaces.mean,
        f"{prefix}/basis": eigenfaces.basis,
        f"{prefix}/variances": eigenfaces.variances,
    }


def _downcast_losslessly(values: NDArray[Any]) -> NDArray[Any]:
    """Convert `values` to the smallest floating-point type that represents them exactly."""
    with np.errstate(over="ignore"):
        candidates = (np.ascontiguousarray(values, dtype) for dtype in ("<f2", "<f4", "<f8"))
        return next((candidate for candidate in candidates if np.array_equal(candidate, values)), values)


def read_model(path: Path) -> Model:
    return parse_file(parse_model, path)


def parse_file[T](parse: Callable[[bytes], T], path: Path) -> T:
    """Apply `parse` to the content of `path`. Failures raise an `InvalidModelError` that includes `path`."""
    try:
        return parse(path.read_bytes())
    except OSError as error:
        raise InvalidModelError(f"{path} cannot be read: {error.strerror}") from error
    except InvalidModelError as error:
        raise InvalidModelError(f"{path}: {error}") from error


def parse_model(content: bytes) -> Model:
    return build_model(Archive.from_bytes(content))


def build_model(archive: Archive, shared_model: Model | None = None) -> Model:
    """Validate the arrays of `archive` and build its model.

    If `shared_model` is provided, its locator and matcher are reused. They must equal those of `archive`.
    """
    manifest = archive.manifest
    if shared_model:
        locator = shared_model.locator
        matcher = shared_model.matcher
    else:
        locator = _read_locator(manifest, archive.arrays)
        matcher = read_matcher(archive)
    eigenfaces = _read_eigenfaces(archive.arrays, "eigenfaces", manifest.eigenfaces)
    clusters = _read_clusters(archive.arrays, manifest.cluster_sizes, eigenfaces)
    sources = tuple(manifest.sources)
    return Model(
        archive.compute_id(),
        locator,
        eigenfaces,
        sources,
        manifest.lineage,
        matcher,
        clusters,
        predecessor_ids=tuple(manifest.predecessor_ids),
    )


def _read_locator(manifest: Manifest, arrays: Arrays) -> Locator:
    eigenfaces = _read_eigenfaces(arrays, "likelihood", manifest.likelihood)
    # The likelihood is fitted to crops that are normalised to unit contrast, which bounds its mean.
    require_valid(
        abs(eigenfaces.mean).max() <= eigenfaces.side,
        f"array likelihood/mean has values above {eigenfaces.side} in magnitude",
    )
    require_valid(
        eigenfaces.total_variance > MIN_VARIANCE,
        f"likelihood.total_variance is {eigenfaces.total_variance:g}; expected more than {MIN_VARIANCE:g}",
    )
    prefilter = read_estimator(arrays, "prefilter", manifest.prefilter) if manifest.prefilter else None
    coarse = read_estimator(arrays, "coarse", manifest.coarse)
    wide = read_estimator(arrays, "wide", manifest.wide) if manifest.wide else None
    fine = read_estimator(arrays, "fine", manifest.fine)
    return Locator(
        read_bank(arrays, "bank", manifest.bank),
        coarse,
        fine,
        read_estimator(arrays, "detail", manifest.detail) if manifest.detail else fine,
        Likelihood(eigenfaces),
        read_calibration(manifest, arrays, list_step_estimators(prefilter, coarse, wide, fine)),
        read_landmarker(arrays, manifest.landmarks) if manifest.landmarks else None,
        wide,
        prefilter,
    )


def _read_clusters(arrays: Arrays, cluster_sizes: list[int], eigenfaces: Eigenfaces) -> tuple[Cluster, ...]:
    if not cluster_sizes:
        return ()
    cluster_count = len(cluster_sizes)
    component_count = min(CLUSTER_COMPONENTS, eigenfaces.component_count)
    means = read_array(arrays, f"{_CLUSTERS_PREFIX}/mean", cluster_count, component_count)
    axes = read_array(arrays, f"{_CLUSTERS_PREFIX}/axes", cluster_count, component_count, component_count)
    variances = read_array(arrays, f"{_CLUSTERS_PREFIX}/variances", cluster_count, component_count, dtype=np.float64)
    require_valid(
        abs(means).max() <= _MAX_COEFFICIENT,
        f"array {_CLUSTERS_PREFIX}/mean has values above {_MAX_COEFFICIENT:g} in magnitude",
    )
    require_valid(
        variances.min() >= MIN_VARIANCE, f"array {_CLUSTERS_PREFIX}/variances has values below {MIN_VARIANCE:g}"
    )
    require_valid(all(map(_is_orthonormal, axes)), f"array {_CLUSTERS_PREFIX}/axes is not orthonormal")
    return tuple(map(Cluster, means, axes, variances, cluster_sizes, strict=True))


def _read_eigenfaces(arrays: Arrays, prefix: str, statistics: EigenfaceStatistics) -> Eigenfaces:
    mean = read_array(arrays, f"{prefix}/mean", None, None)
    require_valid(
        8 <= mean.shape[0] == mean.shape[1] <= MAX_PATCH_SIDE_PX,
        f"array {prefix}/mean has shape {mean.shape}; expected a square of 8 to {MAX_PATCH_SIDE_PX} pixels",
    )
    basis = read_array(arrays, f"{prefix}/basis", None, mean.size)
    variances = read_array(arrays, f"{prefix}/variances", len(basis), dtype=np.float64)
    require_valid(
        variances.min() > 0 and variances.sum() <= 1.001 * statistics.total_variance,
        f"array {prefix}/variances must be positive and sum to at most total_variance ({statistics.total_variance:g})",
    )
    require_valid(len(basis) < mean.size and _is_orthonormal(basis), f"array {prefix}/basis is not orthonormal")
    return Eigenfaces(mean, basis, variances, statistics.total_variance, statistics.sample_count)


def _is_orthonormal(rows: NDArray[Any]) -> bool:
    """Check that `rows @ rows.T` maps one fixed test vector to itself, which avoids forming the full product."""
    test_vector = np.cos(np.arange(len(rows), dtype=np.float32) ** 2)
    return np.allclose(rows @ (test_vector @ rows), test_vector, atol=0.01)
