"""Regenerates docs/page.webp, a screenshot of the web page with its sample image.

python -m benchmarks.screenshot
"""

import io
import tempfile
from pathlib import Path

from PIL import Image

from testbed.browser import launch_chromium
from testbed.server import Server

OUTPUT_PATH = Path(__file__).parents[1] / "docs" / "page.webp"


def main():
    with tempfile.TemporaryDirectory() as temp_directory:
        server = Server(Path(temp_directory))
        # Use the first-run configuration, in which a local client does not need a key.
        del server.environment["FACESPACE_API_KEY"]
        with server, launch_chromium() as browser:
            page = browser.new_page(viewport={"width": 1120, "height": 900}, device_scale_factor=1.5)
            page.goto(str(server.client.base_url))
            page.click("#sample")
            for canvas_id in ("aligned-crop", "reconstruction"):
                page.locator(f"#{canvas_id}[width]").wait_for()  # `width` is set when the canvas is drawn.
            clip_region = {"x": 0, "y": 0, "width": 1120, "height": page.locator("#api-example").bounding_box()["y"]}
            Image.open(io.BytesIO(page.screenshot(clip=clip_region))).save(OUTPUT_PATH, quality=90)
    print(f"{OUTPUT_PATH}: {OUTPUT_PATH.stat().st_size // 1000} kB")


if __name__ == "__main__":
    main()
