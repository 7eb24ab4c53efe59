"""The dialog that previews and edits a redacted image."""

import pytest
from playwright.sync_api import expect

from tests.helpers import to_grey_array

pytestmark = pytest.mark.slow


def test_saved_image_has_the_edited_regions(driver, group_faces):
    image = group_faces[0].image
    driver.select_file(image, "pair.png")
    # Options that detect fewer faces must not leave a face unredacted.
    driver["#options summary"].click()
    driver["[name=min_face]"].fill("400")
    driver.page.keyboard.press("Tab")
    expect(driver["#summary"]).to_contain_text("No face found")
    driver.click_button("Hide faces…")
    driver.dialog.locator("select").select_option("fill")
    frame = driver[".redaction-frame"]
    expect(frame).to_have_attribute("aria-busy", "false")
    points = [*(face.landmarks[2] for face in group_faces), 340 + 215j, 490 + 220j]

    def list_hidden_points(pixels):
        zoom = pixels.shape[1] / image.width
        return [pixels[int(zoom * point.imag), int(zoom * point.real)] < 16 for point in points]

    def to_viewport(point):
        box = frame.bounding_box()
        return box["x"] + point.real * box["width"] / image.width, box["y"] + point.imag * box["height"] / image.height

    assert list_hidden_points(driver.read_canvas_pixels(".redaction-frame canvas")) == [True, True, False, False]
    mouse = driver.page.mouse
    for point in (points[0], points[1], points[2], points[1]):
        mouse.click(*to_viewport(point))
    mouse.move(*to_viewport(470 + 205j))
    mouse.down()
    mouse.move(*to_viewport(600 + 300j), steps=3)
    mouse.up()
    file_name, saved_image = driver.download_image("Save")
    assert (file_name, saved_image.size) == ("pair-redacted.jpg", image.size)
    assert list_hidden_points(to_grey_array(saved_image)) == [False, True, True, True]
