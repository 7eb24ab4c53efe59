"""Serialisation of the landmark networks."""

from facespace.core.landmarks.landmarker import Landmarker
from facespace.core.landmarks.patches import DENSE_SPEC, SPARSE_SPEC, PatchSpec
from facespace.core.landmarks.regressor import LandmarkRegressor
from facespace.models.archive import Archive, Arrays, LandmarksEntry
from facespace.models.network_arrays import collect_residual_arrays, read_residual_network


def add_landmarker(archive: Archive, landmarker: Landmarker | None) -> Archive:
    """Return `archive` with the networks of `landmarker`, if there is one."""
    if not landmarker:
        return archive
    sparse_network = landmarker.sparse.network
    dense_network = landmarker.dense.network
    entry = LandmarksEntry(sparse=sparse_network.block_counts, dense=dense_network.block_counts)
    arrays = {
        **archive.arrays,
        **collect_residual_arrays("landmarks/sparse", sparse_network),
        **collect_residual_arrays("landmarks/dense", dense_network),
    }
    return Archive(archive.manifest.model_copy(update={"landmarks": entry}), arrays)


def read_landmarker(arrays: Arrays, entry: LandmarksEntry) -> Landmarker:
    """Build the landmark networks from `entry` and the `arrays` under `landmarks/`."""

    def read_regressor(name: str, spec: PatchSpec, block_counts: list[int]) -> LandmarkRegressor:
        network = read_residual_network(arrays, f"landmarks/{name}", block_counts, 1, spec.channel_count)
        return LandmarkRegressor(spec, network)

    return Landmarker(
        read_regressor("sparse", SPARSE_SPEC, entry.sparse), read_regressor("dense", DENSE_SPEC, entry.dense)
    )
