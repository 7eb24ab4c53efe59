"""Tests of commands against a remote service: URLs, keys, retries and interruption."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from starlette.responses import HTMLResponse, RedirectResponse

from facespace.app.settings import Settings
from tests.support.command_line import PATH_PREFIX, listen_on_free_port, make_problem_response, run_command, write_file

OVERLOADED_RESPONSE = make_problem_response(503, "overloaded", **{"Retry-After": "0"})


@pytest.fixture
def image_path(grace_face):
    return write_file("a.png", grace_face)


def start_cli_process(*arguments):
    variables = {"FACESPACE_DATA_DIR": "data", "FACESPACE_URL": ""}
    # Restore the SIGINT handler, because a test run in the background inherits SIG_IGN.
    script = (
        "import signal; from facespace.app.cli import main;"
        "signal.signal(signal.SIGINT, signal.default_int_handler); main()"
    )
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def test_url_accepts_trailing_slash_and_missing_scheme(run_local, proxy, image_path):
    assert run_local("locate", image_path, "--url", proxy.url.removeprefix("http://") + "/").record["faces"]
    assert [path for _, path, _ in proxy.requests] == [f"{PATH_PREFIX}/v1/locate"]


@pytest.mark.parametrize("url_template", ["ftp://{}", "http://me:secret@{}", "{}?key=secret", "http://", "{}x"])
def test_invalid_url_is_rejected_without_leaking_secrets(run_local, proxy, image_path, url_template):
    result = run_local("locate", image_path, "--url", url_template.format(proxy.url.split("/")[2]))
    result.assert_aborted("--url")
    assert ("secret" in result.stderr, proxy.requests) == (False, [])


def test_empty_url_is_rejected(run_local, image_path):
    assert run_local("locate", image_path, "--url", "").exit_code == 2


@pytest.mark.slow
def test_data_dir_option_overrides_url_variable_and_erasure_names_it(run_remote, proxy, image_path):
    assert run_remote("gallery", "add", image_path, "--person", "Ann", "--data-dir", "other").exit_code == 0
    result = run_remote("gallery", "erase-person", "Ann", "--yes", "--data-dir", "other")
    assert result.exit_code == 0
    assert str(Path("other/facespace.db")) in result.stderr
    assert proxy.requests == []


def test_response_from_other_server_is_detected(run_remote, proxy, image_path):
    run_remote("locate", image_path, "--url", f"{proxy.url}/docs").assert_aborted("check --url")
    proxy.scripted_responses += [HTMLResponse("<p>Sign in"), RedirectResponse(f"{proxy.url}/elsewhere")]
    run_remote("locate", image_path).assert_aborted("not from facespace (200 OK)")
    run_remote("locate", image_path).assert_aborted("/elsewhere")
    assert len(proxy.requests) == 3


def test_connection_failure_aborts_without_retry(run_local, image_path):
    with listen_on_free_port() as (_, url):
        pass
    result = run_local("locate", image_path, image_path, "--url", url)
    result.assert_aborted(f"no response from {url}")
    assert "waiting" not in result.stderr


def test_overloaded_response_is_retried(run_remote, proxy, image_path):
    proxy.scripted_responses += [OVERLOADED_RESPONSE, OVERLOADED_RESPONSE]
    result = run_remote("locate", image_path)
    assert result.record["faces"]
    assert (len(proxy.requests), result.stderr) == (3, "waiting: scripted error overloaded\n")


def test_retry_after_beyond_timeout_aborts_batch(run_remote, proxy, image_path):
    proxy.scripted_responses += [None, make_problem_response(503, "overloaded", **{"Retry-After": "3600"})]
    result = run_remote("locate", image_path, image_path, "--jobs", 1, "-o", "out.jsonl")
    result.assert_aborted("overloaded")
    assert len(Path("out.jsonl").read_text().splitlines()) == 1


def test_proxy_size_limit_fails_single_file(run_remote, proxy, image_path):
    proxy.scripted_responses.append(HTMLResponse("too big", 413))
    first, second = run_remote("locate", image_path, image_path, "--jobs", 1).records
    assert (first["error"]["code"], len(second["faces"])) == ("http_413", 1)


def test_least_privileged_key_is_sent(run_remote, proxy, service_data_dir, image_path):
    api_key, admin_key = ((service_data_dir / f"{role}.key").read_bytes().strip() for role in ("api", "admin"))
    assert "candidates" not in run_remote("identify", image_path).record["faces"][0]
    assert run_remote("identify", image_path, "--candidates").record["faces"][0]["candidates"] == []
    run_remote("identify", image_path, FACESPACE_API_KEY="typo", FACESPACE_ADMIN_KEY="x").assert_aborted(
        "missing or wrong"
    )
    assert (
        run_remote(
            "identify", image_path, "--key-file", write_file("key", b"\xef\xbb\xbf" + admin_key + b"\r\n")
        ).exit_code
        == 0
    )
    assert [key for _, _, key in proxy.requests] == [
        b"Bearer " + key for key in (api_key, admin_key, b"typo", admin_key)
    ]


def test_malformed_key_is_not_printed(run_remote, image_path):
    result = run_remote("identify", image_path, FACESPACE_API_KEY="secret\nmore")
    result.assert_aborted("one line")
    assert "secret" not in result.stderr


@pytest.mark.parametrize("host", ["faces.invalid", "localhost.invalid", "127.0.0.1.invalid"])
def test_stored_key_is_not_sent_to_non_loopback_host(proxy, service_data_dir, image_path, host):
    """The test proxy is configured as `http_proxy`, so it receives the requests that are addressed to `host`."""
    proxy.scripted_responses += [make_problem_response(401, "unauthorized")] * 2
    arguments = ["identify", image_path, "--candidates", "--url", f"http://{host}"]
    for explicit_key in (None, "explicit"):
        result = run_command(
            service_data_dir,
            *arguments,
            http_proxy=proxy.url.removesuffix(PATH_PREFIX),
            FACESPACE_ADMIN_KEY=explicit_key,
        )
        result.assert_aborted("missing or wrong")
    assert [key for _, _, key in proxy.requests] == [None, b"Bearer explicit"]


def test_loopback_url_bypasses_http_proxy(run_remote, proxy, image_path):
    assert run_remote("identify", image_path, http_proxy=proxy.url.removesuffix(PATH_PREFIX)).exit_code == 0
    assert proxy.requests[0][1] == f"{PATH_PREFIX}/v1/identify"  # A proxied request would have an absolute URL.


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_DATA_HOME applies only on Linux")
def test_key_is_read_from_default_data_directory(proxy, image_path, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    write_file(Settings().data_dir / "api.key", b"default-key")
    run_command("", "locate", image_path, "--url", proxy.url)
    assert proxy.requests[0][2] == b"Bearer default-key"


@pytest.mark.slow
def test_broken_pipe_exits_silently(proxy, image_path):
    with start_cli_process("encode", *[image_path] * 2000, "--url", proxy.url) as process:
        assert process.stdout.readline()
        process.stdout.close()
        assert (process.wait(120), process.stderr.read()) == (1, b"")
    assert len(proxy.requests) < 1500


@pytest.mark.slow
def test_sigint_interrupts_request_to_unresponsive_service(image_path):
    with (
        listen_on_free_port() as (listener, url),
        start_cli_process("locate", image_path, "--url", url) as process,
        listener.accept()[0],
    ):
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), process.stderr.read().strip()) == (130, b"Interrupted.")


@pytest.mark.slow
def test_sigint_leaves_complete_records_in_local_run(image_path):
    with start_cli_process("locate", *[image_path] * 5000) as process:
        first_line = process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert set(process.stdout) <= {first_line}
        assert (process.wait(120), process.stderr.read().strip()) == (130, b"Interrupted.")
