"""Parsing of a multipart form, a JSON body or a raw body into a typed `Upload`. Nothing is written to disk."""

import codecs
import io
import re
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from fastapi import Request
from pydantic import BaseModel, Field

from facespace.app.api.bodies import check_content_length, parse_json, read_body, stream_body
from facespace.app.api.dependencies import get_app_state
from facespace.app.api.forms import MAX_PARTS, FormReader, build_unique_fields, is_form, make_malformed_form_error
from facespace.app.api.openapi import FILE_SCHEMA, describe_request_body
from facespace.app.api.options import describe_query_parameters, parse_query
from facespace.app.errors import RequestError, make_too_large_error
from facespace.app.imaging import formats
from facespace.app.library.options import decode_base64
from facespace.app.library.repeatable import get_repeatable_names
from facespace.app.limits import MAX_BATCH_IMAGES, MAX_IMAGE_BYTES, MAX_OPTION_VALUES, MAX_PIXELS
from facespace.app.runtime.admission import Admission

_MAX_FORM_BYTES = MAX_IMAGE_BYTES + (1 << 16)
_MAX_JSON_BYTES = 90 << 20  # This fits `MAX_IMAGE_BYTES` as line-wrapped base64.
# Parsing allocates tens of bytes per value, so an image sent as a JSON array would need gigabytes.
_MAX_JSON_VALUES = 1000
_MAX_JSON_VALUES_PER_LIST = 5 * MAX_OPTION_VALUES  # An item may be an object of five fields.
# JSON up to this size is parsed on the event loop, which is faster than switching threads.
_MAX_INLINE_BYTES = 256 << 10
_JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s*\{")
_SIZE_LIMIT_TEXT = f"at most {MAX_IMAGE_BYTES >> 20} MB"

type _ParsedBody = tuple[list[UploadedImage], Mapping[str, object]]  # The mapping contains the non-image fields.


@dataclass(frozen=True, slots=True)
class UploadedImage:
    field: str
    payload: bytes | str  # the file, or its base64 encoding

    def read_file(self) -> bytes:
        """Return the image file. Call this on an engine thread, because it may decode tens of megabytes of base64."""
        content = self.payload
        if isinstance(content, str):
            try:
                content = decode_base64(content.partition(",")[2] if content[:5].lower() == "data:" else content)
            except ValueError as error:
                detail = f"`{self.field}` must be the file itself in base64; URLs and paths are never opened"
                raise RequestError("invalid_base64", detail) from error
        if len(content) > MAX_IMAGE_BYTES:
            raise make_too_large_error()
        if not content:
            detail = f"the image is empty; send it as the form field `{self.field}`, as the body, or in JSON"
            raise RequestError("missing_image", detail)
        return content


@dataclass(frozen=True, slots=True)
class Upload[Options: BaseModel]:
    """The validated content of one request. `images` is complete for the route's `ImageLayout`, in request order."""

    images: list[UploadedImage]
    options: Options


class JsonPhoto(BaseModel):
    image: str = Field(description="The image file in base64, with or without a `data:` prefix.")

    def list_images(self) -> list[UploadedImage]:
        return [UploadedImage("image", self.image)]


class JsonPhotoPair(JsonPhoto):
    other: str | None = Field(None, description="The second image file in base64, unless `person` replaces it.")

    def list_images(self) -> list[UploadedImage]:
        return super().list_images() + ([] if self.other is None else [UploadedImage("other", self.other)])


class JsonPhotos(BaseModel):
    images: list[str] = Field(min_length=1, max_length=MAX_BATCH_IMAGES, description="The image files in base64.")

    def list_images(self) -> list[UploadedImage]:
        return [UploadedImage("image", image) for image in self.images]


@dataclass(frozen=True)
class ImageLayout:
    """The images that a route accepts: one for each name in `fields`, or for a batch any number under those names."""

    fields: tuple[str, ...]
    json_schema: type[JsonPhoto | JsonPhotos]
    is_batch: bool = False
    alternative_option: str | None = None  # An option that, if supplied, replaces the image in the last of `fields`.

    def check_images(self, images: list[UploadedImage], *option_sources: Mapping[str, object]) -> None:
        """Raise `RequestError` if `images` has too few or too many items for the options in `option_sources`."""
        if self.is_batch:
            _check_batch_size(len(images))
            return
        required_fields = self.fields
        if self.alternative_option and any(options.get(self.alternative_option) for options in option_sources):
            required_fields = self.fields[:-1]
            if any(image.field not in required_fields for image in images):
                detail = f"send `{self.fields[-1]}` or `{self.alternative_option}`, not both"
                raise RequestError("invalid_request", detail)
        for field in required_fields:
            image_count = sum(image.field == field for image in images)
            if not image_count:
                example = " ".join(f"-F {name}=@{name}.jpg" for name in required_fields)
                detail = f"there is no complete form field named `{field}`; try curl {example}"
                raise RequestError("missing_image", detail)
            if image_count > 1:
                detail = f"the form has {image_count} fields named `{field}`; send one, or use /v1/batch"
                raise RequestError("invalid_request", detail)


SINGLE_IMAGE = ImageLayout(("image",), JsonPhoto)
IMAGE_PAIR = ImageLayout(("image", "other"), JsonPhotoPair, alternative_option="person")
IMAGE_BATCH = ImageLayout(("image", "images"), JsonPhotos, is_batch=True)


def describe_image_body(*text_fields: str) -> dict[str, object]:
    """Return the OpenAPI request body for one image, with the optional form fields `text_fields`."""
    form = {"image": FILE_SCHEMA} | {name: {"type": "string"} for name in text_fields}
    description = f"{formats.SUPPORTED_FORMATS}; {_SIZE_LIMIT_TEXT} and {MAX_PIXELS // 10**6} megapixels."
    return describe_request_body(description, form=form, raw="application/octet-stream", json=JsonPhoto)


_FILE_ARRAY_SCHEMA = {"type": "array", "items": FILE_SCHEMA, "minItems": 1, "maxItems": MAX_BATCH_IMAGES}
IMAGE_BODY = describe_image_body()
PAIR_BODY = describe_request_body(
    f"Two images, of {_SIZE_LIMIT_TEXT} in total, or only `image` with `person`.",
    form={"image": FILE_SCHEMA, "other": FILE_SCHEMA},
    optional_fields=("other",),
    json=JsonPhotoPair,
)
BATCH_BODY = describe_request_body(
    f"Up to {MAX_BATCH_IMAGES} images, of {_SIZE_LIMIT_TEXT} in total.",
    form={"image": _FILE_ARRAY_SCHEMA},
    json=JsonPhotos,
)


def build_openapi_extra(schema: type[BaseModel], request_body: dict[str, Any] = IMAGE_BODY) -> dict[str, Any]:
    """Return `openapi_extra` for a route that calls `receive_upload` with the options in `schema`."""
    return request_body | describe_query_parameters(schema)


@asynccontextmanager
async def receive_upload[Options: BaseModel](
    request: Request, schema: type[Options], layout: ImageLayout = SINGLE_IMAGE
) -> AsyncIterator[Upload[Options]]:
    """Yield the images in `layout` and the `schema` options. Upload memory stays reserved until the exit.

    An invalid query, an excessive Content-Length and a full queue are rejected before the body is read.
    """
    admission = get_app_state(request).admission
    content_type = request.headers.get("content-type", "")
    query = parse_query(request, schema)
    repeatable_names = get_repeatable_names(schema)
    is_binary = content_type.lower().startswith(("multipart/", "image/", "application/octet-stream"))
    max_bytes = _MAX_FORM_BYTES if is_binary else _MAX_JSON_BYTES
    declared_bytes = check_content_length(request, max_bytes)
    await admission.admit_request()
    with admission.reserve_upload_memory(declared_bytes) as reserve_bytes:
        # Clients often mislabel raw and JSON bodies, so Content-Type is trusted only to detect a form.
        if is_form(content_type):
            chunks = stream_body(request, max_bytes, reserve_bytes)
            images, fields = await _read_form(content_type, chunks, layout, repeatable_names)
        else:
            max_values = _MAX_JSON_VALUES + bool(repeatable_names) * _MAX_JSON_VALUES_PER_LIST
            images, fields = await _parse_body(
                admission, await read_body(request, max_bytes, reserve_bytes), layout, max_values
            )
        # Check the images first, so that a misnamed image is reported as missing, not as an unknown option.
        layout.check_images(images, query.parameters, fields)
        yield Upload(images, query.merge_fields(fields))


async def _read_form(
    content_type: str, chunks: AsyncIterator[bytes], layout: ImageLayout, repeatable_names: Collection[str]
) -> _ParsedBody:
    """Parse the form incrementally from `chunks`, so that no image is in memory twice."""
    max_parts = MAX_PARTS + layout.is_batch * MAX_BATCH_IMAGES + bool(repeatable_names) * MAX_OPTION_VALUES
    form = FormReader(content_type, lambda name, is_file: io.BytesIO(), max_parts)
    async for chunk in chunks:
        form.write(chunk)
    has_incomplete_option = any(name not in layout.fields for name, _ in form.incomplete_parts)
    if has_incomplete_option or (layout.is_batch and not form.is_complete):
        raise make_malformed_form_error("it is truncated")
    images = [UploadedImage(name, sink.getvalue()) for name, sink in form.complete_parts if name in layout.fields]
    fields = [(name, sink.getvalue()) for name, sink in form.complete_parts if name not in layout.fields]
    return images, build_unique_fields(fields, repeatable_names) if images else {}


async def _parse_body(admission: Admission, content: bytes, layout: ImageLayout, max_values: int) -> _ParsedBody:
    if not _JSON_START.match(content):
        return [] if layout.is_batch else [UploadedImage("image", content)], {}
    if len(content) <= _MAX_INLINE_BYTES:
        return _parse_json_body(content, layout, max_values)
    return await admission.run_job(lambda job: _parse_json_body(content, layout, max_values))


def _parse_json_body(content: bytes, layout: ImageLayout, max_values: int) -> _ParsedBody:
    if content.count(b",") > max_values:
        detail = f"the JSON has too many values (over {max_values}); send an image as one base64 string"
        raise RequestError("invalid_request", detail)
    body = parse_json(layout.json_schema, content.removeprefix(codecs.BOM_UTF8), extra="allow")
    return body.list_images(), body.model_extra or {}


def _check_batch_size(image_count: int) -> None:
    if not image_count:
        detail = 'send a form with a field `image` for each image, or JSON such as {"images": [BASE64, BASE64]}'
        raise RequestError("missing_image", detail)
    if image_count > MAX_BATCH_IMAGES:
        detail = f"a batch may have at most {MAX_BATCH_IMAGES} images, but this one has {image_count}; split it"
        raise RequestError("invalid_request", detail)
