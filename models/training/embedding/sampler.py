"""Batches of faces in groups that look alike because of their pose, lighting or expression."""

import torch
from torch import Tensor
from torch.nn import functional

from facespace.models.training.embedding.augment import crop_margins
from facespace.models.training.embedding.resnet import normalise_patches

GROUP_SIZE = 8  # it divides every batch size

_FACES_PER_CLUSTER = 80  # on average
_KMEANS_ITERATIONS = 3
_COMPONENT_COUNT = 64
_WHITENING_EXPONENT = 0.6  # at 1, all principal components would have equal variance
_CHUNK_SIZE = 2048  # faces, which bounds the memory of intermediate tensors


class GroupSampler:
    """Draws faces uniformly, in groups from one cluster of `stored_patches` (n, 1, STORED_PX, STORED_PX).

    It uses PyTorch's global random generator.
    """

    def __init__(self, stored_patches: Tensor) -> None:
        self._cluster_indices = _cluster_by_pixels(stored_patches)
        self._sorted_rows = self._cluster_indices.argsort(stable=True)
        self._cluster_sizes = self._cluster_indices.bincount()
        self._cluster_starts = self._cluster_sizes.cumsum(0) - self._cluster_sizes

    def draw_rows(self, count: int) -> Tensor:
        """Return `count` row indices. Each run of GROUP_SIZE is from one cluster."""
        device = self._sorted_rows.device
        group_count = count // GROUP_SIZE
        clusters = self._cluster_indices[torch.randint(len(self._sorted_rows), (group_count, 1), device=device)]
        offsets = torch.randint(1 << 31, (group_count, GROUP_SIZE), device=device) % self._cluster_sizes[clusters]
        return self._sorted_rows[self._cluster_starts[clusters] + offsets].flatten()


def _cluster_by_pixels(stored_patches: Tensor) -> Tensor:
    """Return each patch's cluster index (n,), by spherical k-means on the principal components of its pixels."""
    chunks = torch.split(stored_patches, _CHUNK_SIZE)
    pixels = torch.cat([normalise_patches(functional.avg_pool2d(crop_margins(chunk), 2)) for chunk in chunks])
    scores, singular_values, _ = torch.pca_lowrank(pixels.flatten(1), min(_COMPONENT_COUNT, len(pixels)))
    points = functional.normalize(scores * singular_values ** (1 - _WHITENING_EXPONENT))
    centres = points[torch.randperm(len(points))[: 1 + len(points) // _FACES_PER_CLUSTER]]
    for _ in range(_KMEANS_ITERATIONS):
        cluster_indices = torch.cat([(chunk @ centres.T).argmax(1) for chunk in torch.split(points, _CHUNK_SIZE)])
        centres = functional.normalize(torch.zeros_like(centres).index_add_(0, cluster_indices, points))
    return cluster_indices
