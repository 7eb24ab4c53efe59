"""`image_id`, `all_faces` and groups. The images of even and odd seeds show two different people."""

import io
from contextlib import closing

import pytest
from PIL import Image

from facespace.app.gallery.backup import create_backup, restore_backup
from facespace.app.storage.database import Database
from tests.helpers import encode_image, parse_problem
from tests.support.admin_client import build_zip, read_directory_bytes

IMAGE_ID = "2019/Zo\u00eb & <b>secret-trip</b>.jpg"


@pytest.fixture
def make_photo(make_image):
    """Return a function that makes a PNG with the faces of `seeds` in a row, 160 pixels apart."""

    def make_photo(*seeds):
        canvas = Image.new("L", (160 * max(len(seeds), 1), 160), 128)
        for index, seed in enumerate(seeds):
            canvas.paste(Image.open(io.BytesIO(make_image(seed))), (160 * index + 16, 16))
        return encode_image(canvas)

    return make_photo


def enrol_photo(admin, content, **options):
    """Enrol every face of `content`, and return their ids from left to right."""
    items = admin.post_face(content, all_faces=True, **options).raise_for_status().json()["items"]
    return [face["id"] for face in sorted(items, key=lambda face: face["x"])]


def run_grouping(admin):
    """Run the job, and return the set of face ids of each group, by group id."""
    admin.wait_for_success(admin.request_json("POST", "faces/group")["job"])
    return {
        group["id"]: {face["id"] for face in admin.list_items("faces", group=group["id"])}
        for group in admin.list_items("groups", limit=1)
    }


def test_image_id_is_listed_returned_by_search_and_selects_faces(admin):
    face_id = admin.post_face(0, "Ann", image_id=IMAGE_ID).json()["id"]
    admin.enrol_face(1, "Bea")
    assert [face["image_id"] for face in admin.list_items("faces")] == [IMAGE_ID, None]
    assert [face["id"] for face in admin.list_items("faces", image_id=IMAGE_ID)] == [face_id]
    assert admin.request_json("GET", "faces", params={"image_id": IMAGE_ID.upper()})["total"] == 0
    assert admin.request_json("POST", "faces/search", content=admin.make_image(2))["items"][0]["image_id"] == IMAGE_ID


def test_one_file_under_two_image_ids_is_two_images(admin):
    face_id = admin.enrol_face(0)
    responses = [admin.post_face(0, image_id=image_id) for image_id in ("a", "a", "b")]
    assert [response.status_code for response in responses] == [200, 200, 201]
    assert admin.request_json("DELETE", "faces", params={"image_id": "b"})["faces"] == 1
    assert [(face["id"], face["image_id"]) for face in admin.list_items("faces")] == [(face_id, "a")]


def test_all_faces_stores_each_face_once_and_keeps_names(admin, make_photo):
    photo = make_photo(0, 1, 2)
    face_id = admin.post_face(photo, "Ann", face=1).json()["id"]
    responses = [admin.post_face(photo, all_faces=True, image_id="a") for _ in range(2)]
    assert [response.status_code for response in responses] == [201, 200]
    items = responses[0].json()["items"]
    assert responses[1].json() == {"items": items}
    assert [(face["person"], face["image_id"]) for face in items] == [(None, "a"), ("Ann", "a"), (None, "a")]
    assert items[1]["id"] == face_id
    assert sorted(face["x"] // 160 for face in items) == [0, 1, 2]
    assert admin.post_face(make_photo(), all_faces=True).json() == {"items": []}


def test_invalid_requests_change_nothing(admin):
    face_id = admin.enrol_face(0)
    invalid_responses = [
        admin.post_face(1, "Ann", all_faces=True),
        admin.post_face(1, all_faces=True, face=0),
        admin.post_face(1, image_id="a\0"),
        admin.post_face(1, image_id="\u00e9" * 513),
        admin.send_request("POST", "faces/import?all_faces=true&person_from=folder", content=build_zip({})),
        admin.send_request("DELETE", "faces"),
        admin.send_request("DELETE", "faces?image_id="),
        admin.send_request("PATCH", "faces", json={"person": "Ann"}),
        admin.send_request("PATCH", f"faces/{face_id}", json={}),
        admin.send_request("GET", "groups?cursor=MQ"),
    ]
    assert [response.status_code for response in invalid_responses] == [422] * len(invalid_responses)
    for path, body in (("faces?group=", {"person": "Ann"}), (f"faces/{face_id}", {"person": "Ann", "group": "1"})):
        assert parse_problem(admin.send_request("PATCH", path, json=body)) == (404, "unknown_group")
    assert parse_problem(admin.send_request("DELETE", "faces?image_id=a")) == (404, "unknown_face")
    assert [(face["id"], face["person"]) for face in admin.list_items("faces")] == [(face_id, None)]


@pytest.mark.slow
def test_import_indexes_all_faces_by_path_and_erasure_leaves_no_image_id(admin, make_photo, settings):
    files = {
        IMAGE_ID: make_photo(0, 1),
        "secret-face.png": make_photo(2, 3),
        "x/secret-person.png": make_photo(4),
        "secret-empty.png": make_photo(),
        "retained.png": make_photo(5),
    }
    results = admin.import_zip(build_zip(files), all_faces=True)
    assert [(results[name]["outcome"], results[name].get("faces")) for name in files] == [
        *[("enrolled", 2)] * 2,
        ("enrolled", 1),
        ("skipped", None),
        ("enrolled", 1),
    ]
    assert admin.get_face_counts() == {}
    for name, person in ((IMAGE_ID, "secret-name"), ("x/secret-person.png", "Ann")):
        admin.request_json("PATCH", f"faces/{results[name]['face']}", json={"person": person})
    assert admin.request_json("DELETE", "faces", params={"image_id": IMAGE_ID})["faces"] == 2
    assert admin.request_json("DELETE", "faces", params={"image_id": "secret-empty.png"})["faces"] == 0
    admin.request_json("DELETE", "people?person=Ann")
    for face in admin.list_items("faces", image_id="secret-face.png"):
        admin.request_json("DELETE", f"faces/{face['id']}")
    assert [face["image_id"] for face in admin.list_items("faces")] == ["retained.png"]
    (job,) = admin.list_items("jobs")
    assert [result["file"] for result in admin.list_items(f"jobs/{job['id']}/results")] == ["retained.png"]
    if not settings.database_url:
        stored_bytes = read_directory_bytes(settings.data_dir)
        assert b"retained.png" in stored_bytes
        assert b"secret-" not in stored_bytes


@pytest.mark.slow
def test_grouping_again_adds_faces_and_keeps_ids_and_corrections(admin, make_photo):
    even_ids, odd_ids = map(list, zip(*(enrol_photo(admin, make_photo(s, s + 1)) for s in (0, 2, 4, 6)), strict=True))
    even_ids += [admin.post_face(8, image_id=image_id).json()["id"] for image_id in ("original", "copy")]
    admin.enrol_face(10, "Ann")
    groups = run_grouping(admin)
    assert list(groups.values()) == [set(even_ids), set(odd_ids)]
    even_group, odd_group = groups

    admin.request_json("PATCH", f"faces/{even_ids[0]}", json={"group": None})
    admin.request_json("PATCH", f"faces/{even_ids[4]}", json={"group": odd_group})
    admin.request_json("PATCH", f"faces/{even_ids[1]}", json={"person": "Cy"})
    response = admin.request_json("PATCH", "faces", params={"group": even_group}, json={"person": "Ann"})
    assert response == {"faces": 3, "person": "Ann"}
    admin.request_json("PATCH", f"faces/{even_ids[2]}", json={"person": None})
    assert admin.get_face_counts() == {"Ann": 3, "Cy": 1}
    assert [group["id"] for group in admin.list_items("groups", unnamed=True)] == [odd_group]

    (new_odd_id,) = enrol_photo(admin, make_photo(13))
    (new_even_id,) = enrol_photo(admin, make_photo(12))
    assert run_grouping(admin) == {
        even_group: {even_ids[3], even_ids[5], new_even_id},
        odd_group: {*odd_ids, even_ids[4], new_odd_id},
    }
    expected_group = {"id": even_group, "faces": 3, "unnamed": 1, "person": "Ann", "face": even_ids[3]}
    assert admin.list_items("groups")[1] == expected_group
    admin.request_json("PATCH", "faces", params={"group": odd_group}, json={"group": even_group})
    assert [(group["id"], group["faces"]) for group in admin.list_items("groups")] == [(even_group, 9)]


@pytest.mark.slow
def test_grouping_never_joins_faces_that_share_a_file_or_an_image_id(admin, make_photo):
    same_file_ids = {*enrol_photo(admin, make_photo(0, 2))}
    same_image_ids = {admin.post_face(seed, image_id="a").json()["id"] for seed in (1, 3)}
    enrol_photo(admin, make_photo(4, 5))
    groups = run_grouping(admin).values()
    assert [len(face_ids) for face_ids in groups] == [2, 2]
    assert not any(face_ids in (same_file_ids, same_image_ids) for face_ids in groups)


@pytest.mark.slow
def test_groups_and_image_ids_are_confined_to_their_collection_and_survive_a_restore(admin, settings, tmp_path):
    acme = admin.open_collection("acme")
    face_ids = [acme.post_face(seed, image_id=f"{seed}.png").json()["id"] for seed in (0, 2, 4)]
    other_face_id = admin.enrol_face(6)
    ((group_id, grouped_ids),) = run_grouping(acme).items()
    assert grouped_ids == set(face_ids)
    assert admin.list_items("groups") == admin.list_items("faces", image_id="0.png") == []
    assert admin.send_request("PATCH", f"faces?group={group_id}", json={"person": "Ann"}).status_code == 404
    assert admin.send_request("PATCH", f"faces/{other_face_id}", json={"group": group_id}).status_code == 404
    assert admin.send_request("DELETE", "faces?image_id=0.png").status_code == 404
    acme.request_json("PATCH", f"faces/{face_ids[2]}", json={"group": None})
    expected_faces = acme.list_items("faces")
    with closing(Database.from_settings(settings)) as database:
        create_backup(database, tmp_path / "backup", settings.data_dir)
        acme.request_json("DELETE", "faces?image_id=0.png")
        restore_backup(database, tmp_path / "backup", settings.data_dir, replace=True)
    assert acme.list_items("faces") == expected_faces
    assert run_grouping(acme) == {group_id: set(face_ids[:2])}
