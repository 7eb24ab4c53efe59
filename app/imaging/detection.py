"""Detect and crop the faces in a source image, decoding it at the lowest resolution that each step needs."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from facespace.app.errors import RequestError
from facespace.app.imaging.decode import DecodedImage, SourceImage
from facespace.app.timing import check_cancelled, time_stage
from facespace.core.arrays import ComplexArray, IndexArray, UInt8Array
from facespace.core.errors import Option
from facespace.core.face import Face, sort_faces
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.landmarks.landmarker import Landmarker
from facespace.core.landmarks.patches import DENSE_SPEC
from facespace.core.limits import Rotation
from facespace.core.locate.exhaustive.search import check_search_cost, locate_exhaustively
from facespace.core.locate.locator import Locator, SearchParameters
from facespace.core.locate.orientation import estimate_rotation
from facespace.core.match.face_crops import CROP_PX, CROP_SCALE, FaceCrops
from facespace.core.quality.metrics import Exposure, measure_exposures

MIN_DECODED_FACE_PX = 24  # decoded width of the smallest face that the locator needs
_CROP_BATCH_SIZE = 16  # faces per batch of crops, which bounds memory use and the interval between checkpoints


def resolve_min_face(source_image: SourceImage, search: SearchParameters) -> float:
    """Return `search.min_face`, or its default for `source_image`. Raise `SearchTooLargeError` if it is too small."""
    size = source_image.stored_size
    return check_search_cost(search, *size) if search.exhaustive else search.resolve_min_face(*size)


class _PoseBatch(NamedTuple):
    indices: IndexArray  # of the faces
    poses: ComplexArray  # (n, 2), in pixels of `pyramid`
    pyramid: Pyramid
    origin: complex  # the point p of `pyramid` is at origin + reduction * p in the displayed image
    reduction: int


@dataclass(frozen=True)
class DetectionResult:
    """The faces detected in `source_image`, with the greyscale pixels and the pyramid that were searched."""

    source_image: SourceImage
    decoded_image: DecodedImage
    pyramid: Pyramid
    faces: list[Face]  # in pixels of the displayed source image, with the main face first
    min_face: float
    rotation: Rotation | None  # estimated from all detected faces, before `max_faces` is applied

    @classmethod
    def from_image(cls, source_image: SourceImage, locator: Locator, search: SearchParameters) -> Self:
        """Decode `source_image` in greyscale, and run `locator` on it with the parameters in `search`."""
        min_face = resolve_min_face(source_image, search)
        with time_stage("decode"):
            decoded_image = source_image.decode("L", min_face / MIN_DECODED_FACE_PX)
            pixels = decoded_image.to_grey_array()
        with time_stage("locate"):
            pyramid = Pyramid.from_images([pixels])
            reduction = decoded_image.reduction
            locate_faces = locate_exhaustively if search.exhaustive else Locator.locate
            scaled_search = dataclasses.replace(search, min_face=min_face / reduction, max_faces=None)
            all_faces = locate_faces(locator, pyramid, scaled_search, check_cancelled)
            faces = all_faces[: search.max_faces]
            if reduction > 1:
                # Sort again: boxes have integer coordinates, so near ties can change order at full resolution.
                rescaled_faces = [face.transform(decoded_image.origin, reduction) for face in faces]
                faces = sort_faces(rescaled_faces, decoded_image.width, decoded_image.height)
            return cls(source_image, decoded_image, pyramid, faces, min_face, estimate_rotation(all_faces))

    def get_face(self, index: int, option_name: str = "face") -> Face:
        """Return `faces[index]`. If `index` is out of range, the error names it as `option_name`."""
        if not self.faces:
            raise RequestError(
                "no_face",
                t"no face was found; try a smaller {Option('min_face')} or a lower {Option('min_confidence')}",
            )
        max_index = len(self.faces) - 1
        if index > max_index:
            detail = t"{Option(option_name)} is {index}, but the detected faces have indices 0 to {max_index}"
            raise RequestError("no_such_face", detail)
        return self.faces[index]

    def measure_exposures(self) -> list[Exposure]:
        """Return the exposure of each face, in the order of `faces`."""
        origin = self.decoded_image.origin
        reduction = self.decoded_image.reduction
        poses = [((face.pose.centre - origin) / reduction, face.pose.scale_rotation / reduction) for face in self.faces]
        return measure_exposures(self.pyramid, np.array(poses)) if poses else []

    def iter_matcher_crops(self, faces: list[Face]) -> Iterator[tuple[IndexArray, FaceCrops]]:
        """Yield the matcher's input for `faces` in batches, each with the indices of its faces.

        The crops are aligned, and span `CROP_SCALE` times the face square.
        """
        expanded_faces = [
            dataclasses.replace(face, pose=dataclasses.replace(face.pose, scale=CROP_SCALE * face.pose.scale))
            for face in faces
        ]
        for indices, crops in self._iter_aligned_crops(expanded_faces, CROP_PX):
            yield indices, FaceCrops.from_faces(crops, [faces[index] for index in indices])

    def extract_matcher_crops(self, faces: list[Face]) -> FaceCrops:
        """Return the crops of `iter_matcher_crops` as one batch, in the order of `faces`."""
        crops = np.empty((len(faces), CROP_PX, CROP_PX), np.uint8)
        for indices, face_crops in self.iter_matcher_crops(faces):
            crops[indices] = face_crops.crops
        return FaceCrops.from_faces(crops, faces)

    def extract_aligned_crops(self, faces: list[Face], side: int) -> UInt8Array:
        """Return upright greyscale crops of shape (len(faces), side, side), each independent of the other faces."""
        crops = np.empty((len(faces), side, side), np.uint8)
        for indices, batch_crops in self._iter_aligned_crops(faces, side):
            crops[indices] = batch_crops
        return crops

    def add_dense_landmarks(self, landmarker: Landmarker) -> Self:
        """Return a copy whose faces have their `dense_landmarks`."""
        faces = list(self.faces)
        with time_stage("locate"):
            for batch in self._iter_pose_batches(faces, DENSE_SPEC.side_px / DENSE_SPEC.span):
                points = batch.origin + batch.reduction * landmarker.locate_dense_landmarks(batch.pyramid, batch.poses)
                for index, face_points in zip(batch.indices, points.tolist(), strict=True):
                    faces[index] = dataclasses.replace(faces[index], dense_landmarks=tuple(face_points))
        return dataclasses.replace(self, faces=faces)

    def _iter_aligned_crops(self, faces: list[Face], side: int) -> Iterator[tuple[IndexArray, UInt8Array]]:
        """Yield batches of (indices into `faces`, crops)."""
        for batch in self._iter_pose_batches(faces, side):
            yield batch.indices, batch.pyramid.extract_aligned_crops(batch.poses, side)

    def _iter_pose_batches(self, faces: list[Face], face_px: float) -> Iterator[_PoseBatch]:
        """Yield `faces` with pixels in which they are `face_px` wide if possible. Each resolution is decoded once."""
        poses = np.array([(face.pose.centre, face.pose.scale_rotation) for face in faces], complex).reshape(-1, 2)
        reductions = np.minimum(
            [self.source_image.select_reduction(face.pose.scale / face_px) for face in faces],
            self.decoded_image.reduction,
        )
        for reduction in set(reductions.tolist()):
            pyramid = self.pyramid
            origin = self.decoded_image.origin
            if reduction < self.decoded_image.reduction:  # These crops need a higher resolution than detection did.
                pyramid, origin = decode_pyramid(self.source_image, reduction)
            decoded_poses = (poses - [origin, 0]) / reduction
            group_indices = np.flatnonzero(reductions == reduction)
            for start in range(0, len(group_indices), _CROP_BATCH_SIZE):
                check_cancelled()
                indices = group_indices[start : start + _CROP_BATCH_SIZE]
                yield _PoseBatch(indices, decoded_poses[indices], pyramid, origin, reduction)


def decode_pyramid(source_image: SourceImage, reduction: int) -> tuple[Pyramid, complex]:
    """Return the pyramid of `source_image` at `reduction`, and its origin in the displayed image."""
    decoded_image = source_image.decode("L", reduction)
    origin = decoded_image.origin
    pixels = decoded_image.to_grey_array()
    del decoded_image  # This keeps the total, with the pixels that were searched, within one decode's estimate.
    return Pyramid.from_images([pixels]), origin
