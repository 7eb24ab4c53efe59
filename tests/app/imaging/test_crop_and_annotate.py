"""The output images of the `crop` and `annotate` routes."""

import cmath
import math

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, ImageDraw
from scipy import ndimage

from tests.helpers import (
    ASTRONAUT_LANDMARKS,
    AnnotatedImage,
    decode_image_response,
    encode_image,
    encode_with_orientation,
    parse_point,
    post_image,
    request_faces,
    to_grey_array,
)

# Colour channel -> marker offset from the centre of the upright face, in units of the face square's side.
MARKER_OFFSETS = {0: -0.6 - 0.55j, 2: 0.62 + 0.3j}


@pytest.fixture(scope="module")
def grey_head(astronaut):
    """A greyscale head in RGB mode, so that any coloured pixel is a marker or an annotation."""
    return AnnotatedImage(astronaut.convert("L").convert("RGB"), ASTRONAUT_LANDMARKS).crop(100, 0, 390, 250)


def request_png(client, route, image, **options):
    return decode_image_response(post_image(client, route, image, format="png", **options))


def compute_scale_rotation(face):
    return cmath.rect(face["scale"], -math.radians(face["angle"]))


def add_markers(annotated_image):
    """Return a copy of the image with a red and a blue marker beside the face, and their centres by channel."""
    image = annotated_image.image.copy()
    scale_rotation = cmath.rect(annotated_image.scale, -math.radians(annotated_image.angle))
    radius = round(annotated_image.scale / 20)
    marker_centres = {}
    for channel, offset in MARKER_OFFSETS.items():
        position = annotated_image.centre + offset * scale_rotation
        x = round(position.real)
        y = round(position.imag)
        colour = tuple(255 * (index == channel) for index in range(3))
        image.paste(colour, (x - radius, y - radius, x + radius, y + radius))
        marker_centres[channel] = complex(x, y)
    return image, marker_centres


def assert_marker_positions(crop, face, marker_centres, margin, tolerance_px):
    pixels = np.asarray(crop, float)
    face_side_px = min(crop.size) / (1 + 2 * margin)
    for channel, centre in marker_centres.items():
        y, x = ndimage.center_of_mass((pixels[..., channel] - pixels[..., 1] - 20).clip(0))
        expected = complex(*crop.size) / 2 + face_side_px * (centre - parse_point(face)) / compute_scale_rotation(face)
        assert abs(complex(x + 0.5, y + 0.5) - expected) < tolerance_px


@pytest.mark.parametrize("angle", [0, 37, -125])
@pytest.mark.parametrize(
    ("options", "expected_size"),
    [
        ({"width": 300, "margin": 0.25}, (300, 300)),
        ({"height": 45, "margin": 0.25}, (45, 45)),
        ({"width": 120, "height": 171, "margin": 0.4}, (120, 171)),
        ({"width": 260, "height": 150, "margin": 2}, (260, 150)),
    ],
)
def test_crop_transforms_markers_according_to_pose(client, grey_head, angle, options, expected_size):
    image, marker_centres = add_markers(grey_head.rotate(angle))
    crop = request_png(client, "crop", image, **options)
    assert crop.size == expected_size
    assert_marker_positions(crop, request_faces(client, image)[0], marker_centres, options["margin"], tolerance_px=0.25)


@pytest.mark.slow
@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("width", [60, 600], ids=["downscaled", "full resolution"])
def test_crop_transforms_markers_in_every_jpeg_orientation(client, grey_head, orientation, width):
    image, marker_centres = add_markers(grey_head.rescale(4).crop(0, 0, 1153, 993))
    content = encode_with_orientation(image, orientation, quality=90)
    crop = request_png(client, "crop", content, width=width, min_face=300)
    face = request_faces(client, content, min_face=300)[0]
    assert_marker_positions(crop, face, marker_centres, 0.25, tolerance_px=0.3)


@pytest.mark.slow
@pytest.mark.parametrize("size", [(4000, 3000), (9600, 7200)], ids=["12 MP", "69 MP"])
def test_crop_preserves_full_resolution_detail_and_colour(client, grey_head, size):
    enlarged_head = grey_head.rescale(4)
    image, marker_centres = add_markers(enlarged_head)
    left = round(enlarged_head.centre.real) + 250
    top = round(enlarged_head.centre.imag) - 200
    image.paste(Image.fromarray(np.tile(np.array([60, 200], np.uint8), (60, 30))), (left, top))
    canvas = Image.new("RGB", size, "gray")
    canvas.paste(image, (2000, 1000))
    content = encode_image(canvas, "JPEG", quality=95)
    (face,) = request_faces(client, content)
    crop = request_png(client, "crop", content)
    assert crop.width == pytest.approx(1.5 * face["scale"], abs=0.51)
    canvas_centres = {channel: centre + 2000 + 1000j for channel, centre in marker_centres.items()}
    assert_marker_positions(crop, face, canvas_centres, 0.25, tolerance_px=0.5)
    stripes_offset = (complex(left + 2030, top + 1030) - parse_point(face)) / compute_scale_rotation(face)
    stripes_centre = crop.width * (0.5 + 0.5j + stripes_offset / 1.5)
    row = round(stripes_centre.imag)
    column = round(stripes_centre.real)
    # The standard deviation of the stripes is 70 in the input, and would be 0 at half resolution.
    assert to_grey_array(crop)[row - 20 : row + 20, column - 20 : column + 20].std() > 25


def test_downscaled_crop_does_not_alias(client, grey_head):
    image = grey_head.rescale(3).image
    smooth_pixels = to_grey_array(image) / 2 + 64
    striped_pixels = smooth_pixels + 60 * (-1) ** np.arange(image.width)
    expected, actual = (
        to_grey_array(request_png(client, "crop", Image.fromarray(pixels.astype(np.uint8)), width=61))
        for pixels in (smooth_pixels, striped_pixels)
    )
    assert abs(actual - expected).mean() < 6  # Aliased stripes would give over 30.


@pytest.mark.parametrize("size", [(1, 1), (4096, 1), (1, 4096)])
def test_crop_supports_extreme_sizes(client, grey_head, size):
    crop = request_png(client, "crop", grey_head.rotate(45).image, width=size[0], height=size[1])
    assert crop.size == size
    assert to_grey_array(crop).max() > 0


def test_crop_padding_is_not_black(client, grey_head):
    brightened_image = grey_head.rotate(30).image.point(lambda value: 100 + value // 2)
    assert to_grey_array(request_png(client, "crop", brightened_image, margin=2)).min() > 80


@pytest.mark.parametrize("route", ["crop", "thumbnail", "redact", "annotate"])
@pytest.mark.parametrize("output_format", ["jpeg", "png", "webp"])
@pytest.mark.parametrize("input_format", ["JPEG", "WEBP"])
def test_output_images_have_no_metadata(client, grey_head, route, output_format, input_format):
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "private"
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    content = encode_image(
        grey_head.image, input_format, exif=exif, comment="private", xmp=b"<x>private</x>", icc_profile=profile
    )
    response = post_image(client, route, content, format=output_format)
    output_image = decode_image_response(response)
    assert (output_image.format, output_image.mode) == (output_format.upper(), "RGB")
    assert not {"exif", "xmp", "comment", "icc_profile"} & set(output_image.info)
    assert b"private" not in response.content


def parse_all_landmarks(face):
    return np.array([parse_point(point) for point in face["landmarks"].values()])


@pytest.mark.parametrize("orientation", [1, 6])
def test_annotate_draws_only_square_and_landmarks(client, grey_head, orientation):
    image = grey_head.rotate(70).image
    content = encode_with_orientation(image, orientation, "PNG")
    (face,) = request_faces(client, content)
    output_pixels = np.asarray(request_png(client, "annotate", content))
    centre = parse_point(face)
    scale_rotation = compute_scale_rotation(face)

    def read_binary_rgb(point):
        return (output_pixels[int(point.imag), int(point.real)] > 128).tolist()

    yellow = [True, True, False]
    green = [False, True, False]
    red = [True, False, False]
    edge_midpoints = [centre + scale_rotation * direction / 2 for direction in (-1j, 1, 1j, -1)]
    assert [read_binary_rgb(point) for point in edge_midpoints] == [yellow, green, green, green]
    assert [read_binary_rgb(point) for point in parse_all_landmarks(face)] == 6 * [red]

    annotation_mask = Image.new("1", image.size)
    corners = [centre + scale_rotation * corner / 2 for corner in (-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j, -1 - 1j)]
    ImageDraw.Draw(annotation_mask).line([(point.real, point.imag) for point in corners], 1, 9)
    for point in [*corners, *parse_all_landmarks(face)]:
        ImageDraw.Draw(annotation_mask).circle((point.real, point.imag), 5, 1)
    background_mask = ~np.asarray(annotation_mask)
    np.testing.assert_array_equal(output_pixels[background_mask], np.asarray(image)[background_mask])


def test_annotate_downscales_panorama_and_landmarks_equally(client, grey_head):
    image = grey_head.paste_onto(Image.new("RGB", (293, 12_001), "gray"), 0, 11_500).image
    content = encode_image(image, "JPEG")
    (face,) = request_faces(client, content, min_face=80)
    output_image = request_png(client, "annotate", content, min_face=80)
    assert output_image.height == 8192
    pixels = np.asarray(output_image, float)
    y, x = ndimage.center_of_mass(pixels[..., 0] - pixels[..., 1] > 80)
    assert abs(complex(x + 0.5, y + 0.5) - parse_all_landmarks(face).mean() * 8192 / 12_001) < 1.5
