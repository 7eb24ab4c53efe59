"""Launches the Chromium on PATH without network access, for the page tests and the screenshot script."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
_OFFLINE_FLAGS = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


@contextlib.contextmanager
def launch_chromium(*flags):
    """Yield a Playwright browser that is started with the additional command-line `flags`."""
    with sync_playwright() as playwright:
        arguments = [*_OFFLINE_FLAGS, "--disable-gpu", *flags]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=arguments)
        with contextlib.closing(browser):
            yield browser
