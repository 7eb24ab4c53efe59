"""Tests that changes made from the page reach both workers of a service on PostgreSQL."""

import pytest
from playwright.sync_api import expect

from testbed.server import POSTGRESQL_URL, Server, create_temp_database, wait_until
from tests.helpers import post_image
from tests.support.page_driver import enrol_people, list_items
from tests.support.raw_http import LINUX_ONLY, connect_to_each_worker

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not POSTGRESQL_URL, reason="FACESPACE_TEST_POSTGRESQL is not set"),
    LINUX_ONLY,
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with create_temp_database() as url, Server(tmp_path_factory.mktemp("workers"), url, "--workers", "2") as server:
        yield server


def test_model_switch_and_erasure_hold_on_both_workers(driver, server, api_client, model, astronaut_crop, hopper_crop):
    def assert_workers_serve(model_id, expected_people):
        """Assert that each worker identifies `expected_people` at once, and wait until it serves `model_id`."""
        with connect_to_each_worker(server) as clients:
            assert len(clients) == 2
            for client in clients:
                (face,) = post_image(client, "identify", hopper_crop.image).json()["faces"]
                assert [candidate["person"] for candidate in face["candidates"]][:1] == expected_people[:1]
                assert sorted(item["person"] for item in list_items(client, "people")) == sorted(expected_people)
                wait_until(lambda client=client: client.get("/v1/model").json()["id"] == model_id)

    enrol_people(api_client, hopper_crop, "Grace")
    enrol_people(api_client, astronaut_crop, "Eileen")
    assert_workers_serve(model.id, ["Grace", "Eileen"])

    driver.log_in_as_admin("Model").click_button("Update")
    expect(driver["#versions li"]).to_have_count(2)
    (updated_id,) = {version["id"] for version in list_items(api_client, "models")} - {model.id}
    for button_label, model_id in ((f"Roll back: {model.id}", model.id), (f"Activate: {updated_id}", updated_id)):
        driver.click_button(button_label)
        expect(driver["#model-title"]).to_have_text(f"Active model {model_id}")
        assert_workers_serve(model_id, ["Grace", "Eileen"])

    driver.open_view("Gallery")
    driver.open_person("Grace").click_button("Erase…")
    driver.confirm_dialog("Erase")
    driver.confirm_dialog("Erase", "Purge them")
    expect(driver["#status-message"]).to_contain_text(f"is now active in place of {updated_id}")
    (rebuilt_id,) = [version["id"] for version in list_items(api_client, "models") if version["active"]]
    assert_workers_serve(rebuilt_id, ["Eileen"])
    with connect_to_each_worker(server) as clients:
        for client in clients:
            assert client.post("/v1/decode", json={"model": updated_id, "coefficients": [0]}).status_code == 404
