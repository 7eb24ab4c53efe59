"""The detected face type, and the sort order of the faces in an image."""

import dataclasses
import math
from dataclasses import dataclass

from facespace.core.geometry.ellipse import Ellipse
from facespace.core.geometry.pose import FRONTAL_BOX, FRONTAL_LANDMARKS, Pose
from facespace.core.limits import HIGH_CONFIDENCE

MOUTH_CORNER_NAMES = ("mouth_right", "mouth_left")


@dataclass(frozen=True)
class Face:
    """A detected face. Points are complex pixel coordinates, as defined in `core.geometry.pose`."""

    pose: Pose
    landmarks: tuple[complex, ...]  # in the order of LANDMARKS
    box_centre: complex  # centre of the oriented box that spans hairline to chin and cheek to cheek
    box_size: complex  # width + height * 1j of that box, along the face's axes
    yaw: float  # degrees; positive when the face points left in its aligned crop
    pitch: float | None  # degrees; positive when the face points up; None if the model does not predict pitch
    occlusion: tuple[float, ...]  # probabilities that the eyes and the mouth are occluded
    confidence: float
    sharpness: float
    # The next four fields are None if the model has no landmark networks.
    mouth_corners: tuple[complex, ...] | None = None  # in the order of MOUTH_CORNER_NAMES
    eye_openness: float | None = None  # gap over width of the more open eye; also None if small or occluded
    mouth_openness: float | None = None  # the same for the inner lips
    dense_landmarks: tuple[complex, ...] | None = None  # in WFLW's order; also None unless requested

    @classmethod
    def from_frontal_pose(cls, pose: Pose) -> Face:
        """Return a face with the mean frontal landmarks and box at `pose`. All other fields are zero."""
        landmarks = (pose.centre + pose.scale_rotation * FRONTAL_LANDMARKS).tolist()
        unit_centre, unit_size = FRONTAL_BOX.tolist()
        return cls(
            pose,
            tuple(landmarks),
            box_centre=pose.centre + pose.scale_rotation * unit_centre,
            box_size=pose.scale * unit_size,
            yaw=0,
            pitch=0,
            occlusion=(0, 0),
            confidence=0,
            sharpness=0,
        )

    @property
    def named_landmarks(self) -> tuple[complex, ...]:
        """`landmarks`, followed by `mouth_corners` if there are any."""
        return self.landmarks + (self.mouth_corners or ())

    @property
    def ellipse(self) -> Ellipse:
        """The ellipse inscribed in the oriented box."""
        return Ellipse(self.box_centre, self.box_size, self.pose.scale_rotation / self.pose.scale)

    def compute_bounding_box(self, width: int, height: int) -> tuple[int, int, int, int]:
        """Return (left, top, width, height) of the axis-aligned bounding box of `ellipse`, in integer pixels.

        The box is clipped to an image of `width` x `height` pixels.
        """
        top_left, bottom_right = self.ellipse.bounds
        left, box_width = _clip_interval(top_left.real, bottom_right.real, width)
        top, box_height = _clip_interval(top_left.imag, bottom_right.imag, height)
        return left, top, box_width, box_height

    def transform(self, origin: complex, scale_factor: float) -> Face:
        """Return a copy in which each point p is mapped to `origin + scale_factor * p`."""

        def transform_points(points: tuple[complex, ...]) -> tuple[complex, ...]:
            return tuple([origin + scale_factor * point for point in points])

        return dataclasses.replace(
            self,
            pose=Pose.from_complex(origin + scale_factor * self.pose.centre, scale_factor * self.pose.scale_rotation),
            landmarks=transform_points(self.landmarks),
            mouth_corners=self.mouth_corners and transform_points(self.mouth_corners),
            dense_landmarks=self.dense_landmarks and transform_points(self.dense_landmarks),
            box_centre=origin + scale_factor * self.box_centre,
            box_size=scale_factor * self.box_size,
        )


def sort_faces(faces: list[Face], width: int, height: int) -> list[Face]:
    """Return the high-confidence faces by descending area, followed by the others by descending confidence.

    The area is that of the bounding box, clipped to an image of `width` x `height` pixels.
    """

    def compute_sort_key(face: Face) -> tuple[float, int]:
        return min(face.confidence, HIGH_CONFIDENCE), math.prod(face.compute_bounding_box(width, height)[2:])

    return sorted(faces, key=compute_sort_key, reverse=True) if len(faces) > 1 else faces


def _clip_interval(start: float, end: float, limit: int) -> tuple[int, int]:
    """Round the interval and clip it to [0, `limit`]. Return its start and its length, which is at least 1."""
    clipped_start = min(max(round(start), 0), limit - 1)
    return clipped_start, max(min(round(end), limit) - clipped_start, 1)
