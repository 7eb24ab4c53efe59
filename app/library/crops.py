"""Crops a detected face. This needs no model, so a command can also crop the faces in a service's response."""

import numpy as np
from PIL import Image

from facespace.app.imaging import render
from facespace.app.imaging.decode import SourceImage
from facespace.app.library.options import CropOptions
from facespace.app.limits import DEFAULT_MARGIN
from facespace.core.face import Face
from facespace.core.geometry.pose import Pose
from facespace.core.geometry.templates import ARCFACE_PX, ARCFACE_TEMPLATE, fit_template_poses
from facespace.core.locate.head import estimate_head_ellipse


def render_face_crop(source_image: SourceImage, face: Face, options: CropOptions) -> Image.Image:
    """Return the upright colour crop of the detected `face`, with the size and framing in `options`."""
    crop_pose = compute_crop_pose(face, options)
    width = options.width or options.height or (ARCFACE_PX if options.template else None)
    return render.render_crop(source_image, crop_pose, width=width, height=options.height)


def compute_crop_pose(face: Face, options: CropOptions) -> Pose:
    """Return the pose of the square, centred in the crop, whose side equals the crop's shorter side."""
    if options.template:
        five_points = np.array([[*face.landmarks[:3], *(face.mouth_corners or ())]])
        return Pose.from_complex(*fit_template_poses(five_points, ARCFACE_TEMPLATE, np.ones(5))[0].tolist())
    pose = face.pose
    height_ratio = max(options.height / options.width, 1) if options.width and options.height else 1
    centre = pose.centre
    side = (1 + 2 * (DEFAULT_MARGIN if options.margin is None else options.margin)) * pose.scale
    y_axis = 1j * pose.scale_rotation / pose.scale  # unit vector that points down in the upright face
    if options.head_height:
        head = estimate_head_ellipse(face)
        centre = head.centre
        side = head.size.imag / options.head_height / height_ratio
    if options.eye_line is not None:
        eye_offset = ((sum(face.landmarks[:2]) / 2 - centre) / y_axis).real
        centre += y_axis * (eye_offset + (0.5 - options.eye_line) * side * height_ratio)
    return Pose(centre.real, centre.imag, side, pose.angle)
