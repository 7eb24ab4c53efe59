"""Tests that `--overwrite` replaces no original image."""

from pathlib import Path

import pytest
from PIL import Image

from tests.helpers import encode_image
from tests.support.command_line import write_file

INPUT_CONTENT = encode_image(Image.new("RGB", (40, 30), "red"))
ORIGINAL_CONTENT = encode_image(Image.new("RGB", (40, 30), "blue"), "JPEG")


@pytest.mark.parametrize(
    ("arguments", "original_path", "links"),
    [
        (["thumbnail", "p", "--to", "p/trip"], "p/trip/a.jpg", {}),
        (["thumbnail", "p", "--to", "p/.hidden/trip"], "p/.hidden/trip/a.jpg", {}),
        (["redact", "p/a.png", "--to", "p"], "p/a.jpg", {}),
        (["locate", "p/a.png", "--annotate", "p"], "p/a.annotated.jpg", {}),
        (["locate", "p/a.png", "-o", "p/b.JPG"], "p/b.JPG", {}),
        (["thumbnail", "p", "--to", "alias"], "p/trip/a.jpg", {"alias": "p/trip"}),
        (["thumbnail", "p", "--to", "other"], "other/a.jpg", {"p/trip": "other"}),
        (["thumbnail", "links/a.png", "--to", "p"], "p/a.jpg", {"links/a.png": "p/a.png"}),
        (["thumbnail", "p", "--to", "out"], "other/b.jpg", {"out/a.jpg": "other/b.jpg"}),
    ],
)
def test_original_is_not_replaced(run_remote, arguments, original_path, links):
    write_file("p/a.png", INPUT_CONTENT)
    write_file(original_path, ORIGINAL_CONTENT)
    for link_path, target_path in links.items():
        Path(link_path).parent.mkdir(exist_ok=True)
        Path(link_path).symlink_to(Path(target_path).absolute())
    result = run_remote(*arguments, "--overwrite")
    assert result.exit_code == (1 if "-o" in arguments else 3)
    assert "choose another output path" in result.stderr
    assert Path(original_path).read_bytes() == ORIGINAL_CONTENT


@pytest.mark.parametrize(("input_path", "output_directory"), [("p", "p/small"), ("p/a.png", "p")])
def test_earlier_output_is_replaced_until_it_is_edited(run_remote, input_path, output_directory):
    write_file("p/a.png", INPUT_CONTENT)
    arguments = ["thumbnail", input_path, "--to", output_directory, "--overwrite", "--width"]
    for width in (10, 20):
        output_path = Path(run_remote(*arguments, width).record["picture"])
        with Image.open(output_path) as image:
            assert image.width == width
    output_path.write_bytes(ORIGINAL_CONTENT)
    assert run_remote(*arguments, 10).records[0]["error"]["code"] == "output_exists"
    assert output_path.read_bytes() == ORIGINAL_CONTENT
