"""The regions that `redact` hides, and the options that edit them, through the route, the library and `Client`."""

import base64

import numpy as np
import pytest
import skimage.data
from PIL import Image, ImageFilter

import facespace
from tests.helpers import (
    ASTRONAUT_LANDMARKS,
    HOPPER_LANDMARKS,
    AnnotatedImage,
    encode_image,
    encode_with_orientation,
    parse_problem,
    post_image,
)


@pytest.fixture(scope="module")
def heads(astronaut, hopper):
    """Faces of 90, 60 and 14 px in one image without black pixels. `locate` does not search for the smallest."""
    canvas = Image.new("RGB", (330, 220), "gray")
    first, second = (
        AnnotatedImage(image.point(lambda value: max(value, 8)), landmarks).crop_head()
        for image, landmarks in ((astronaut, ASTRONAUT_LANDMARKS), (hopper, HOPPER_LANDMARKS))
    )
    placements = [(first, 90, (0, 10)), (second, 60, (175, 20)), (first, 14, (280, 175))]
    return [head.rescale(scale / head.scale).paste_onto(canvas, *top_left) for head, scale, top_left in placements]


@pytest.fixture(scope="module")
def image(heads):
    return heads[-1].image


def compute_black_mask(image):
    return np.asarray(image.convert("L")) == 0


def is_hidden(mask, head):
    return mask[head.landmarks.imag.astype(int), head.landmarks.real.astype(int)].all()


def to_slices(box):
    return np.s_[box.y : box.y + box.height, box.x : box.x + box.width]


def test_regions_and_counts_describe_the_image(api, client, image, heads):
    redacted_image = api.redact(image, style="fill")
    mask = compute_black_mask(redacted_image)
    regions = api.find_regions(image)
    assert all(is_hidden(mask, head) for head in heads)
    assert (redacted_image.info["faces"], redacted_image.info["regions"]) == ("2", str(len(regions)))
    assert [region.confidence for region in regions[:2]] == [face.confidence for face in api.locate(image)]
    region_mask = np.zeros_like(mask)
    for region in regions:
        region_mask[to_slices(region)] = True
        assert mask[to_slices(region)].mean() > 0.7  # An ellipse fills pi / 4 of its box.
    assert not (mask & ~region_mask).any()
    assert np.array_equal(
        compute_black_mask(api.redact(image, style="fill", detect=False, region=regions)), region_mask
    )
    response = post_image(client, "redact", image, format="json")
    assert response.json() == {"regions": [region.to_dict() for region in regions]}
    assert (response.headers["Facespace-Faces"], response.headers["Facespace-Regions"]) == ("2", str(len(regions)))


@pytest.mark.parametrize("options", [{}, {"min_confidence": 0.01}, {"min_face": 70}, {"max_faces": 1}, {"margin": 0}])
@pytest.mark.parametrize("blur_radius", [0, 5])
def test_every_face_of_locate_is_hidden(local_api, image, options, blur_radius):
    content = encode_image(image.filter(ImageFilter.GaussianBlur(blur_radius)), "JPEG")
    faces = local_api.locate(content, **{name: value for name, value in options.items() if name != "margin"})
    redacted_image = local_api.redact(content, style="fill", **options)
    mask = compute_black_mask(redacted_image)
    assert int(redacted_image.info["faces"]) == len(faces) > 0
    assert min(mask[to_slices(face.box)].mean() for face in faces) > 0.75


def test_explicit_min_confidence_is_one_threshold_for_every_size(local_api, image):
    occluded_image = image.copy()
    occluded_image.paste("gray", (0, 0, 90, 220))
    all_regions = local_api.find_regions(occluded_image, min_confidence=0.45)
    for min_confidence in (0.6, 0.9, 0.9999):
        expected = [region for region in all_regions if region.confidence >= min_confidence]
        assert local_api.find_regions(occluded_image, min_confidence=min_confidence) == expected
    assert len(expected) < len(all_regions)


@pytest.mark.parametrize("style", ["pixelate", "blur", "fill"])
def test_kept_box_is_unchanged_and_hiding_wins_around_it(api, image, style):
    box = api.locate(image)[1].box
    kept_image = api.redact(image, style=style, keep=[1, 1], region=(0, 0, *image.size))
    is_changed = (np.asarray(kept_image) != np.asarray(image)).any(axis=2)
    assert not is_changed[to_slices(box)].any()
    assert is_changed[box.y - 8 : box.y, box.x : box.x + box.width].mean() > 0.9
    assert kept_image.info["faces"] == "1"


def test_kept_face_has_no_region(api, image, heads):
    mask = compute_black_mask(api.redact(image, style="fill", keep=0))
    assert [is_hidden(mask, head) for head in heads] == [False, True, True]
    assert not mask[:, :140].any()


@pytest.mark.parametrize("orientation", [1, 6])
def test_regions_are_in_displayed_pixels_rounded_outwards_and_clipped(api, image, orientation):
    content = encode_with_orientation(image, orientation, "PNG")
    region = ["10.5,20,30,5.2", (-4, 210, 10, 50), {"x": 320, "y": 0, "width": 3, "height": 4}]
    expected = np.zeros((220, 330), bool)
    expected[20:26, 10:41] = expected[210:, :6] = expected[:4, 320:323] = True
    redacted_image = api.redact(content, style="fill", detect=False, region=region)
    assert np.array_equal(compute_black_mask(redacted_image), expected)
    assert (redacted_image.info["faces"], redacted_image.info["regions"]) == ("0", "3")


def test_repeated_options_combine_from_query_form_and_json(client, remote_api, image):
    content = encode_image(image)
    query = {"region": ["1,1,2,2", "2,1,2,2"], "detect": False, "format": "json"}
    form = {"files": {"image": content}, "data": {"region": ["3,1,2,2", "", "4,1,2,2"]}}
    body = {"json": {"image": base64.b64encode(content).decode(), "region": ["3,1,2,2", [4, 1, 2, 2]]}}
    for request in (form, body):
        regions = client.post("/v1/redact", params=query, **request).json()["regions"]
        assert regions == [{"x": x, "y": 1, "width": 2, "height": 2, "confidence": 1} for x in (1, 2, 3, 4)]
    assert len(remote_api.find_regions(content, detect=False, region=[(1, 1, 2, 2)] * 2000)) == 2000
    with pytest.raises(facespace.FacespaceError, match="at most 5000 values"):
        remote_api.find_regions(content, detect=False, region=[(1, 1, 2, 2)] * 5001)


@pytest.mark.parametrize(
    ("options", "code", "text"),
    [
        ({"keep": 2}, "no_such_face", "keep"),
        ({"keep": -1}, "invalid_request", "keep"),
        ({"region": "1,2,3"}, "invalid_request", "x,y,width,height"),
        ({"region": "1,2,0,4"}, "invalid_request", "region"),
        ({"region": "1,2,nan,4"}, "invalid_request", "region"),
        ({"region": "330,0,5,5"}, "invalid_request", "outside the image of 330x220"),
        ({"region": ["0,0,330,220"] * 17}, "invalid_request", "merge them"),
    ],
)
def test_invalid_edit_is_rejected(client, local_api, image, options, code, text):
    response = post_image(client, "redact", image, **options)
    assert parse_problem(response) == (422, code)
    assert text in response.json()["detail"]
    with pytest.raises(facespace.FacespaceError, match=text):
        local_api.redact(image, **options)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["brick", "coffee", "grass", "gravel", "rocket"])
def test_image_without_faces_is_almost_unchanged(local_api, name):
    image = Image.fromarray(getattr(skimage.data, name)()).convert("RGB")
    assert (np.asarray(local_api.redact(image, style="fill")) != np.asarray(image)).mean() < 0.03


@pytest.mark.slow
def test_small_faces_are_hidden_in_48_megapixels(local_api, astronaut):
    head = AnnotatedImage(astronaut, ASTRONAUT_LANDMARKS).crop_head()
    head = head.rescale(20 / head.scale)
    canvas = Image.new("RGB", (8000, 6000), "gray")
    heads = [head.paste_onto(canvas, 380 + 790 * (index % 10), 290 + 590 * (index // 10)) for index in range(100)]
    mask = compute_black_mask(local_api.redact(encode_image(canvas, "JPEG", quality=90), style="fill"))
    assert sum(is_hidden(mask, head) for head in heads) == 100
    assert mask.mean() < 0.01
