"""Tests of the routes that enrol, list, rename and reassign faces and people."""

import base64
import csv
import io
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageFilter

from tests.helpers import (
    ASTRONAUT_LANDMARKS,
    AnnotatedImage,
    decode_image_response,
    encode_image,
    parse_problem,
    post_image,
    request_faces,
    to_grey_array,
)
from tests.support.admin_client import build_person_path, read_directory_bytes, store_legacy_name

VALID_NAMES = [
    "/",
    "..",
    "a/../b",
    "[test]",
    "김민수",
    "a/b",
    "O'Neil",
    "<b>x</b>",
    "Ann",
    "ann",
    "Ann\n",
    " Ann ",
    "https://example.com/ann",
    "علی\u200cمحمد",
    "...",
    "50% ?#",
    "_",
    "🙂" * 256,
]
LEGACY_NAMES = [" ", "\u200b", "\u3164\ufe0f", "\u2800\n", "Jos\ufffd"]


def make_two_face_image(make_image, second_size):
    canvas = Image.new("L", (300, 140), 128)
    canvas.paste(Image.open(io.BytesIO(make_image(0))), (5, 5))
    canvas.paste(Image.open(io.BytesIO(make_image(2))).resize((second_size, second_size)), (160, 5))
    return encode_image(canvas)


def test_enrolment_persists_across_restart_and_does_not_change_the_model(start_service, model):
    with start_service() as admin:
        response = admin.post_face(0, "Ann")
        assert (response.status_code, response.json()["person"]) == (201, "Ann")
        unnamed_face_id = admin.enrol_face(1)
    with start_service() as admin:
        assert [(face["id"], face["person"]) for face in admin.list_items("faces")] == [
            (response.json()["id"], "Ann"),
            (unnamed_face_id, None),
        ]
        assert admin.request_json("GET", f"faces/{unnamed_face_id}")["person"] is None
        assert admin.get_face_counts() == {"Ann": 1}
        assert admin.get_active_model_id() == model.id


def test_person_is_accepted_in_query_or_json_body(admin, make_image):
    admin.request_json("POST", "faces", content=make_image(0), params={"person": "Ann"})
    admin.request_json("POST", "faces", json={"image": base64.b64encode(make_image(1)).decode(), "person": "Ann"})
    assert admin.post_face(2, "").json()["person"] is None
    assert admin.get_face_counts() == {"Ann": 2}


@pytest.mark.slow
def test_duplicate_enrolment_is_idempotent(admin):
    with ThreadPoolExecutor(6) as pool:
        responses = list(pool.map(lambda _: admin.post_face(0, "Ann"), range(6)))
    assert sorted(response.status_code for response in responses) == [200] * 5 + [201]
    assert len({response.json()["id"] for response in responses}) == 1
    assert admin.post_face(0, "Ann", min_face=40).status_code == 200
    response = admin.post_face(0, "Bob")
    assert parse_problem(response) == (409, "face_already_enrolled")
    response = admin.post_face(0)
    assert parse_problem(response) == (409, "face_already_enrolled")
    assert admin.get_face_counts() == {"Ann": 1}


def test_multiple_faces_require_a_dominant_face_or_an_index(admin, make_image):
    two_face_image = make_two_face_image(make_image, 120)
    assert parse_problem(admin.post_face(two_face_image, "Ann")) == (422, "several_faces")
    assert parse_problem(admin.post_face(two_face_image, "Ann", face=2)) == (422, "no_such_face")
    assert admin.post_face(two_face_image, "Ann", face=0).status_code == 201
    response = admin.send_request("POST", "faces", files={"image": two_face_image}, data={"person": "Bob", "face": "1"})
    assert response.status_code == 201
    assert [face["x"] for face in admin.list_items("faces")] == [
        face["x"] for face in request_faces(admin.client, two_face_image)
    ]
    assert len(request_faces(admin.client, make_two_face_image(make_image, 75))) == 2
    assert admin.request_json("GET", f"faces/{admin.enrol_face(make_two_face_image(make_image, 75))}")["x"] < 140


def test_unusable_images_are_rejected_with_specific_codes(admin, astronaut):
    head_crop = AnnotatedImage(astronaut, ASTRONAUT_LANDMARKS).crop_head(3)
    assert parse_problem(admin.post_face(encode_image(Image.new("L", (99, 99))), "Ann")) == (422, "no_face")
    assert parse_problem(admin.post_face(b"not an image", "Ann")) == (415, "unsupported_format")
    response = admin.post_face(encode_image(head_crop.rescale(0.155).image), "Ann", min_face=12)
    assert parse_problem(response) == (422, "face_too_small")
    blurred_image = encode_image(head_crop.image.filter(ImageFilter.GaussianBlur(6.5)))
    assert parse_problem(admin.post_face(blurred_image, "Ann", min_confidence=0.1)) == (422, "face_too_blurred")
    assert admin.get_face_counts() == {}
    admin.enrol_face(encode_image(head_crop.image.filter(ImageFilter.GaussianBlur(4))))
    admin.enrol_face(encode_image(head_crop.rescale(0.25).image))


@pytest.mark.slow
def test_enrolment_rejects_profiles_and_accepts_yaw_up_to_45_degrees(admin, datasets):
    rows = list(csv.DictReader((datasets / "dev/yaw/labels.csv").read_text().splitlines()))
    yaws = abs(np.array([float(row["yaw"]) for row in rows]))
    error_codes = [
        admin.post_face((datasets / "dev/yaw" / row["file"]).read_bytes()).json().get("code") for row in rows
    ]
    is_rejected_for_yaw = np.array(error_codes) == "face_too_turned"
    assert is_rejected_for_yaw[yaws == 90].mean() > 0.5
    assert not is_rejected_for_yaw[yaws <= 45].any()


@pytest.mark.slow
def test_only_an_upright_grey_crop_is_stored(admin, astronaut, settings):
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "the photographer's name"
    content = encode_image(astronaut.rotate(40), "JPEG", exif=exif.tobytes())
    crop = decode_image_response(admin.send_request("GET", f"faces/{admin.enrol_face(content)}/image"))
    assert (crop.mode, crop.size, crop.info) == ("L", (192, 192), {})
    aligned_crop = to_grey_array(decode_image_response(post_image(admin.client, "align", content)))
    # The stored crop omits the landmark networks' correction of the roll, which is about a degree.
    central_crops = (crop.rotate(angle, Image.Resampling.BICUBIC).crop((48, 48, 144, 144)) for angle in (-1, 0, 1))
    errors = [abs(to_grey_array(central_crop.resize((64, 64))) - aligned_crop).mean() for central_crop in central_crops]
    assert min(errors) < 4  # They differ by two resamplings.
    assert b"photographer" not in read_directory_bytes(settings.data_dir)


@pytest.mark.slow
def test_names_with_special_characters_round_trip(admin):
    for index, name in enumerate(VALID_NAMES):
        assert admin.post_face(index, name).json()["person"] == name
    assert sorted(item["person"] for item in admin.list_items("people", limit=2)) == sorted(VALID_NAMES)
    for name in VALID_NAMES:
        assert [face["person"] for face in admin.list_items("faces", person=name)] == [name]
        renamed = admin.request_json("PATCH", "people", params={"person": name}, json={"person": "moved"})
        assert renamed == {"person": "moved", "faces": 1}
        admin.request_json("PATCH", "people?person=moved", json={"person": name})
    for erased_count, name in enumerate(reversed(VALID_NAMES), 1):
        assert admin.request_json("DELETE", build_person_path(name)).items() >= {"person": name, "faces": 1}.items()
        assert set(admin.get_face_counts()) == set(VALID_NAMES[:-erased_count])


@pytest.mark.slow
def test_legacy_name_can_be_listed_renamed_and_erased(admin, settings):
    face_id = admin.enrol_face(0)
    for name in LEGACY_NAMES:
        assert parse_problem(admin.post_face(1, name)) == (422, "invalid_request")
        response = admin.send_request("PATCH", f"faces/{face_id}", json={"person": name})
        assert parse_problem(response) == (422, "invalid_request")
        store_legacy_name(settings, face_id, name)
        assert admin.get_face_counts() == {name: 1}
        assert [face["id"] for face in admin.list_items("faces", person=name)] == [face_id]
        admin.request_json("PATCH", build_person_path(name), json={"person": "Ann"})
        response = admin.send_request("PATCH", "people?person=Ann", json={"person": name})
        assert parse_problem(response) == (422, "invalid_request")
        store_legacy_name(settings, admin.enrol_face(1), name)
        assert admin.request_json("DELETE", "people", params={"person": name})["person"] == name
        assert admin.get_face_counts() == {"Ann": 1}


def test_url_with_invalid_utf8_is_rejected(admin, settings):
    store_legacy_name(settings, admin.enrol_face(0), "Jos\ufffd")
    for method, url in [
        ("POST", "faces?person=Jos%E9"),
        ("GET", "faces?person=Jos%E8"),
        ("DELETE", "people?person=Jos%E9"),
    ]:
        response = admin.send_request(method, url, content=admin.make_image(1))
        assert (parse_problem(response), "UTF-8" in response.json()["detail"]) == ((422, "invalid_request"), True)
    assert admin.get_face_counts() == {"Jos\ufffd": 1}


def test_composed_and_decomposed_names_are_one_person(admin):
    admin.enrol_face(0, "Zo\u00eb")
    admin.enrol_face(1, "Zoe\u0308")
    assert admin.get_face_counts() == {"Zo\u00eb": 2}
    assert len(admin.list_items("faces", person="Zoe\u0308")) == 2
    assert admin.request_json("DELETE", build_person_path("Zoe\u0308"))["faces"] == 2


def test_invalid_names_are_rejected(admin):
    face_id = admin.enrol_face(0, "Ann")
    for name in (" ", "a\0b", "x" * 257):
        assert parse_problem(admin.post_face(1, name)) == (422, "invalid_request")
        response = admin.send_request("PATCH", f"faces/{face_id}", json={"person": name})
        assert parse_problem(response) == (422, "invalid_request")
    for name in ("a\0b", "x" * 257):
        assert parse_problem(admin.send_request("GET", f"faces?person={quote(name)}")) == (422, "invalid_request")
    response = admin.post_face(1, b"\xff")
    assert parse_problem(response) == (422, "invalid_request")
    response = admin.post_face(1, ["a", "b"])
    assert parse_problem(response) == (422, "invalid_request")
    assert parse_problem(admin.send_request("DELETE", "people?person=a%00")) == (422, "invalid_request")
    for body in (b"", b"[]", b"{", b'{"person": ""}', b'{"person": 1}', b'{"person": "\\ud800"}', b'{"name": "Bob"}'):
        assert parse_problem(admin.send_request("PATCH", "people?person=Ann", content=body)) == (422, "invalid_request")
    assert parse_problem(admin.send_request("PATCH", "people?person=Ann", content=b" " * 100_000)) == (413, "too_large")
    assert admin.get_face_counts() == {"Ann": 1}


@pytest.mark.slow
def test_renaming_to_an_existing_person_requires_merge(admin):
    for index, name in enumerate(["Ann", "Ann", "Bob", "Cy"]):
        admin.enrol_face(index, name)
    assert parse_problem(admin.send_request("PATCH", "people?person=Ann", json={"person": "Bob"})) == (
        409,
        "person_exists",
    )
    assert parse_problem(admin.send_request("PATCH", "people?person=Di", json={"person": "Ed"})) == (
        404,
        "unknown_person",
    )
    assert admin.request_json("PATCH", "people?person=Ann", json={"person": "Ann"})["faces"] == 2
    assert admin.request_json("PATCH", "people?person=Ann&merge=true", json={"person": "Bob"})["faces"] == 3
    assert admin.request_json("PATCH", "people?person=Bob", json={"person": "Cy", "merge": True})["faces"] == 4
    assert admin.get_face_counts() == {"Cy": 4}


def test_merge_with_must_exist_changes_nothing_if_the_target_was_renamed(admin):
    admin.enrol_face(0, "Ann")
    admin.enrol_face(1, "Bob")
    admin.request_json("PATCH", "people?person=Bob", json={"person": "Robert"})
    body = {"person": "Bob", "merge": True, "must_exist": True}
    assert parse_problem(admin.send_request("PATCH", "people?person=Ann", json=body)) == (409, "merge_target_missing")
    assert admin.get_face_counts() == {"Ann": 1, "Robert": 1}
    admin.request_json("PATCH", "people?person=Ann", json=body | {"person": "Robert"})
    assert admin.get_face_counts() == {"Robert": 2}
    admin.request_json("PATCH", "people?person=Robert", json={"person": "Rob", "merge": True})
    assert admin.get_face_counts() == {"Rob": 2}


def test_person_is_deleted_with_their_last_face(admin):
    first_id = admin.enrol_face(0, "Ann")
    second_id = admin.enrol_face(1, "Ann")
    assert admin.request_json("PATCH", f"faces/{first_id}", json={"person": "Bob"}) == {"id": first_id, "person": "Bob"}
    assert admin.get_face_counts() == {"Ann": 1, "Bob": 1}
    admin.request_json("PATCH", f"faces/{second_id}", json={"person": None})
    admin.request_json("DELETE", f"faces/{first_id}")
    assert admin.get_face_counts() == {}
    assert [face["id"] for face in admin.list_items("faces")] == [second_id]


def test_pagination_skips_no_face_after_a_deletion(admin):
    face_ids = [admin.enrol_face(index) for index in range(4)]
    first_page = admin.request_json("GET", "faces?limit=2")
    admin.request_json("DELETE", f"faces/{face_ids[1]}")
    second_page = admin.request_json("GET", f"faces?limit=2&cursor={first_page['next']}")
    assert ([face["id"] for face in second_page["items"]], second_page["next"]) == (face_ids[2:], None)


@pytest.mark.slow
def test_unknown_ids_and_invalid_cursors_are_rejected(admin):
    for unknown_id in ("1", "x", "-1", "9" * 30, "%00", "²", "0123456789abcdef"):
        for method, path in [("GET", "faces/{}"), ("GET", "faces/{}/image"), ("DELETE", "faces/{}")]:
            assert parse_problem(admin.send_request(method, path.format(unknown_id))) == (404, "unknown_face")
        for method, path in [("GET", "jobs/{}"), ("GET", "jobs/{}/results"), ("DELETE", "jobs/{}")]:
            assert parse_problem(admin.send_request(method, path.format(unknown_id))) == (404, "unknown_job")
        for method, path in [("GET", "models/{}/file"), ("POST", "models/{}/activate"), ("DELETE", "models/{}")]:
            assert parse_problem(admin.send_request(method, path.format(unknown_id))) == (404, "unknown_model")
    for path in ("faces", "people", "models", "jobs"):
        for query in ("limit=0", "limit=1001", "cursor=é", "cursor=AA", "cursor=_w", "cursor=A"):
            assert parse_problem(admin.send_request("GET", f"{path}?{query}")) == (422, "invalid_request")


@pytest.mark.slow
@pytest.mark.parametrize(("directory", "min_rate"), [("gallery", 1), ("lfw", 0.98), ("strangers", 0.99)])
def test_typical_images_meet_the_minimum_enrolment_rate(admin, datasets, directory, min_rate):
    responses = [admin.post_face(path.read_bytes()) for path in sorted(datasets.glob(f"dev/{directory}/0*"))]
    enrolled_count = sum(response.is_success for response in responses)
    print(f"{enrolled_count} of {len(responses)} enrolled")
    assert enrolled_count >= min_rate * len(responses) > 0
