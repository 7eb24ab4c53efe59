"""Tests of the zip import form and the import history in Chromium."""

import pytest
from PIL import Image
from playwright.sync_api import expect

from testbed.server import wait_for_job
from tests.support.page_driver import build_image_zip, get_face_counts, list_items, make_file_payload

pytestmark = pytest.mark.slow


def select_zip(driver, files):
    driver["[name=zip]"].set_input_files(make_file_payload(build_image_zip(files), "photos.zip"))


def start_import(client, files):
    return client.post("/v1/admin/faces/import", content=build_image_zip(files)).raise_for_status().json()["job"]


def test_zip_options_are_indicated_when_collapsed_and_reset_after_an_import(
    driver, api_client, hopper_crop, astronaut_crop
):
    driver.log_in_as_admin("Gallery")
    summary = driver["#import-form summary"]
    summary.click()
    driver["[name=person_depth]"].select_option("2")
    summary.click()
    expect(summary).to_have_text("Zip options 1 changed", use_inner_text=True)
    select_zip(driver, {"Team/Ann/1.png": hopper_crop.image})
    driver.click_button("Import")
    expect(summary).to_have_text("Zip options", use_inner_text=True)
    select_zip(driver, {"Bob/1.png": astronaut_crop.image})
    driver.click_button("Import")
    expect(driver["#faces li"]).to_have_count(2)
    assert get_face_counts(api_client) == {"Ann": 1, "Bob": 1}


def test_repeated_import_names_unnamed_faces(driver, api_client, hopper_crop):
    driver.log_in_as_admin("Gallery")
    for person_from, expected_name, new_person_count in (("none", "No name", 0), ("folder", "Ann", 1)):
        driver["[name=person_from]"].select_option(person_from)
        select_zip(driver, {"Ann/1.png": hopper_crop.image})
        driver.click_button("Import")
        expect(driver["#status-message"]).to_contain_text(f"1 enrolled. New people: {new_person_count}.")
        expect(driver["#faces li"]).to_have_text([expected_name])
    assert get_face_counts(api_client) == {"Ann": 1}


def test_all_faces_are_imported_grouped_named_and_erased_by_image(driver, api_client, group_faces):
    image = group_faces[0].image
    driver.log_in_as_admin("Gallery")
    driver["[name=person_from]"].select_option("all_faces")
    select_zip(driver, {f"<b>{angle}.png": image.rotate(angle) for angle in (0, 2, 4)})
    driver.click_button("Import")
    expect(driver["#faces li"]).to_have_count(6)
    driver.click_button("Group the unnamed faces")
    expect(driver["#groups li"]).to_have_text(["3 faces", "3 faces"])
    driver["#groups li:first-child button"].click()
    expect(driver["#faces li"]).to_have_count(3)
    driver["#faces li:last-child button"].click()
    driver.click_button("Remove from its group")
    expect(driver["#faces li"]).to_have_count(2)
    driver.click_button("Name this group…")
    driver.submit_dialog("Save", "Ann")
    expect(driver["#faces li"]).to_have_text(["Ann", "Ann"])
    expect(driver["#groups li"]).to_have_count(1)
    driver["#faces li:first-child button"].click()
    driver.click_button("Show this photo\u2019s faces")
    expect(driver["#faces-title"]).to_have_text("<b>0.png")
    driver.click_button("Erase this photo…")
    driver.confirm_dialog("Erase")
    expect(driver["#faces li"]).to_have_count(4)
    assert get_face_counts(api_client) == {"Ann": 1}


def test_zip_is_imported_once_when_submitted_repeatedly(driver, api_client, hopper_crop):
    job_count = len(list_items(api_client, "jobs"))
    select_zip(driver.log_in_as_admin("Gallery"), {"Ann/1.png": hopper_crop.image})
    pending_routes = driver.stall_request("**/v1/admin/jobs/*")
    driver["#import-form button"].dblclick(delay=150)
    driver.wait_for_stalled_request(pending_routes)
    driver["#import-form button"].press("Enter")
    pending_routes[0].continue_()
    expect(driver["#status-message"]).to_contain_text("Its files: 1 enrolled.")
    assert sum("/faces/import" in url for url in driver.requested_urls) == 1
    assert len(list_items(api_client, "jobs")) == job_count + 1


def test_history_shows_the_state_and_reason_of_incomplete_imports(driver, api_client, hopper_crop):
    blank_image = Image.new("L", (600, 600))
    wait_for_job(api_client, start_import(api_client, {"Ann/1.png": hopper_crop.image}))
    ambiguous_paths = ("Ann/1.png", "Team/Cy/Beach/1.png", "Team/Bob/1.png")
    wait_for_job(api_client, start_import(api_client, dict.fromkeys(ambiguous_paths, blank_image)))
    long_job_id = start_import(api_client, {f"Di/{index}.png": blank_image for index in range(200)})
    api_client.delete(f"/v1/admin/jobs/{long_job_id}").raise_for_status()

    driver.log_in_as_admin("Gallery")
    for index, (state, reason) in enumerate(
        [("cancelled", "Importing was cancelled."), ("failed", "set “Which folder is the person”")]
    ):
        driver["#import-select"].select_option(index=index)
        expect(driver["#import-select option:checked"]).to_contain_text(state)
        expect(driver["#import-failure"]).to_be_visible()
        expect(driver["#import-failure"]).to_contain_text(reason)
    driver["#import-select"].select_option(index=2)
    expect(driver["#import-select option:checked"]).to_contain_text("done")
    expect(driver["#import-failure"]).to_be_hidden()


def test_person_whose_only_image_was_refused_can_be_erased(driver, api_client, hopper_crop):
    job_id = start_import(api_client, {"Ann/1.png": hopper_crop.image, "Zed/1.png": Image.new("L", (90, 60))})
    wait_for_job(api_client, job_id)
    driver.log_in_as_admin("Gallery").click_button("Erase person: Zed")
    expect(driver.dialog).to_contain_text("0 faces")
    driver.confirm_dialog("Erase")
    expect(driver["#status-message"]).to_have_text("Erased the name.")
    expect(driver["#import-results li"]).to_contain_text(["Ann/1.png"])
    assert [result["file"] for result in list_items(api_client, f"jobs/{job_id}/results")] == ["Ann/1.png"]
