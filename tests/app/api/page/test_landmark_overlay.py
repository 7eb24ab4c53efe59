"""The dense landmarks in the Photo view, in Chromium."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.slow


def test_dense_landmarks_are_drawn_until_the_options_are_reset(driver, astronaut_crop):
    driver.select_file(astronaut_crop.image)
    expect(driver["#overlay circle"]).to_have_count(6)
    driver["#options summary"].click()
    driver["#dense-landmarks"].check()
    expect(driver["#overlay circle.dense"]).to_have_count(98)
    with driver.page.expect_request("**/v1/annotate?*dense_landmarks=true*"), driver.page.expect_download():
        driver["#save-annotated"].click()
    driver["#reset-options"].click()
    expect(driver["#overlay circle"]).to_have_count(6)
