"""Drives Debian's Firefox through WebDriver BiDi, without network access. Playwright supports only its own build."""

import contextlib
import itertools
import json
import re
import shutil
import subprocess

import websocket

from testbed.server import wait_until

FIREFOX = shutil.which("firefox-esr")
_OFFLINE_PREFERENCES = {"network.dns.disabled": True, "network.proxy.type": 0}
_TIMEOUT_S = 180
_WEBDRIVER_ENTER_KEY = "\ue007"


class FirefoxDriver:
    """A BiDi session with one tab. `errors` collects the browser's log entries of level "error"."""

    def __init__(self, socket):
        self._socket = socket
        self._command_ids = itertools.count()
        self.errors = []
        self._send_command("session.new", capabilities={})
        self._send_command("session.subscribe", events=["log.entryAdded"])
        self._context = self._send_command("browsingContext.create", type="tab")["context"]

    def open_url(self, url):
        self._send_command("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def wait_for_expression(self, expression):
        """Wait until the JavaScript `expression` evaluates to a truthy value or an element, and return the result."""
        target = {"context": self._context}

        def evaluate_expression():
            response = self._send_command("script.evaluate", expression=expression, target=target, awaitPromise=False)
            return response["type"] == "success" and response["result"].get("value") and response["result"]

        return wait_until(evaluate_expression, _TIMEOUT_S)

    def find_element(self, selector, text=""):
        """Wait for a visible element that matches `selector` and contains `text`, and scroll it into view."""
        predicate = f"(element) => element.checkVisibility() && element.textContent.includes({json.dumps(text)})"
        query = f"[...document.querySelectorAll({json.dumps(selector)})].find({predicate})"
        scroll_function = "(element) => (element.scrollIntoView({block: 'center'}), element)"
        return self.wait_for_expression(f"({scroll_function})({query})")

    def click_element(self, selector, text=""):
        origin = {"type": "element", "element": {"sharedId": self.find_element(selector, text)["sharedId"]}}
        click_actions = [{"type": action_type, "button": 0} for action_type in ("pointerDown", "pointerUp")]
        self._perform_actions("pointer", [{"type": "pointerMove", "x": 0, "y": 0, "origin": origin}, *click_actions])

    def type_text(self, text):
        keys = text.replace("\n", _WEBDRIVER_ENTER_KEY)
        actions = [{"type": action_type, "value": key} for key in keys for action_type in ("keyDown", "keyUp")]
        self._perform_actions("key", actions)

    def _perform_actions(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        self._send_command("input.performActions", context=self._context, actions=[source])

    def _send_command(self, method, **params):
        command_id = next(self._command_ids)
        self._socket.send(json.dumps({"id": command_id, "method": method, "params": params}))
        while (message := json.loads(self._socket.recv())).get("id") != command_id:
            if message["params"]["level"] == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]


@contextlib.contextmanager
def launch_firefox(profile_directory):
    """Yield a FirefoxDriver for a headless Firefox that stores its profile and log in `profile_directory`."""
    preferences = "".join(f"user_pref({json.dumps(item)[1:-1]});\n" for item in _OFFLINE_PREFERENCES.items())
    (profile_directory / "user.js").write_text(preferences)
    command = [FIREFOX, "--headless", "--profile", profile_directory, "--remote-debugging-port", "0"]
    log_path = profile_directory / "log"
    with log_path.open("w") as log_file, subprocess.Popen(command, stdout=log_file, stderr=log_file) as process:
        try:
            address = wait_until(lambda: re.search(r"(ws://\S+)\n", log_path.read_text()), _TIMEOUT_S)[1]
            socket = websocket.create_connection(f"{address}/session", _TIMEOUT_S, suppress_origin=True)
            with contextlib.closing(socket):
                yield FirefoxDriver(socket)
        finally:
            process.terminate()
