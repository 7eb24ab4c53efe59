"""A smoke test of the three views in Firefox."""

import pytest

from testbed.server import ADMIN_KEY
from tests.support.firefox import FIREFOX, launch_firefox
from tests.support.page_driver import get_face_counts

pytestmark = pytest.mark.slow


@pytest.mark.skipif(not FIREFOX, reason="`firefox-esr` is not on PATH")
def test_sample_image_is_detected_enrolled_renamed_and_erased(api_client, tmp_path):
    with launch_firefox(tmp_path) as driver:
        driver.open_url(str(api_client.base_url))
        driver.click_element("#sample")
        driver.find_element("#overlay .selected")
        driver.wait_for_expression(
            "document.getElementById('reconstruction').getContext('2d').getImageData(32, 32, 1, 1).data[0] > 50"
        )
        driver.click_element("#key-button")
        driver.type_text(f"{ADMIN_KEY}\n")
        driver.click_element("#enrol-face")
        driver.type_text("Eileen\n")
        driver.find_element("#face-title", "Eileen")

        driver.click_element("nav a", "Gallery")
        driver.click_element("#people-search input")
        driver.type_text("EIL")
        driver.find_element("#people-total", "1 found")
        driver.click_element("#people li button")
        driver.click_element("#rename-person")
        driver.type_text("Eileen Collins\n")
        driver.find_element("#faces li", "Eileen Collins")
        assert get_face_counts(api_client) == {"Eileen Collins": 1}
        driver.click_element("#erase-person")
        driver.click_element("dialog .required-option")
        driver.click_element("dialog .danger")
        driver.find_element("#status-message", "Erased 1 face.")
        assert get_face_counts(api_client) == {}

        driver.click_element("nav a", "Model")
        driver.find_element("#eigenfaces li", "16")
        driver.wait_for_expression("!document.getElementById('error-message').textContent")
        assert driver.errors == []
