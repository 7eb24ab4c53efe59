"""The cost that is estimated from a header bounds every decode of the operation."""

import pytest
from PIL import Image, ImageFile

from facespace.app.errors import RequestError
from facespace.app.imaging.cost import Workload, estimate_cost
from facespace.app.imaging.decode import SourceImage
from facespace.app.library import image_operations, operations, options, redaction
from facespace.core.locate.locator import SearchParameters
from tests.helpers import encode_image

OPERATIONS = [
    (operations.locate_faces, options.LocateOptions, Workload.LOCATE),
    (image_operations.align_face, options.AlignOptions, Workload.GREY_CROPS),
    (image_operations.crop_face, options.CropOptions, Workload.COLOUR),
    (image_operations.annotate_faces, options.LocateOptions, Workload.COLOUR),
    (image_operations.make_thumbnail, options.ThumbnailOptions, Workload.COLOUR),
    (redaction.redact_faces, options.RedactOptions, Workload.REDACT),
]


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(("operation", "schema", "workload"), OPERATIONS)
def test_operation_succeeds_within_estimated_memory(model, astronaut, image_format, operation, schema, workload):
    content = encode_image(astronaut, image_format)
    memory_bytes = estimate_cost(SourceImage(content), SearchParameters(min_face=50), workload).memory_bytes
    assert memory_bytes < 20 * 512**2
    assert operation(model, SourceImage(content, max_bytes=memory_bytes), schema(min_face=50))


def test_estimate_decodes_no_pixels_and_depends_on_workload(monkeypatch):
    content = encode_image(Image.new("RGB", (1600, 1200)), "JPEG")
    monkeypatch.delattr(ImageFile.ImageFile, "load_prepare")
    source_image = SourceImage(content, max_bytes=1600 * 1200 * 4)
    search = SearchParameters(min_face=200)
    cost = estimate_cost(source_image, search, Workload.LOCATE)
    assert 200 * 150 <= cost.memory_bytes < 200 * 150 * 4  # Luma is decoded at 1/8 scale.
    assert cost.search_cost == 48
    with pytest.raises(RequestError, match="decoding this image requires"):
        estimate_cost(source_image, search, Workload.REDACT)
