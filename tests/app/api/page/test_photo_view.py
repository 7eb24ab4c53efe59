"""Tests of the Photo view and the key dialog in Chromium."""

import json
import os
import re
import shutil
import subprocess

import pytest
from PIL import Image
from playwright.sync_api import expect

from facespace.app.limits import MAX_IMAGE_BYTES
from facespace.core.limits import DEFAULT_CONFIDENCE, MIN_FACE_LIMIT_PX
from testbed.server import ADMIN_KEY, wait_until
from tests.helpers import decode_image_response, encode_image, encode_with_orientation, post_image
from tests.support.page_driver import WEBCAM_ANGLES, enrol_people, get_face_counts, make_file_payload, update_model

pytestmark = pytest.mark.slow


def test_rotated_face_is_displayed_and_reconstructed_with_keyboard_only(driver, api_client, model, astronaut_crop):
    rotated_image = astronaut_crop.rotate(130)
    keyboard = driver.page.keyboard

    def focus_by_tabbing(selector):
        wait_until(lambda: keyboard.press("Tab") or driver[f"{selector}:focus"].count())

    with driver.page.expect_file_chooser() as chooser:
        focus_by_tabbing("#choose-file")
        keyboard.press("Enter")
    chooser.value.set_files(make_file_payload(rotated_image.image, "rotated.png"))
    driver.assert_overlay(rotated_image)
    driver.wait_for_image("#aligned-crop", decode_image_response(post_image(api_client, "align", rotated_image.image)))
    focus_by_tabbing("#component-slider")
    coefficients = driver.read_response_json()["faces"][0]["coefficients"]
    for key, component_count in (("Home", 1), ("ArrowRight", 2), ("End", model.eigenfaces.component_count)):
        keyboard.press(key)
        expect(driver["#component-count"]).to_have_text(f"{component_count} of {model.eigenfaces.component_count}")
        request_body = {"model": model.id, "coefficients": coefficients[:component_count]}
        driver.wait_for_image(
            "#reconstruction", decode_image_response(api_client.post("/v1/decode", json=request_body))
        )


def test_image_can_be_dropped_or_pasted_on_any_view(driver, astronaut_crop, hopper_crop):
    for event_type, annotated_image in (("drop", astronaut_crop), ("paste", hopper_crop)):
        driver.open_view("Gallery")
        expect(driver["#locked-view"]).to_be_visible()
        driver.dispatch_file_event(event_type, encode_image(annotated_image.image, "JPEG"), "image.jpg")
        expect(driver["#summary"]).to_contain_text(f"1 face in {annotated_image.image.width} ")
        driver.assert_overlay(annotated_image)


@pytest.mark.parametrize("cases", [[("JPEG", 6), ("WEBP", 3), ("PNG", 2), ("TIFF", 8)], [("HEIF", 1)]], ids=str)
def test_overlay_matches_face_for_each_format_and_exif_orientation(driver, astronaut_crop, cases):
    for index, (image_format, orientation) in enumerate(cases):
        if image_format == "HEIF":
            pytest.importorskip("pillow_heif")
        annotated_image = astronaut_crop.rotate(10 * index)
        quality = None if image_format == "TIFF" else 95
        driver.select_file(encode_with_orientation(annotated_image.image, orientation, image_format, quality=quality))
        # The tolerance allows for two lossy encodings.
        driver.wait_for_image("#image-canvas", annotated_image.image, tolerance=2)
        expect(driver["#summary"]).to_contain_text(f"1 face in {annotated_image.image.width} ")
        driver.assert_overlay(annotated_image)


def test_each_face_in_a_group_can_be_selected_enrolled_and_identified(driver, api_client, group_faces):
    large_face, small_face = group_faces
    canvas = large_face.image
    name = "<img src=x>"
    driver.log_in_as_admin("Photo").select_file(canvas)
    driver.assert_overlay(large_face)
    expect(driver["#labels span"]).to_have_text(["1", "2"])
    driver["#overlay g:not(.selected)"].click()
    driver.assert_overlay(small_face)
    driver.wait_for_image("#aligned-crop", decode_image_response(post_image(api_client, "align", canvas, face=1)))
    driver.click_button("Enrol this face…")
    driver.wait_for_image(
        "dialog canvas", decode_image_response(post_image(api_client, "crop", canvas, face=1)), tolerance=1
    )
    driver.submit_dialog("Enrol", f" {name} ")
    expect(driver["#status-message"]).to_contain_text("Enrol 2 more")
    expect(driver["#labels span"]).to_have_text(["1", f"2{name}"])
    expect(driver["#face-title"]).to_have_text(name)
    assert get_face_counts(api_client) == {name: 1}
    driver.click_button("Enrol this face…")
    driver.submit_dialog("Enrol")
    expect(driver["#status-message"]).to_contain_text("enrolled before")
    driver["#face-select"].select_option(index=0)
    expect(driver["#face-title"]).to_have_text("Unknown face")
    expect(driver["#match"]).to_contain_text(re.compile(f"nearest person is .*{name}"))


def test_sample_image_works_without_a_key(driver, astronaut_crop):
    driver.click_button("Try a sample photo")
    expect(driver["#summary"]).to_contain_text("1 face")
    assert abs(driver.read_response_json()["faces"][0]["angle"] - (astronaut_crop.angle + 30)) < 5
    expect(driver["#reconstruction-caption"]).to_be_visible()
    expect(driver["#match"]).to_be_hidden()


def test_annotated_and_cropped_images_are_downloaded(driver, api_client, group_faces):
    image = group_faces[0].image
    driver.select_file(image, "two.of.us.png")
    driver["#face-select"].select_option(index=1)
    for button_label, suffix, route, options in (
        ("Save with squares", "annotated", "annotate", {}),
        ("Save this face", "face-2", "crop", {"face": 1}),
    ):
        expected = decode_image_response(post_image(api_client, route, image, **options)).tobytes()
        file_name, actual = driver.download_image(button_label)
        assert (file_name, actual.tobytes() == expected) == (f"two.of.us-{suffix}.jpg", True)
    file_names = []
    driver.page.on("download", lambda download: file_names.append(download.suggested_filename))
    with driver.page.expect_download(lambda download: "face-2" in download.suggested_filename):
        driver.click_button("Save every face")
    assert file_names == ["two.of.us-face-1.jpg", "two.of.us-face-2.jpg"]


def test_search_options_show_ranges_and_preserve_the_selected_face(driver, astronaut_crop, hopper_crop):
    canvas = Image.new("RGB", (520, 240), "gray")
    canvas.paste(astronaut_crop.crop_head().image.rotate(180), (130, 10))
    upright_face = hopper_crop.rescale(0.7).paste_onto(canvas, 360, 40)
    smallest_face = hopper_crop.rescale(0.55).paste_onto(canvas, 0, 0)
    driver.select_file(canvas)
    driver["#face-select"].select_option(index=1)
    driver.assert_overlay(upright_face)
    driver["#options summary"].click()
    expect(driver["#search-form small"]).to_contain_text(
        [f"{MIN_FACE_LIMIT_PX} to", "0 to 180", f"{DEFAULT_CONFIDENCE}"]
    )

    def set_option(name, value):
        driver[f"[name={name}]"].fill(value)
        with driver.page.expect_response("**/v1/align?*"):
            driver.page.keyboard.press("Tab")

    set_option("max_angle", "30")  # This excludes the first face, so the indices of the others change.
    expect(driver["#summary"]).to_contain_text("2 faces")
    driver.assert_overlay(upright_face)
    driver["#face-select"].select_option(index=1)
    driver["[name=min_face]"].press("ArrowUp")
    expect(driver["#curl"]).to_contain_text(f"min_face={MIN_FACE_LIMIT_PX}")
    driver.assert_overlay(smallest_face)
    set_option("min_face", "1")
    expect(driver["#search-form small"].first).to_contain_text("Not used")
    expect(driver["#options summary"]).to_contain_text("2 changed")
    driver.select_file(astronaut_crop.image)
    expect(driver["#summary"]).to_contain_text("1 face")
    driver.click_button("Reset the options")
    expect(driver["#changed-count"]).to_be_hidden()
    expect(driver["#curl"]).not_to_contain_text("max_angle")
    expect(driver["#error-message"]).to_be_empty()


@pytest.mark.skipif(not (shutil.which("curl") and shutil.which("bash")), reason="`curl` or `bash` is not on PATH")
def test_curl_command_reproduces_the_json_for_any_file_name(driver, astronaut_crop, tmp_path):
    driver.log_in_as_admin("Photo")
    driver["#options summary"].click()
    driver["[name=max_angle]"].fill("90")
    environment = {"PATH": os.environ["PATH"], "FACESPACE_ADMIN_KEY": ADMIN_KEY}
    for index, name in enumerate(["-", 'it\'s "me"; a,b $(false) `false` \\ !! é.png', "tab\tand\x1b\n.png"]):
        annotated_image = astronaut_crop.rotate(10 * index)
        (tmp_path / name).write_bytes(encode_image(annotated_image.image))
        driver.select_file(annotated_image.image, name)
        expect(driver["#summary"]).to_contain_text(f"1 face in {annotated_image.image.width} ")
        for route in ("encode", "identify"):
            driver["#route-select"].select_option(route)
            command = driver["#curl"].text_content()
            assert command.isprintable()
            assert re.search(rf"/v1/{route}\?.*max_angle=90", command)
            result = subprocess.run(
                ["bash", "-c", command], cwd=tmp_path, env=environment, capture_output=True, check=True
            )
            assert json.loads(result.stdout) == driver.read_response_json()


def test_errors_are_displayed_and_clear_the_previous_result(driver, astronaut_crop, tmp_path):
    driver.select_file(b"")
    expect(driver["#error-message"]).to_contain_text("The file is empty")
    with (tmp_path / "video.mov").open("wb") as oversized_file:
        oversized_file.truncate(MAX_IMAGE_BYTES + 1)
    driver["#file-input"].set_input_files(oversized_file.name)
    expect(driver["#error-message"]).to_contain_text(f"The file is over {MAX_IMAGE_BYTES >> 20} MB")
    driver.select_file(astronaut_crop.image)
    expect(driver["#face-details"]).to_be_visible()
    driver.select_file(b"not a photo", "notes.txt")
    expect(driver["#error-message"]).to_contain_text("This is not a JPEG, JPEG 2000, PNG")
    expect(driver["#face-details"]).to_be_hidden()
    expect(driver["#api-example"]).to_be_hidden()
    driver.select_file(Image.new("L", (90, 60)))
    expect(driver["#summary"]).to_contain_text("No face found")
    expect(driver["#error-message"]).to_be_empty()
    driver.page.route("**/v1/encode?*", lambda route: route.fulfill(status=413, body="<h1>Too large</h1>"))
    driver.select_file(astronaut_crop.image)
    expect(driver["#error-message"]).to_contain_text("or a proxy in front of it, answered 413")
    driver.page.route("**/v1/**", lambda route: route.abort())
    driver.select_file(astronaut_crop.image)
    expect(driver["#error-message"]).to_contain_text("The service did not answer")


def test_webcam_frames_are_processed_and_camera_is_released(open_page, astronaut_crop):
    driver = open_page(permissions=["camera"])
    driver.click_button("Use the webcam")
    expect(driver["#video"]).to_be_visible()
    for degrees in WEBCAM_ANGLES:
        expected_angle = astronaut_crop.angle + degrees
        wait_until(
            lambda angle=expected_angle: any(
                abs(face["angle"] - angle) < 5 for face in driver.read_response_json()["faces"]
            )
        )
    driver.click_button("Stop on this frame")
    expect(driver["#image-canvas"]).to_be_visible()
    expect(driver["#aligned-crop"]).to_be_visible()
    assert not driver["#video"].evaluate("(video) => video.srcObject.active")


def test_denied_webcam_permission_shows_an_error(open_page):
    driver = open_page(permissions=[])
    driver.click_button("Use the webcam")
    expect(driver["#error-message"]).to_contain_text("may not use the webcam")
    expect(driver["#webcam"]).to_have_text("Use the webcam")


def test_key_is_requested_behind_a_proxy_and_never_persisted(open_page, server, astronaut_crop):
    driver = open_page("/tools/faces", extra_http_headers={"X-Forwarded-Proto": "http"})
    key = (server.data_dir / "api.key").read_text().strip()
    driver.select_file(astronaut_crop.image)
    expect(driver["dialog[open]"]).to_contain_text("admin.key")
    driver.submit_dialog("Use this key", "clé 鍵")
    expect(driver["#key-error"]).to_contain_text("none of this service")
    driver.enter_key(f" {key} ")
    driver.assert_overlay(astronaut_crop)
    expect(driver["#curl"]).to_contain_text(re.compile(r'Bearer \$FACESPACE_API_KEY".*/tools/faces/v1/encode'))
    driver.open_view("Gallery")
    expect(driver["#locked-view"]).to_be_visible()
    browser_storage = driver.page.evaluate("JSON.stringify([localStorage, sessionStorage, document.cookie])")
    assert key not in "".join(
        [driver.page.content(), browser_storage, driver["#key-form input"].input_value(), *driver.requested_urls]
    )
    driver.click_button("Forget client key")
    expect(driver["#key-button"]).to_be_visible()


def test_gallery_trained_model_prompts_for_a_key_with_the_reason(driver, api_client, astronaut_crop):
    enrol_people(api_client, astronaut_crop, "Eileen")
    update_model(api_client)
    driver.select_file(astronaut_crop.image)
    expect(driver["#key-error"]).to_have_text("This model was trained on the gallery, so it needs a key.")
    driver.enter_key()
    driver.assert_overlay(astronaut_crop)
    wait_until(lambda: driver.read_canvas_pixels("#reconstruction").any())
