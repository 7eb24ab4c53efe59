"""Tests of the Gallery and Model views in Chromium."""

import pytest
from PIL import Image
from playwright.sync_api import expect

from testbed.server import wait_for_job, wait_until
from tests.helpers import decode_image_response
from tests.support.page_driver import (
    build_image_zip,
    enrol_people,
    get_face_counts,
    list_items,
    make_file_payload,
    update_model,
)

pytestmark = pytest.mark.slow

SPECIAL_NAMES = ["<b>x</b>", "b?", 'O\'Neil "Jr"', "100% %2F", "a+b&c=d?#", "김민수"]


def test_names_with_special_characters_are_listed_renamed_and_erased(driver, api_client, hopper_crop):
    enrol_people(api_client, hopper_crop, "b", *SPECIAL_NAMES)
    driver.log_in_as_admin("Gallery")
    expect(driver["#people li bdi"]).to_have_text(sorted(["b", *SPECIAL_NAMES], key=str.lower))
    for name in SPECIAL_NAMES:
        driver.open_person(name)
        expect(driver["#faces li"]).to_have_text([name])
        driver.click_button("Rename…")
        driver.submit_dialog("Rename", f"{name}/")
        expect(driver["#faces-title"]).to_have_text(f"{name}/")
        driver.click_button("Erase…")
        driver.confirm_dialog("Erase")
        expect(driver["#faces-title"]).to_have_text("All faces")
    assert get_face_counts(api_client) == {"b": 1}


def test_enrolment_reports_the_outcome_of_each_file(driver, api_client, hopper_crop, group_faces):
    enrol_people(api_client, hopper_crop, "Grace")
    driver.log_in_as_admin("Gallery")
    driver["#enrol-form [name=person]"].fill("Grace")
    files = {
        "a.png": hopper_crop.rotate(0).image,
        "<i>wall.png": Image.new("L", (90, 60)),
        "two.png": group_faces[0].image,
    }
    driver["#enrol-form [name=images]"].set_input_files(
        [make_file_payload(content, name) for name, content in files.items()]
    )
    driver.click_button("Enrol")
    expect(driver["#status-message"]).to_contain_text("1 enrolled, 1 enrolled before, 1 refused. Enrol 1 more")
    expect(driver["#enrol-results li"]).to_contain_text(
        ["enrolled before", "<i>wall.pngNo face was found", "The largest of its 2 faces was enrolled"]
    )
    face_id = list_items(api_client, "faces")[1]["id"]
    stored_crop = decode_image_response(api_client.get(f"/v1/admin/faces/{face_id}/image"))
    driver.wait_for_image("#enrol-results li:last-child canvas", stored_crop)
    expect(driver["#faces li"]).to_have_count(2)
    driver.wait_for_image("#faces li:last-child canvas", stored_crop)

    driver["#faces li button"].last.click()
    driver.submit_dialog("Save", "")
    expect(driver["#faces li"]).to_have_text(["Grace"])
    driver.click_button("Unnamed faces")
    expect(driver["#faces li"]).to_have_text(["No name"])
    driver["#faces li button"].click()
    driver.submit_dialog("Erase this face…")
    driver.wait_for_image("dialog:last-of-type canvas", stored_crop)
    driver.confirm_dialog("Erase")
    expect(driver["#faces .empty"]).to_have_text("Every face has a name.")
    expect(driver["#enrol-results li"]).to_have_count(0)
    assert [face["person"] for face in list_items(api_client, "faces")] == ["Grace"]


def test_people_are_searched_by_substring_and_merged(driver, api_client, hopper_crop):
    enrol_people(api_client, hopper_crop, "Maria Rodríguez-Smith", "Maria R.", "Bob")
    driver.log_in_as_admin("Gallery")
    expect(driver["#people-total"]).to_have_text("3 enrolled")
    driver["#people-search input"].fill("nobody")
    expect(driver["#people .empty"]).to_have_text("No name has that in it.")
    driver["#people-search input"].fill("MARIA")
    expect(driver["#people-total"]).to_have_text("2 found")
    driver.open_person("Maria R.").click_button("Merge…")
    driver.submit_dialog("Continue…", "rodriguez")
    expect(driver.dialog).to_contain_text("No one else is enrolled as")
    driver.submit_dialog("Maria Rodríguez-Smith")
    driver.submit_dialog("Continue…")
    expect(driver.dialog.locator("canvas")).to_have_count(2)
    driver.confirm_dialog("Merge")
    expect(driver["#faces-total"]).to_have_text("2 faces")
    assert get_face_counts(api_client) == {"Bob": 1, "Maria Rodríguez-Smith": 2}


@pytest.mark.parametrize(("choice", "expected_flags"), [("Keep them", [True]), ("Purge them", [])])
def test_erasing_training_data_prompts_to_keep_or_purge_models(driver, api_client, hopper_crop, choice, expected_flags):
    enrol_people(api_client, hopper_crop, "Grace")
    updated_model_id = update_model(api_client)
    driver.log_in_as_admin("Gallery").open_person("Grace").click_button("Erase…")
    driver.confirm_dialog("Erase")
    expect(driver["dialog[open] code"]).to_have_text(updated_model_id)
    driver.submit_dialog("Erase")  # No option is selected, so the form is not submitted.
    driver.submit_dialog("Cancel")
    expect(driver["dialog[open]"]).to_have_count(1)
    assert get_face_counts(api_client) == {"Grace": 1}
    driver.submit_dialog("Erase")
    driver.confirm_dialog("Erase", choice)
    expect(driver["#people .empty"]).to_be_visible()
    expect(driver["#status-message"]).to_contain_text(
        "marked 1 model" if expected_flags else f"is now active in place of {updated_model_id}"
    )
    versions = list_items(api_client, "models")
    assert [
        version["learnt_erased_faces"] for version in versions if version["id"] == updated_model_id
    ] == expected_flags


def test_purge_with_too_few_faces_to_retrain_shows_no_error(driver, api_client, model, astronaut_crop, hopper_crop):
    enrol_people(api_client, hopper_crop, "Grace")
    enrol_people(api_client, astronaut_crop, "Eileen")
    wait_for_job(api_client, api_client.post("/v1/admin/models/retrain", json={"source": "gallery"}).json()["job"])
    driver.log_in_as_admin("Gallery").open_person("Grace").click_button("Erase…")
    driver.confirm_dialog("Erase")
    driver.confirm_dialog("Erase", "Purge them")
    expect(driver["#status-message"]).to_contain_text(
        f"Erased 1 face, and deleted 1 model. Model {model.id} is now active"
    )
    expect(driver["#error-message"]).to_be_empty()


def test_zip_import_reports_results_and_gallery_is_paginated(driver, hopper_crop):
    names = [f"person {index}" for index in range(25)]
    files = {f"{name}/1.png": hopper_crop.rotate(index).image for index, name in enumerate(names)}
    driver.log_in_as_admin("Gallery")
    driver["[name=zip]"].set_input_files(
        make_file_payload(build_image_zip(files | {"x/wall.png": Image.new("L", (90, 60))}), "all.zip")
    )
    driver["#import-form summary"].click()
    driver["[name=person_depth]"].select_option("1")  # This is required, because every directory has the same face.
    driver.click_button("Import")
    expect(driver["#status-message"]).to_contain_text("25 enrolled, 1 refused")
    expect(driver["#outcome-select option"]).to_have_text(["1 refused", "25 enrolled"])

    for button_label, expected_names in (
        ("Next", names[12:24]),
        ("Previous", names[:12]),
        ("Next", names[12:24]),
        ("Next", names[24:]),
    ):
        driver.click_button(button_label, "#people")
        expect(driver["#people li bdi"]).to_have_text(expected_names)
    expect(driver["#faces li"]).to_have_count(24)
    driver.open_person(names[24]).click_button("Erase…")
    driver.confirm_dialog("Erase")
    expect(driver["#people li bdi"]).to_have_text(names[12:24])
    expect(driver["#people-total"]).to_have_text("24 enrolled")
    expect(driver["#outcome-select option"]).to_have_text(["1 refused", "24 enrolled"])

    driver["[name=zip]"].set_input_files(
        make_file_payload(build_image_zip({"other/1.png": files["person 0/1.png"]}), "more.zip")
    )
    driver.click_button("Import")
    expect(driver["#import-results li"]).to_contain_text(["other/1.pngThis face is enrolled under another name"])
    driver.page.reload()
    driver.log_in_as_admin("Gallery")["#import-select"].select_option(index=1)
    expect(driver["#import-results li"]).to_contain_text(["x/wall.pngNo face was found"])


def test_ambiguous_zip_error_names_the_required_option(driver, api_client, hopper_crop):
    files = {"Ann/1.png": hopper_crop.image, "Team/S_ren/Beach/1.png": hopper_crop.rotate(5).image}
    files["Team/Bob/1.png"] = hopper_crop.rotate(10).image
    content = build_image_zip(files).replace(b"S_ren", "Søren".encode("cp850"))
    driver.log_in_as_admin("Gallery")["[name=zip]"].set_input_files(make_file_payload(content, "team.zip"))
    driver["#import-form summary"].click()
    for label, value in (("Which folder is the person", "2"), ("Language of the names", "cp850")):
        driver.click_button("Import")
        expect(driver["#error-message"]).to_contain_text(f"set “{label}”")
        driver.page.get_by_label(label).select_option(value)
    driver.click_button("Import")
    expect(driver["#status-message"]).to_contain_text("3 enrolled")
    assert get_face_counts(api_client) == {"Bob": 1, "Søren": 1}


def test_model_is_updated_retrained_displayed_and_rolled_back(open_page, api_client, model, hopper_crop):
    driver = open_page("/faces").log_in_as_admin("Model")
    driver.wait_for_image("#mean-face", Image.fromarray(model.eigenfaces.mean.round().astype("uint8")))
    explained_variance = model.eigenfaces.compute_explained_variance(model.eigenfaces.component_count)
    expect(driver["#spectrum"]).to_contain_text(f"{explained_variance:.1%}")
    driver.click_button("Next", "#eigenfaces")
    expect(driver["#eigenfaces figcaption"].first).to_have_text("17")
    eigenface_17 = decode_image_response(api_client.get(f"/v1/admin/models/{model.id}/eigenfaces/16"))
    driver.wait_for_image("#eigenfaces li:first-child canvas", eigenface_17)

    driver["[name=source]"].select_option("gallery")
    driver.click_button("Retrain")
    expect(driver["#error-message"]).to_contain_text("two different faces; enrol more.")
    enrol_people(api_client, hopper_crop, "a", "b", "c", "d")
    driver.click_button("Update")
    expect(driver["#versions li"]).to_have_count(2)
    driver["[name=components]"].fill("2")
    driver.click_button("Retrain")
    expect(driver.page.get_by_role("progressbar", name="Retraining")).to_be_visible()
    expect(driver["#eigenfaces li"]).to_have_count(2)
    retrained_model_id = api_client.get("/v1/model").json()["id"]
    expect(driver["#model-title"]).to_have_text(f"Active model {retrained_model_id}")

    expect(driver.page.get_by_role("button", name="Delete")).to_have_count(
        1
    )  # The active model and its base have no Delete button.
    driver.click_button(f"Roll back: {model.id}")
    expect(driver["#model-title"]).to_have_text(f"Active model {model.id}")
    assert api_client.get("/v1/model").json()["id"] == model.id
    driver.click_button(f"Show: {retrained_model_id}")
    expect(driver["#model-title"]).to_have_text(f"Inactive model {retrained_model_id}")
    driver.click_button(f"Delete: {retrained_model_id}")
    driver.confirm_dialog("Delete")
    expect(driver["#versions li"]).to_have_count(2)


def test_jobs_from_other_clients_are_listed_and_cancellable(driver, api_client):
    job_ids = [api_client.post("/v1/admin/models/retrain").json()["job"] for _ in range(8)]
    driver.log_in_as_admin("Model")["#jobs .job"].filter(has_text="Waiting").last.get_by_role(
        "button", name="Cancel"
    ).click()
    wait_until(lambda: "cancelled" in [job["state"] for job in list_items(api_client, "jobs") if job["id"] in job_ids])
    for job_id in job_ids:
        api_client.delete(f"/v1/admin/jobs/{job_id}")
    expect(driver["#jobs"]).to_be_empty()


def test_views_fit_a_320_px_viewport_and_controls_have_accessible_names(open_page, api_client, astronaut_crop):
    enrol_people(api_client, astronaut_crop, "W" * 256)
    update_model(api_client)
    driver = open_page(viewport={"width": 320, "height": 640}).log_in_as_admin("Photo")
    driver.select_file(astronaut_crop.image, f"{'long' * 50}.png")
    for view, selector in (("Photo", "#labels span"), ("Gallery", "#faces li"), ("Model", "#versions li:nth-child(2)")):
        driver.open_view(view)
        expect(driver[selector]).to_be_visible()
        assert driver.page.evaluate("document.documentElement.scrollWidth") == 320
        for role in ("button", "link", "textbox", "searchbox", "spinbutton", "slider", "combobox"):
            expect(driver.page.get_by_role(role, name="", exact=True)).to_have_count(0)
