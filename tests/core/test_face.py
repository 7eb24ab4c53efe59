"""Bounding boxes and sort order of faces."""

import dataclasses

from facespace.core.face import Face, sort_faces
from facespace.core.geometry.pose import Pose


def make_face(x, scale, confidence=1.0):
    return dataclasses.replace(Face.from_frontal_pose(Pose(x, 300, scale, 0)), confidence=confidence)


def test_sort_faces_puts_high_confidence_faces_first_by_clipped_area():
    expected = [
        make_face(500, 100, 0.9),
        make_face(0, 120),
        make_face(300, 50),
        make_face(700, 30, 0.89),
        make_face(200, 300, 0.5),
    ]
    assert sort_faces(expected[::-1], 1000, 600) == expected


def test_bounding_box_encloses_rotated_face_and_is_clipped_to_image():
    face = dataclasses.replace(make_face(500, 100), box_centre=500 + 300j, box_size=80 + 120j)
    rotated_face = dataclasses.replace(face, pose=Pose(500, 300, 100, 90))
    assert face.compute_bounding_box(1000, 600) == (460, 240, 80, 120)
    assert rotated_face.compute_bounding_box(1000, 600) == (440, 260, 120, 80)
    assert face.compute_bounding_box(480, 250) == (460, 240, 20, 10)
