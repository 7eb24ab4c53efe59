"""Conversion of an image to the data stored for its faces, and of a stored crop to the inputs of another model."""

import hashlib

import numpy as np
from PIL import Image

from facespace.app.imaging import render
from facespace.app.imaging.decode import SourceImage
from facespace.app.imaging.detection import DetectionResult
from facespace.app.imaging.selection import find_quality_error, select_dominant_face
from facespace.app.storage.gallery import NewFace
from facespace.app.timing import time_stage
from facespace.core.face import Face
from facespace.core.geometry.pose import Pose
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.locate.locator import SearchParameters
from facespace.core.match.face_crops import CROP_SCALE, FaceCrops, extract_crop
from facespace.models.version import Version


def get_alignment_id(version: Version) -> str:
    """Return an id that is equal for all versions that extract the same aligned crop from an image."""
    return f"{version.locator_id}/{version.model.eigenfaces.side}"


def prepare_new_faces(
    image: SourceImage,
    version: Version,
    search: SearchParameters,
    face_index: int | None = None,
    *,
    all_faces: bool = False,
) -> list[NewFace]:
    """Detect faces in `image`, and return the data to store for face `face_index`, by default the dominant face.

    With `all_faces`, return the data of every face that is suitable for matching, which may be none.
    """
    detection = DetectionResult.from_image(image, version.model.locator, search)
    if all_faces:
        faces = [face for face in detection.faces if not find_quality_error(face)]
    else:
        faces = [select_dominant_face(detection, face_index)]
    assert isinstance(image.source, bytes)
    image_digest = hashlib.sha256(image.source).digest()
    aligned_crops = detection.extract_aligned_crops(faces, version.model.eigenfaces.side)
    matcher = version.model.matcher
    new_faces = {}
    with time_stage("template"):
        for indices, face_crops in detection.iter_matcher_crops(faces):
            templates = matcher.compute_templates(face_crops) if matcher else np.empty(0, np.int8)
            for row, index in enumerate(indices.tolist()):
                new_faces[index] = NewFace(
                    image_digest=image_digest,
                    pose=faces[index].pose,
                    alignment_id=get_alignment_id(version),
                    aligned=aligned_crops[index].tobytes(),
                    crop=render.encode_image(Image.fromarray(face_crops.crops[row]), "png"),
                    template=(matcher.space_name, templates[row].tobytes()) if matcher else None,
                )
    return [new_faces[index] for index in range(len(faces))]


def realign_crop(crop: bytes, version: Version) -> bytes:
    """Return the aligned face, as uint8 pixels, that `version` extracts from the stored PNG `crop`."""
    pyramid, face = _detect_face_in_crop(crop, version)
    poses = np.array([[face.pose.centre, face.pose.scale_rotation]])
    return pyramid.extract_aligned_crops(poses, version.model.eigenfaces.side).tobytes()


def compute_crop_template(crop: bytes, version: Version) -> bytes:
    """Return the int8 template that the matcher of `version` computes from the stored PNG `crop`."""
    pyramid, face = _detect_face_in_crop(crop, version)
    assert version.model.matcher
    face_crops = FaceCrops.from_faces(extract_crop(pyramid, face)[None], [face])
    return version.model.matcher.compute_templates(face_crops).tobytes()


def _detect_face_in_crop(crop: bytes, version: Version) -> tuple[Pyramid, Face]:
    """Detect the face at the centre of `crop`. If `version` finds none, return a frontal face at the stored pose."""
    pixels = np.asarray(SourceImage(crop).decode("L").image)
    pyramid = Pyramid.from_images([pixels])
    side_px = len(pixels)
    stored_pose = Pose(side_px / 2, side_px / 2, side_px / CROP_SCALE, 0)
    faces = version.model.locator.locate(pyramid, SearchParameters(min_face=0.75 * stored_pose.scale, max_angle=30))
    centred_faces = (face for face in faces if abs(face.pose.centre - stored_pose.centre) < stored_pose.scale / 4)
    return pyramid, next(centred_faces, Face.from_frontal_pose(stored_pose))
