"""Tests of accidental input, near-duplicate names, and stalled or failed requests, in Chromium."""

import re

import pytest
from PIL import Image
from playwright.sync_api import expect

from testbed.server import wait_until
from tests.helpers import decode_image_response, post_image
from tests.support.page_driver import enrol_people, get_face_counts, make_file_payload

pytestmark = pytest.mark.slow

API_SYNTAX_PATTERN = re.compile(r"/v1/|query\.|body\.|Value error|Input should|String should|\w[=_]\w|\bsend\b")


def get_centre(element):
    box = element.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_accidental_click_or_key_press_does_not_confirm_a_merge(driver, api_client, hopper_crop):
    enrol_people(api_client, hopper_crop, "Ann", "Anna")
    driver.log_in_as_admin("Gallery").open_person("Anna").click_button("Rename…")
    driver.submit_dialog("Rename", "Ann")
    expect(driver.dialog).to_contain_text("Merge these two people?")
    checkbox = driver.page.get_by_label("cannot be undone")
    merge_button = driver.dialog.locator(".danger")
    mouse = driver.page.mouse
    mouse.move(*get_centre(checkbox))
    mouse.down(click_count=2)  # This is the second click of the double click that opened the dialog.
    mouse.up(click_count=2)
    for _ in range(3):
        driver.page.keyboard.press("Enter")
    merge_button.dblclick()
    expect(checkbox).not_to_be_checked()
    driver.submit_dialog("Cancel")
    expect(driver.dialog.locator("input")).to_have_value("Ann")
    assert get_face_counts(api_client) == {"Ann": 1, "Anna": 1}
    driver.submit_dialog("Rename")
    driver.confirm_dialog("Merge")
    expect(driver["#people li"]).to_have_count(1)
    assert get_face_counts(api_client) == {"Ann": 2}


def test_previous_image_cannot_be_enrolled_while_another_loads(driver, api_client, astronaut_crop, hopper_crop):
    driver.log_in_as_admin("Photo").select_file(astronaut_crop.image)
    driver.assert_overlay(astronaut_crop)
    pending_routes = driver.stall_request("**/v1/encode?*")
    with driver.page.expect_request("**/v1/encode?*"):
        driver.select_file(hopper_crop.image)
    driver["#enrol-face"].scroll_into_view_if_needed()
    driver.page.mouse.click(*get_centre(driver["#enrol-face"]))
    expect(driver["dialog[open]"]).to_have_count(0)
    pending_routes[0].continue_()
    driver.click_button("Enrol this face…")
    driver.wait_for_image(
        "dialog canvas", decode_image_response(post_image(api_client, "crop", hopper_crop.image)), tolerance=1
    )


@pytest.mark.parametrize("route", ["model", "encode?*", "annotate?*", "align?*", "decode"])
def test_stalled_request_does_not_block_the_next_image(driver, api_client, astronaut_crop, hopper_crop, route):
    driver.stall_request(f"**/v1/{route}")
    with driver.page.expect_request(f"**/v1/{route}"):
        driver.select_file(astronaut_crop.image)
    driver.select_file(hopper_crop.image)
    driver.wait_for_image("#aligned-crop", decode_image_response(post_image(api_client, "align", hopper_crop.image)))
    wait_until(lambda: driver.read_canvas_pixels("#reconstruction").any())
    driver.assert_overlay(hopper_crop)
    expect(driver["#error-message"]).to_be_empty()


def test_face_list_shows_no_stale_faces_while_loading(driver, api_client, hopper_crop):
    enrol_people(api_client, hopper_crop, "Ann", "Bob")
    driver.log_in_as_admin("Gallery").open_person("Ann")
    expect(driver["#erase-person"]).to_be_visible()
    pending_routes = driver.stall_request("**/faces?person=Bob*")
    with driver.page.expect_request("**/faces?person=Bob*"):
        driver.open_person("Bob")
    for expected_text in ("Loading", "did not answer"):
        expect(driver["#faces .empty"]).to_contain_text(expected_text)
        expect(driver["#faces li"]).to_have_count(0)
        expect(driver["#person-actions"]).to_be_hidden()
        if pending_routes:
            pending_routes.pop().abort()
    driver.click_button("Try again")
    expect(driver["#faces li"]).to_have_text(["Bob"])

    driver["#faces li button"].click()
    driver.submit_dialog("Save", "Ann")
    expect(driver["#faces .empty"]).to_have_text("No face has this name any more.")
    expect(driver["#person-actions"]).to_be_hidden()


def test_name_differing_in_case_or_accents_prompts_for_confirmation(driver, api_client, hopper_crop, astronaut_crop):
    enrol_people(api_client, hopper_crop, "Adam Eriksen", "Bob", "Cy")
    driver.log_in_as_admin("Gallery")["#faces li button"].nth(1).click()
    driver.dialog.locator("input").fill("adam eriksen")
    expect(driver.dialog.locator(".suggestions button")).to_have_text(["Adam Eriksen"])
    driver.submit_dialog("Save")
    driver.submit_dialog("The same person")
    expect(driver["#people li"]).to_have_count(2)
    assert get_face_counts(api_client) == {"Adam Eriksen": 2, "Cy": 1}

    driver.open_person("Cy").click_button("Rename…")
    driver.submit_dialog("Rename", "CY")  # The only similar name is the current one, so there is no prompt.
    expect(driver["#faces-title"]).to_have_text("CY")
    driver["#enrol-form [name=person]"].fill("Ádám Eriksen")
    driver["#enrol-form [name=images]"].set_input_files(make_file_payload(astronaut_crop.image, "a.png"))
    driver.click_button("Enrol")
    driver.submit_dialog("Someone else")
    expect(driver["#people li"]).to_have_count(3)
    assert get_face_counts(api_client) == {"Adam Eriksen": 2, "Ádám Eriksen": 1, "CY": 1}


def test_errors_omit_api_syntax_and_dialog_keeps_its_input(driver, api_client, hopper_crop):
    def assert_error_text(element, expected_text):
        expect(element).to_contain_text(expected_text)
        assert not API_SYNTAX_PATTERN.search(element.inner_text())

    enrol_people(api_client, hopper_crop, "Ann")
    driver.log_in_as_admin("Photo").select_file(b"not a photo")
    assert_error_text(driver["#error-message"], "choose a photo")
    driver.select_file(hopper_crop.rotate(0).image)
    driver.click_button("Enrol this face…")
    for name, expected_text in (("Bob", "under another name"), ("\ufffd", "U+FFFD"), ("x" * 257, "at most 256")):
        driver.submit_dialog("Enrol", name)
        assert_error_text(driver.dialog.get_by_role("alert"), expected_text)
        expect(driver.dialog.locator("input")).to_have_value(name)
    driver.submit_dialog("Cancel")

    driver["#options summary"].click()
    driver["[name=min_face]"].press("ArrowUp")
    driver["#options summary"].click()
    driver.select_file(Image.new("1", (10_000, 10_000)))
    assert_error_text(driver["#error-message"], "Smallest face")
    expect(driver["[name=min_face]"]).to_be_visible()

    driver.open_view("Gallery")
    driver["[name=zip]"].set_input_files(make_file_payload(b"not a zip", "a.zip"))
    driver.click_button("Import")
    assert_error_text(driver["#error-message"], "not a whole zip")
    driver.open_person("Ann").click_button("Rename…")
    expect(driver.dialog).to_contain_text("1 face")
    api_client.delete("/v1/admin/people", params={"person": "Ann"}).raise_for_status()
    driver.submit_dialog("Rename", "Anna")
    assert_error_text(driver.dialog.get_by_role("alert"), "erased meanwhile")
    expect(driver["#people li"]).to_have_count(0)
