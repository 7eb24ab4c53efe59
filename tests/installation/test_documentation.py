"""Tests that the documented examples run verbatim and produce the JSON that the README shows."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from testbed.server import FACESPACE_EXECUTABLE

README = Path(__file__).parents[2] / "README.md"
# Matches the example commands, except those that install or start the service.
_RUNNABLE_LINE_PATTERN = re.compile(r"curl |facespace (?!serve)|export |\w+=|\w+\(\)")
_SHELL_PRELUDE = """set -euo pipefail
curl() { command curl --silent --show-error --fail-with-body "$@"; }
"""
# Absolute tolerances by field, which allow for differences between CPUs and JPEG codecs. Coefficients and residuals
# may differ by a few per cent of the norm of a face. Other fields, in pixels or degrees, have a tolerance of 3.
_TOLERANCES = {"confidence": 0.02, "similarity": 0.05, "coefficients": 200, "residual": 200, "yaw": 5}


@pytest.fixture(scope="module")
def server(make_default_server):
    with make_default_server() as server:
        yield server


def extract_shell_examples(text):
    """Return `[line, expected_json]` for each runnable line in the `sh` blocks of the Markdown `text`.

    `expected_json` is the parsed `json` block that follows the line, or None.
    """
    examples = []
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language == "sh":
            examples += [
                [line, None] for line in block.replace("\\\n", " ").splitlines() if _RUNNABLE_LINE_PATTERN.match(line)
            ]
        elif language == "json":
            examples[-1][1] = json.loads(block)
    return examples


def assert_json_close(expected, actual, name=""):
    if isinstance(expected, dict):
        assert expected.keys() == actual.keys()
        for key in expected:
            assert_json_close(expected[key], actual[key], key)
    elif isinstance(expected, list):
        for pair in zip(expected, actual, strict=True):
            assert_json_close(*pair, name)
    elif name == "model":
        assert len(expected) == len(actual)
    else:
        assert expected == pytest.approx(actual, abs=_TOLERANCES.get(name, 3)), name


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("bash") and shutil.which("curl")), reason="this test requires bash and curl")
def test_readme_shell_examples_match_documented_output(server, astronaut, tmp_path):
    astronaut.save(tmp_path / "photo.jpg", quality=95)
    (tmp_path / "photos").mkdir()
    for angle in (0, 90):
        astronaut.rotate(angle).save(tmp_path / "photos" / f"{angle}.jpg", quality=95)
    examples = extract_shell_examples(README.read_text())
    assert any(expected for _, expected in examples)
    script = _SHELL_PRELUDE + "".join(f"{{ {line}\n}} > {index}.out\n" for index, (line, _) in enumerate(examples))
    port = server.client.base_url.port
    search_path = os.pathsep.join([str(Path(FACESPACE_EXECUTABLE).parent), os.environ["PATH"]])
    result = subprocess.run(
        ["bash", "-x", "-c", script.replace("localhost:8000", f"localhost:{port}")],
        cwd=tmp_path,
        env=server.environment | {"PATH": search_path},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    for index, (_, expected) in enumerate(examples):
        if expected:
            assert_json_close(expected, json.loads((tmp_path / f"{index}.out").read_text()))


@pytest.mark.slow
def test_python_examples_run(server, astronaut, hopper, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    astronaut.save("photo.jpg")
    Path("photos").mkdir()
    for name, image in zip("abcd", (astronaut, hopper, astronaut.rotate(100), hopper.reduce(2)), strict=True):
        image.save(f"photos/{name}.jpg")
    text = README.read_text() + (README.parent / "docs" / "python.md").read_text()
    for block in re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        exec(block.replace("localhost:8000", f"localhost:{server.client.base_url.port}"), {"KEY": None})
    stdout = capsys.readouterr().out
    assert float(stdout.split()[0]) == pytest.approx(224, abs=3)
    assert "['a.jpg', 'c.jpg']\n['b.jpg', 'd.jpg']\n" in stdout
    assert {"face.jpg", "rebuilt.png"} <= {path.name for path in tmp_path.iterdir()}


def test_manual_is_within_size_limit_and_links_resolve():
    pages = list((README.parent / "docs").glob("*.md"))
    assert len(pages) <= 10
    assert sum(len(page.read_text().split()) for page in pages) <= 17_600
    for page in (*pages, README, README.with_name("CHANGELOG.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), path
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings], (
                    page,
                    anchor,
                )
