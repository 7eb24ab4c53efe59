"""The operations that render an output image from an input image.

The `info` dictionary of an output image holds string metadata, which routes send as `Facespace-` headers.
"""

from PIL import Image

from facespace.app.imaging import render
from facespace.app.imaging.decode import SourceImage
from facespace.app.imaging.thumbnail import render_thumbnail
from facespace.app.library.crops import compute_crop_pose, render_face_crop
from facespace.app.library.operations import (
    detect_faces,
    render_aligned_crop,
    require_landmarker,
    set_image_info,
)
from facespace.app.library.options import AlignOptions, CropOptions, LandmarkOptions, ThumbnailOptions
from facespace.app.limits import DEFAULT_THUMBNAIL_PX
from facespace.models.model import Model


def align_face(model: Model, source_image: SourceImage, options: AlignOptions) -> Image.Image:
    """Return the aligned greyscale crop of the face at index `options.face`."""
    detection = detect_faces(model, source_image, options)
    crops = detection.extract_aligned_crops([detection.get_face(options.face)], model.eigenfaces.side)
    return _set_output_info(model, source_image, render_aligned_crop(model, crops[0]))


def crop_face(model: Model, source_image: SourceImage, options: CropOptions) -> Image.Image:
    """Return an upright colour crop of the face at index `options.face`."""
    if options.template:
        require_landmarker(model, "template")
    detection = detect_faces(model, source_image, options)
    face = detection.get_face(options.face)
    image_size = detection.decoded_image.display_size
    del detection  # The memory estimate covers only one decoded image at a time.
    image = render_face_crop(source_image, face, options)
    padding_fraction = render.compute_padding_fraction(compute_crop_pose(face, options), image.size, *image_size)
    return _set_output_info(model, source_image, image, padding=f"{padding_fraction:.4f}")


def annotate_faces(model: Model, source_image: SourceImage, options: LandmarkOptions) -> Image.Image:
    """Return `source_image` with the square and the landmarks of each detected face drawn on it."""
    faces = detect_faces(model, source_image, options).faces
    return _set_output_info(model, source_image, render.draw_annotations(source_image, faces))


def make_thumbnail(model: Model, source_image: SourceImage, options: ThumbnailOptions) -> Image.Image:
    """Return a thumbnail of `source_image`, positioned on its detected faces."""
    width = options.width or options.height or DEFAULT_THUMBNAIL_PX
    detection = detect_faces(model, source_image, options)
    faces = detection.faces
    image_size = detection.decoded_image.display_size
    del detection  # The memory estimate covers only one decoded image at a time.
    thumbnail = render_thumbnail(source_image, image_size, faces, (width, options.height or width), options.head_height)
    return _set_output_info(model, source_image, thumbnail, faces=str(len(faces)))


def _set_output_info(model: Model, source_image: SourceImage, image: Image.Image, **info: str) -> Image.Image:
    """Call `set_image_info`, adding the page count of a `source_image` that has several pages."""
    if source_image.page_count > 1:
        info["pages"] = str(source_image.page_count)
    return set_image_info(model, image, **info)
