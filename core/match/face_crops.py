"""The input of every matcher: aligned greyscale face crops, each with four landmarks."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from facespace.core.arrays import ComplexArray, Float32Array, Float64Array, IndexArray, UInt8Array
from facespace.core.face import Face
from facespace.core.geometry.pyramid import Pyramid

# Stored crops depend on both constants.
CROP_PX = 192
CROP_SCALE = 2  # side of a crop, in units of the face's scale


def extract_crop(pyramid: Pyramid, face: Face) -> UInt8Array:
    """Return the aligned crop (CROP_PX, CROP_PX) of `face` in the first image of `pyramid`."""
    poses = np.array([[face.pose.centre, CROP_SCALE * face.pose.scale_rotation]])
    crop: UInt8Array = pyramid.extract_aligned_crops(poses, CROP_PX)[0]
    return crop


@dataclass(frozen=True)
class FaceCrops:
    """A batch of upright faces, each centred in its crop.

    Face coordinates are complex numbers x + iy, with the origin at the face's centre and its scale as the unit.
    """

    crops: UInt8Array  # (n, CROP_PX, CROP_PX)
    landmarks: ComplexArray  # (n, 4), in face coordinates
    yaws: Float64Array  # (n), in degrees

    @classmethod
    def from_faces(cls, crops: UInt8Array, faces: list[Face]) -> FaceCrops:
        """Combine `crops` (n, CROP_PX, CROP_PX) with the landmarks and yaws of the corresponding `faces`."""
        landmarks = [(np.array(face.landmarks) - face.pose.centre) / face.pose.scale_rotation for face in faces]
        return cls(crops, np.reshape(landmarks, (-1, 4)), np.array([face.yaw for face in faces]))

    def __len__(self) -> int:
        return len(self.crops)

    def take(self, rows: slice | IndexArray) -> FaceCrops:
        return FaceCrops(self.crops[rows], self.landmarks[rows], self.yaws[rows])

    def iter_batches(self, batch_size: int) -> Iterator[FaceCrops]:
        return (self.take(slice(start, start + batch_size)) for start in range(0, len(self), batch_size))

    def extract_patches(
        self,
        centres: ComplexArray,
        scale_rotations: ComplexArray | Float64Array | float,
        side_px: int,
        *,
        border: int = 0,
    ) -> Float32Array:
        """Return square patches (n, k, rows, columns) of `side_px` pixels, plus `border` pixels on each edge.

        `centres` (n, k) and `scale_rotations`, which broadcasts to it, are the patches' poses in face coordinates.
        """
        face_px = CROP_PX / CROP_SCALE
        patch_shape = (side_px + 2 * border,) * 2
        centres_px = face_px * centres + CROP_PX * (0.5 + 0.5j)
        poses = np.stack(np.broadcast_arrays(centres_px, face_px * scale_rotations), axis=-1)
        image_indices = np.arange(len(self)).repeat(centres.shape[1])
        pyramid = Pyramid.from_images(list(self.crops))
        patches = pyramid.extract_patches(poses.reshape(-1, 2), patch_shape, side_px, image_indices=image_indices)
        return patches.reshape(*centres.shape, *patch_shape)
