"""Tests of the gallery's dialogs in Chromium: stored names, cancellation and concurrent changes."""

import pytest
from playwright.sync_api import expect

from tests.support.page_driver import enrol_people, get_face_counts, list_items

pytestmark = pytest.mark.slow


def list_face_names(client):
    return [face["person"] for face in list_items(client, "faces")]


def test_stored_names_are_never_altered(driver, api_client, hopper_crop):
    enrol_people(api_client, hopper_crop, "Tom", "Tom ", "Two\nlines", "Ann", "Bob")
    names = list_face_names(api_client)
    face_buttons = driver.log_in_as_admin("Gallery")["#faces li button"]
    for index in (1, 2):
        face_buttons.nth(index).click()
        driver.submit_dialog("Save")
        expect(driver["dialog[open]"]).to_have_count(0)
    assert list_face_names(api_client) == names

    face_buttons.nth(3).click()
    driver.submit_dialog("Save", "Tom ")
    expect(face_buttons.nth(3)).to_have_text("Tom")
    face_buttons.nth(4).click()
    driver.dialog.locator("input").fill("lines")
    driver.dialog.locator(".suggestions button", has_text="Two").click()
    driver.submit_dialog("Save")
    expect(driver["dialog[open]"]).to_have_count(0)
    assert list_face_names(api_client) == [names[index] for index in (0, 1, 2, 1, 2)]


@pytest.mark.parametrize(("action", "lookup_pattern"), [("Rename", "**/people?name=Anna"), ("Erase", "**/v1/model")])
def test_cancel_during_a_slow_lookup_prevents_the_change(driver, api_client, hopper_crop, action, lookup_pattern):
    enrol_people(api_client, hopper_crop, "Ann")
    driver.log_in_as_admin("Gallery").open_person("Ann").click_button(f"{action}…")
    if action == "Rename":
        with driver.page.expect_response(lookup_pattern):  # The suggestions request the same URL.
            driver.dialog.locator("input").fill("Anna")
    else:
        driver.page.get_by_label("cannot be undone").check()
    pending_routes = driver.stall_request(lookup_pattern)
    driver.submit_dialog(action)
    driver.wait_for_stalled_request(pending_routes)
    driver.submit_dialog("Cancel")
    expect(driver["#status-message"]).to_have_text("Cancelled. Nothing was changed.")
    assert not [url for url in driver.requested_urls if "people?person=" in url]
    assert get_face_counts(api_client) == {"Ann": 1}


def test_cancel_after_the_write_request_reports_its_outcome(driver, api_client, hopper_crop):
    enrol_people(api_client, hopper_crop, "Ann")
    driver.log_in_as_admin("Gallery").open_person("Ann").click_button("Rename…")
    pending_routes = driver.stall_request("**/people?person=Ann")
    driver.submit_dialog("Rename", "Anna")
    driver.wait_for_stalled_request(pending_routes)
    driver.submit_dialog("Cancel")
    expect(driver["#status-message"]).to_contain_text("cannot be cancelled")
    pending_routes[0].continue_()
    expect(driver["#faces-title"]).to_have_text("Anna")


def test_merge_into_a_renamed_person_changes_nothing(driver, api_client, hopper_crop):
    enrol_people(api_client, hopper_crop, "Ann", "Bob")
    driver.log_in_as_admin("Gallery").open_person("Ann").click_button("Merge…")
    driver.submit_dialog("Continue…", "Bob")
    expect(driver.dialog).to_contain_text("Merge these two people?")
    api_client.patch("/v1/admin/people", params={"person": "Bob"}, json={"person": "Robert"}).raise_for_status()
    driver.confirm_dialog("Merge")
    expect(driver.dialog.get_by_role("alert")).to_contain_text("renamed or erased meanwhile, so nothing was changed")
    expect(driver["#people li bdi"]).to_have_text(["Ann", "Robert"])
    assert get_face_counts(api_client) == {"Ann": 1, "Robert": 1}
