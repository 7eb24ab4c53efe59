"""The input patch of a landmark network."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from facespace.core.arrays import ComplexArray, Float32Array, IndexArray, QuantisedArray
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.landmarks.layout import DENSE_POINTS, SPARSE_POINTS
from facespace.core.network.normalise import apply_log_transform, halve_patches, normalise_patches

CELL_PX = 8  # stride of the output feature map
LOGIT_GAIN = 2.0  # widens the engine's output range of [-4, 4) for the softmax over cells
ATTRIBUTE_GAIN = 4.0  # and for the attributes' log odds


@dataclass(frozen=True)
class PatchSpec:
    """The region that a network reads, and the points that it predicts. Stored networks depend on every field."""

    side_px: int
    span: float  # side of the patch, in face squares
    centre_y: float  # offset of the patch below the centre of the face, in face squares
    points: IndexArray  # WFLW indices
    attribute_count: int  # 2 for the log odds that the eyes and the mouth are occluded, or 0
    oversampling: Literal[
        1, 2
    ]  # samples per pixel along each axis; 2 removes most aliasing, which adds noise to the roll

    @property
    def channel_count(self) -> int:
        """A logit, dx and dy for each point, and the attributes, padded to the engine's multiple of 16."""
        return -(-(3 * len(self.points) + self.attribute_count) // 16) * 16

    def compute_patch_poses(self, poses: ComplexArray) -> ComplexArray:
        """Return the poses (n, 2) of the patches of the faces at `poses` (n, 2)."""
        return poses @ self._pose_transform

    def extract_patches(self, pyramid: Pyramid, patch_poses: ComplexArray, **options: Any) -> Float32Array:
        """Return the grey levels (n, side, side) at `patch_poses`. `options` are those of `Pyramid.extract_patches`."""
        side = self.oversampling * self.side_px
        samples = pyramid.extract_patches(patch_poses, (side, side), side, **options)
        return halve_patches(samples) if self.oversampling == 2 else samples

    @cached_property
    def _pose_transform(self) -> ComplexArray:
        return np.array([[1, 0], [1j * self.centre_y, self.span]])


DENSE_SPEC = PatchSpec(64, 1.36, 0.07, DENSE_POINTS, attribute_count=0, oversampling=1)
SPARSE_SPEC = PatchSpec(48, 0.92, 0.05, SPARSE_POINTS, attribute_count=2, oversampling=2)


def quantise_patches(patches: Float32Array) -> QuantisedArray:
    """Return the network input for `patches` (n, side, side) of grey levels, which are overwritten."""
    apply_log_transform(patches)
    return normalise_patches(patches)
