"""Images with ground-truth landmarks, and helpers that send images to the service and parse its responses."""

import cmath
import io
import math
from dataclasses import dataclass

import numpy as np
from PIL import ExifTags, Image, ImageOps

# Right eye, left eye, nose tip and mouth centre as x + iy, model-labelled from enlargements of the two images.
ASTRONAUT_LANDMARKS = np.array([203.5 + 101.3j, 246.7 + 103.5j, 223.3 + 126.3j, 222.9 + 145.0j])
HOPPER_LANDMARKS = np.array([222.5 + 190.2j, 305.4 + 187.1j, 267.4 + 239.9j, 266.1 + 277.7j])

# The inverse of the transform that a viewer applies for each EXIF orientation.
_INVERSE_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


@dataclass(frozen=True)
class AnnotatedImage:
    """An image and its face's landmarks, as x + iy in pixels. Each transform applies to both."""

    image: Image.Image
    landmarks: np.ndarray

    @property
    def scale(self):
        """The side of the face square, in pixels."""
        return 2.5 * float(abs(self.landmarks[1] - self.landmarks[0]))

    @property
    def angle(self):
        """The roll, in degrees anticlockwise."""
        return -math.degrees(cmath.phase(self.landmarks[1] - self.landmarks[0]))

    @property
    def centre(self):
        return 0.6 * self.landmarks[:2].mean() + 0.4 * self.landmarks[3]

    def rotate(self, degrees):
        image = self.image.rotate(degrees, Image.Resampling.BICUBIC, expand=True, fillcolor="gray")
        old_centre = complex(*self.image.size) / 2
        new_centre = complex(*image.size) / 2
        rotation = cmath.rect(1, -math.radians(degrees))
        return AnnotatedImage(image, new_centre + (self.landmarks - old_centre) * rotation)

    def rescale(self, factor):
        width, height = (int(side * factor) for side in self.image.size)
        box = (0, 0, min(width / factor, self.image.width), min(height / factor, self.image.height))
        image = self.image.resize((width, height), Image.Resampling.BICUBIC, box)
        return AnnotatedImage(image, self.landmarks * factor)

    def mirror(self):
        return AnnotatedImage(ImageOps.mirror(self.image), (self.image.width - self.landmarks.conj())[[1, 0, 2, 3]])

    def crop(self, left, top, right, bottom):
        return AnnotatedImage(self.image.crop((left, top, right, bottom)), self.landmarks - complex(left, top))

    def crop_head(self, side_ratio=2.0):
        """Crop a square centred on the face, whose side is `side_ratio` times `scale`."""
        x = self.centre.real
        y = self.centre.imag
        half_side = side_ratio * self.scale / 2
        return self.crop(*(round(edge) for edge in (x - half_side, y - half_side, x + half_side, y + half_side)))

    def paste_onto(self, canvas, left, top):
        """Paste the image at (left, top), modifying `canvas` in place, and return the annotated canvas."""
        canvas.paste(self.image, (left, top))
        return AnnotatedImage(canvas, self.landmarks + complex(left, top))

    def assert_pose(self, centre, scale, angle):
        """Assert that `centre` (x + iy), `scale` (pixels) and `angle` (degrees) match the ground truth.

        The tolerances allow for a label error of 1 to 2 px at an eye distance of 43 px, and for the side of a face
        square being only approximately 2.5 eye distances.
        """
        assert abs(centre - self.centre) < 0.08 * self.scale
        assert abs(math.log(scale / self.scale)) < 0.15
        assert abs(subtract_angles(angle, self.angle)) < 5

    def assert_face(self, face):
        """Assert that the pose and landmarks of `face`, from a JSON response, match the ground truth."""
        self.assert_pose(parse_point(face), face["scale"], face["angle"])
        assert abs(parse_landmarks(face) - self.landmarks).max() < 0.08 * self.scale


def subtract_angles(angle, reference_angle):
    """Return `angle` - `reference_angle` in degrees, wrapped to [-180, 180)."""
    return (angle - reference_angle + 180) % 360 - 180


def parse_point(fields):
    return complex(fields["x"], fields["y"])


def parse_landmarks(face):
    return np.array([parse_point(face["landmarks"][name]) for name in ("right_eye", "left_eye", "nose", "mouth")])


def assert_same_face(face, expected_face, tolerance=0.02):
    """Assert that the centre (relative to scale), log scale and angle (in radians) differ by less than `tolerance`."""
    assert abs(parse_point(face) - parse_point(expected_face)) < tolerance * expected_face["scale"]
    assert abs(math.log(face["scale"] / expected_face["scale"])) < tolerance
    assert abs(subtract_angles(face["angle"], expected_face["angle"])) < math.degrees(tolerance)


def encode_image(image, image_format="PNG", **options):
    buffer = io.BytesIO()
    default_options = {"compress_level": 1} if image_format == "PNG" else {}
    image.save(buffer, image_format, **default_options | options)
    return buffer.getvalue()


def encode_with_orientation(image, orientation, image_format="JPEG", **options):
    """Return a file with the EXIF tag `orientation`, whose pixels are transposed so that it displays as `image`."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    if orientation in _INVERSE_TRANSPOSE_BY_ORIENTATION:
        image = image.transpose(_INVERSE_TRANSPOSE_BY_ORIENTATION[orientation])
    return encode_image(image, image_format, exif=exif.tobytes(), **options)


def to_grey_array(image):
    return np.asarray(image.convert("L"), float)


def post_image(client, route, image, **options):
    """POST `image`, either bytes or a Pillow image to encode as PNG, to /v1/`route` with `options` as the query."""
    content = image if isinstance(image, bytes) else encode_image(image)
    return client.post(f"/v1/{route}", content=content, params=options)


def request_faces(client, image, route="locate", **options):
    """Call `post_image`, assert status 200 and return the response's `faces`."""
    response = post_image(client, route, image, **options)
    assert response.status_code == 200, response.text
    return response.json()["faces"]


def decode_image_response(response):
    """Assert that `response` has status 200 and the correct Content-Type, and return its body as a Pillow image."""
    assert response.status_code == 200, response.text
    image = Image.open(io.BytesIO(response.content))
    assert response.headers["content-type"] == Image.MIME[image.format]
    return image


def parse_problem(response):
    """Assert that `response` is an application/problem+json document, and return (status, error code)."""
    assert response.headers["content-type"] == "application/problem+json"
    problem = response.json()
    assert problem["status"] == response.status_code
    assert problem["title"]
    assert problem["detail"]
    return response.status_code, problem["code"]
