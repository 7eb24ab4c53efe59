"""A page object for the web page, and helpers that set up the service's state for page tests."""

import base64
import io
import json
import zipfile

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from testbed.server import ADMIN_KEY, wait_for_job, wait_until
from tests.helpers import encode_image, to_grey_array

WEBCAM_ANGLES = (-25, 35)  # Rotations of the fake webcam's frames, in degrees.

# Returns the two ends of the selected face's top edge and then its landmarks, as fractions of the displayed image size.
_READ_OVERLAY_SCRIPT = """() => {
  const imageRect = document.querySelector("#image-frame > :not([hidden])").getBoundingClientRect();
  const normalisePoint = (shape, point) => {
    const {x, y} = DOMPoint.fromPoint(point).matrixTransform(shape.getScreenCTM());
    return [(x - imageRect.left) / imageRect.width, (y - imageRect.top) / imageRect.height];
  };
  const group = document.querySelector("#overlay .selected");
  const topEdge = group.querySelector(".top-edge");
  const circles = [...group.querySelectorAll("circle:not(.dense)")].slice(0, 4);
  return [
    ...[0, topEdge.getTotalLength()].map((distance) => normalisePoint(topEdge, topEdge.getPointAtLength(distance))),
    ...circles.map((circle) => normalisePoint(circle, {x: circle.cx.baseVal.value, y: circle.cy.baseVal.value})),
  ];
}"""
_DISPATCH_FILE_EVENT_SCRIPT = """([eventType, bytes, fileName]) => {
  const data = new DataTransfer();
  data.items.add(new File([new Uint8Array(bytes)], fileName));
  const options = {bubbles: true, cancelable: true, dataTransfer: data, clipboardData: data};
  document.body.dispatchEvent(new (eventType === "drop" ? DragEvent : ClipboardEvent)(eventType, options));
}"""


class PageDriver:
    """Opens the page at `origin` + `prefix`. `errors` collects script errors, CSP violations and external requests."""

    def __init__(self, page, origin, prefix):
        self.page = page
        self.errors = []
        self.requested_urls = []
        self._base_url = f"{origin}{prefix}/"
        page.on("pageerror", lambda error: self.errors.append(error.message))
        page.on("console", self._record_console_message)
        page.on("request", self._record_request)
        if prefix:  # Strip the prefix from each request, as a reverse proxy would.
            page.route(
                f"{self._base_url}**", lambda route: route.continue_(url=route.request.url.replace(prefix, "", 1))
            )
        page.goto(self._base_url)

    def _record_console_message(self, message):
        if "Content Security Policy" in message.text:
            self.errors.append(message.text)

    def _record_request(self, request):
        self.requested_urls.append(request.url)
        if not request.url.startswith((self._base_url, "blob:")):
            self.errors.append(request.url)

    def __getitem__(self, selector):
        return self.page.locator(selector)

    @property
    def dialog(self):
        """The topmost open dialog."""
        return self["dialog[open]"].last

    def click_button(self, label, parent_selector="body"):
        self[parent_selector].get_by_role("button", name=label, exact=True).click()

    def submit_dialog(self, button_label, input_text=None):
        if input_text is not None:
            self.dialog.locator("input").fill(input_text)
        self.dialog.get_by_role("button", name=button_label, exact=True).click()

    def confirm_dialog(self, button_label, option_label="cannot be undone"):
        self.page.get_by_label(option_label).check()
        self.submit_dialog(button_label)

    def open_person(self, name):
        self["#people li"].get_by_text(name, exact=True).click()
        expect(self["#faces-title"]).to_have_text(name)
        return self

    def stall_request(self, url_pattern):
        """Leave the next request that matches `url_pattern` pending. Its route is appended to the returned list."""
        pending_routes = []
        self.page.route(url_pattern, lambda route: pending_routes.append(route), times=1)
        return pending_routes

    def wait_for_stalled_request(self, pending_routes):
        # Playwright calls route handlers only during one of its own calls, such as `title`.
        wait_until(lambda: self.page.title() and pending_routes)

    def download_image(self, button_label):
        """Click a button and return the downloaded file's name and its Pillow image."""
        with self.page.expect_download() as download:
            self.click_button(button_label)
        return download.value.suggested_filename, Image.open(io.BytesIO(download.value.path().read_bytes()))

    def enter_key(self, key=ADMIN_KEY):
        self.submit_dialog("Use this key", key)
        expect(self["#forget-key"]).to_be_visible()

    def log_in_as_admin(self, view):
        self["#key-button"].click()
        self.enter_key()
        self.open_view(view)
        return self

    def open_view(self, view):
        self.page.get_by_role("link", name=view).click()

    def select_file(self, content, file_name="photo.png"):
        self["#file-input"].set_input_files(make_file_payload(content, file_name))

    def dispatch_file_event(self, event_type, content, file_name):
        """Dispatch a "drop" or "paste" event with a file of `content`, which is bytes or a Pillow image."""
        self.page.evaluate(_DISPATCH_FILE_EVENT_SCRIPT, [event_type, list(_to_bytes(content)), file_name])

    def read_response_json(self):
        return json.loads(self["#json"].inner_text())

    def read_canvas_pixels(self, selector):
        data_url = self[selector].evaluate("(canvas) => canvas.toDataURL()")
        return to_grey_array(Image.open(io.BytesIO(base64.b64decode(data_url.partition(",")[2]))))

    def wait_for_image(self, selector, image, tolerance=0):
        """Wait until the canvas at `selector` shows `image`, with a mean grey-level error of at most `tolerance`."""
        expected = to_grey_array(image)

        def is_displayed():
            actual = self.read_canvas_pixels(selector)
            return actual.shape == expected.shape and abs(actual - expected).mean() <= tolerance

        wait_until(is_displayed)

    def assert_overlay(self, annotated_image):
        """Assert that the selected square and its landmarks, as rendered, match the face in `annotated_image`."""
        expect(self["#overlay .selected"]).to_be_visible()
        points = np.array(self.page.evaluate(_READ_OVERLAY_SCRIPT)) * annotated_image.image.size @ [1, 1j]
        top_left, top_right, *landmarks = points
        top_edge = top_right - top_left
        annotated_image.assert_pose(top_left + top_edge * (1 + 1j) / 2, abs(top_edge), -np.angle(top_edge, deg=True))
        assert abs(landmarks - annotated_image.landmarks).max() < 0.08 * annotated_image.scale


def _to_bytes(content):
    return content if isinstance(content, bytes) else encode_image(content)


def make_file_payload(content, file_name):
    """Return a Playwright file payload for `content`, which is bytes or a Pillow image."""
    return {"name": file_name, "mimeType": "", "buffer": _to_bytes(content)}


def encode_y4m(frames):
    """Encode `frames` as a greyscale Y4M video in which each frame lasts 0.5 s."""
    width, height = frames[0].size
    header = f"YUV4MPEG2 W{width} H{height} F10:1 Ip A1:1 C420jpeg\n".encode()
    yuv_frames = [frame.convert("L").tobytes() + b"\x80" * (width * height // 2) for frame in frames]
    return header + b"".join(5 * (b"FRAME\n" + yuv_frame) for yuv_frame in yuv_frames)


def build_image_zip(files):
    """Return a zip archive of `files`, which maps each path to bytes or a Pillow image."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, content in files.items():
            archive.writestr(path, _to_bytes(content))
    return buffer.getvalue()


def enrol_people(client, annotated_image, *people):
    """Enrol one face for each of `people`. Each copy is rotated 1 degree further, so that none is a duplicate."""
    for index, person in enumerate(people):
        content = encode_image(annotated_image.rotate(index).image)
        client.post("/v1/admin/faces", files={"image": content}, data={"person": person}).raise_for_status()


def list_items(client, collection):
    return client.get(f"/v1/admin/{collection}", params={"limit": 1000}).json()["items"]


def get_face_counts(client):
    return {item["person"]: item["faces"] for item in list_items(client, "people")}


def update_model(client):
    return client.post("/v1/admin/models/update").json()["model"]


def reset_service(client, default_model_id):
    """Wait for all jobs, activate `default_model_id`, and delete every other model version and every face."""
    for job in list_items(client, "jobs"):
        wait_for_job(client, job["id"])
    client.post(f"/v1/admin/models/{default_model_id}/activate").raise_for_status()
    for version in list_items(client, "models"):
        if not version["active"]:
            client.delete(f"/v1/admin/models/{version['id']}").raise_for_status()
    for face in list_items(client, "faces"):
        client.delete(f"/v1/admin/faces/{face['id']}").raise_for_status()
