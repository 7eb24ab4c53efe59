"""Tests of the Photo view's output in Chromium: the overlay at phone width, downloads, errors and the curl command."""

import io
import json
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.helpers import decode_image_response, post_image, to_grey_array

pytestmark = pytest.mark.slow

PHONE_VIEWPORT = {"width": 360, "height": 640}


def test_overlay_leaves_every_face_of_a_crowd_visible_at_phone_width(open_page, hopper_crop):
    head = hopper_crop.crop_head(1.5)
    side = head.image.width
    canvas = Image.new("RGB", (12 * side, 4 * side))
    faces = [head.paste_onto(canvas, column * side, row * side) for row in range(4) for column in range(12)]
    driver = open_page(viewport={"width": 1200, "height": 800}, device_scale_factor=3)
    driver.select_file(canvas)
    expect(driver["#summary"]).to_contain_text(f"{len(faces)} faces")
    driver.page.set_viewport_size(PHONE_VIEWPORT)

    def capture_frame():
        return to_grey_array(Image.open(io.BytesIO(driver["#image-frame"].screenshot())))

    with_overlay = capture_frame()
    driver["#overlay, #labels"].evaluate_all("(layers) => layers.forEach((layer) => layer.remove())")
    is_covered = abs(with_overlay - capture_frame()) > 8
    zoom = is_covered.shape[1] / canvas.width
    rows, columns = np.indices(is_covered.shape)
    for face in faces:
        is_in_face = abs((columns + 1j * rows) / zoom - face.centre) < 0.4 * face.scale
        assert is_covered[is_in_face].mean() < 0.15


def test_every_face_is_saved_once_when_requested_repeatedly(driver, group_faces):
    driver.select_file(group_faces[0].image)
    file_names = []
    driver.page.on("download", lambda download: file_names.append(download.suggested_filename))
    pending_routes = driver.stall_request("**/v1/crop?*")
    driver["#save-crops"].dblclick()
    driver["#save-crops"].press("Enter")
    driver.wait_for_stalled_request(pending_routes)
    expect(driver["#jobs .job"]).to_have_count(1)
    with driver.page.expect_download(lambda download: "face-2" in download.suggested_filename):
        pending_routes[0].continue_()
    expect(driver["#jobs"]).to_be_empty()
    assert file_names == ["photo-face-1.jpg", "photo-face-2.jpg"]

    with driver.page.expect_download():  # The first click's download ends before the second click.
        driver["#save-face"].click()
    driver.page.mouse.down(click_count=2)
    driver.page.mouse.up(click_count=2)
    driver.download_image("Save with squares")
    assert sum("/v1/crop?" in url for url in driver.requested_urls) == 3


def test_option_typed_just_before_saving_or_copying_is_used(open_page, api_client, astronaut_crop):
    image = astronaut_crop.rotate(150).image
    driver = open_page(viewport=PHONE_VIEWPORT, permissions=["clipboard-read", "clipboard-write"])
    driver.select_file(image)
    expect(driver["#summary"]).to_contain_text("1 face")
    driver["#options summary"].click()
    driver.stall_request("**/v1/model")  # The displayed result keeps the previous options.
    driver["[name=max_angle]"].fill("30")
    _, saved_image = driver.download_image("Save with squares")
    expected_image = decode_image_response(post_image(api_client, "annotate", image, max_angle=30))
    assert saved_image.tobytes() == expected_image.tobytes()
    driver.click_button("Copy the command")
    expect(driver["#status-message"]).to_have_text("Copied.")
    assert "max_angle=30" in driver.page.evaluate("navigator.clipboard.readText()")


def test_error_covers_no_button_at_phone_width_and_does_not_return(open_page, astronaut_crop):
    driver = open_page(viewport=PHONE_VIEWPORT)
    driver.select_file(b"not a photo", "notes.txt")
    notification = driver["#error-message .notification"]
    expect(notification).to_be_visible()
    error_box = notification.bounding_box()
    assert error_box["y"] + error_box["height"] <= driver["#viewer"].bounding_box()["y"]

    driver.log_in_as_admin("Photo")
    driver["#options summary"].click()
    driver["[name=max_angle]"].press("ArrowDown")
    expect(driver["#summary"]).to_be_empty()
    expect(driver["#error-message"]).to_be_empty()
    driver.select_file(astronaut_crop.image)
    expect(driver["#summary"]).to_contain_text("1 face")
    assert sum("/v1/encode?" in url for url in driver.requested_urls) == 2


@pytest.mark.skipif(not (shutil.which("curl") and shutil.which("bash")), reason="`curl` or `bash` is not on PATH")
@pytest.mark.parametrize("source", ["sample", "webcam", "clipboard"])
def test_copied_curl_command_needs_no_local_file(open_page, hopper_crop, tmp_path, source):
    driver = open_page(permissions=["camera", "clipboard-read", "clipboard-write"])
    if source == "sample":
        driver.click_button("Try a sample photo")
    elif source == "webcam":
        driver.click_button("Use the webcam")
        expect(driver["#video"]).to_be_visible()
        driver.click_button("Stop on this frame")
    else:
        driver.dispatch_file_event("paste", hopper_crop.image, "image.png")
    expect(driver["#image-canvas"]).to_be_visible()
    driver.click_button("Copy the command")
    expect(driver["#status-message"]).to_have_text("Copied.")
    command = driver.page.evaluate("navigator.clipboard.readText()")
    result = subprocess.run(["bash"], input=command, cwd=tmp_path, capture_output=True, check=True, text=True)
    response = json.loads(result.stdout)
    assert len(response["faces"]) == 1
    assert response == driver.read_response_json()


def test_summary_states_that_only_the_first_page_was_searched(driver, hopper_crop):
    buffer = io.BytesIO()
    hopper_crop.image.save(buffer, "TIFF", save_all=True, append_images=[hopper_crop.image] * 2)
    driver.select_file(buffer.getvalue(), "pages.tif")
    expect(driver["#summary"]).to_contain_text("on page 1 of 3")
