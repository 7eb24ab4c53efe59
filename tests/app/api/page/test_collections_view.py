"""Tests of the Collections view, of a collection's key and of the metadata dialog in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.support.page_driver import enrol_people, get_face_counts, make_file_payload

pytestmark = pytest.mark.slow


def test_collection_is_created_used_through_its_key_and_erased(open_page, api_client, hopper_crop):
    enrol_people(api_client, hopper_crop, "Default Person")
    driver = open_page().log_in_as_admin("Collections")
    driver["#collection-form input"].fill("acme")
    driver.click_button("Create")
    expect(driver["#keys-title"]).to_have_text("Keys of acme")
    driver["#new-key-form select"].select_option("admin")
    driver.click_button("Create a key")
    key = driver["#new-key code"].inner_text()
    driver.open_view("Gallery")
    driver["#enrol-form [name=person]"].fill("Grace")
    driver["#enrol-form [name=images]"].set_input_files(make_file_payload(hopper_crop.image, "a.png"))
    driver.click_button("Enrol")
    expect(driver["#people li bdi"]).to_have_text(["Grace"])

    tenant = open_page()
    tenant["#key-button"].click()
    tenant.enter_key(key)
    expect(tenant["nav a:visible"]).to_have_text(["Photo", "Gallery", "API ↗"])
    tenant.open_view("Gallery")
    tenant.open_person("Grace").click_button("Metadata…")
    tenant.dialog.locator("textarea").fill("{")
    tenant.submit_dialog("Save")
    expect(tenant.dialog).to_contain_text("not JSON")
    tenant.dialog.locator("textarea").fill('{"id": 9007199254740993}')
    tenant.submit_dialog("Save")
    expect(tenant["#status-message"]).to_contain_text("Saved")
    (person,) = api_client.get("/v1/admin/people?collection=acme").json()["items"]
    assert person["metadata"] == {"id": 9007199254740993}
    tenant.click_button("Metadata…")
    expect(tenant.dialog.locator("textarea")).to_have_value('{\n  "id": 9007199254740993\n}')
    tenant.submit_dialog("Cancel")
    tenant.click_button("Erase…")
    tenant.confirm_dialog("Erase")
    expect(tenant["#people .empty"]).to_have_text("No one is enrolled yet.")

    driver.open_view("Collections")
    driver["#keys li button"].click()
    driver.confirm_dialog("Revoke")
    expect(driver["#keys li"]).to_have_count(0)
    driver.click_button("Erase: acme")
    driver.confirm_dialog("Erase")
    expect(driver["#collections li code"]).to_have_text(["default"])
    expect(driver["#keys-title"]).to_have_text("Keys of default")
    assert get_face_counts(api_client) == {"Default Person": 1}
