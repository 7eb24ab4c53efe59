"""The implementation of `FaceAPI` that sends requests to a running service."""

import io
from collections.abc import Callable
from typing import Any, Self

import httpx

from facespace.app.client.connection import (
    DEFAULT_RETRY_TIMEOUT_S,
    Connection,
    make_unexpected_response_error,
    parse_response,
)
from facespace.app.errors import RequestError
from facespace.app.gallery.options import VerifyQuery
from facespace.app.gallery.redaction_options import KeepPersonOptions
from facespace.app.library.images import to_file_bytes
from facespace.app.library.interface import FaceAPI, ImageFile, ImageLike, PillowImage, accept_options
from facespace.app.library.options import DecodeRequest, IdentifyOptions, LocateOptions, RedactOptions, VerifyOptions
from facespace.app.library.repeatable import get_repeatable_names
from facespace.app.library.results import (
    EncodeReply,
    Faces,
    IdentifyReply,
    ModelReply,
    NamedFace,
    RedactedRegion,
    RedactReply,
    Result,
    VerifyReply,
)
from facespace.core.errors import FacespaceError

_RAW_BODY_HEADERS = {"Content-Type": "application/octet-stream"}
_FULL_SIZE_OPERATIONS = {"annotate", "crop", "redact"}
_INFO_HEADER_PREFIX = "facespace-"


class Client(FaceAPI):
    """A client of the service at `url`, with the methods of a loaded model and `identify`.

    `url` may have a path prefix, and `key` is a client key or an admin key. `patience` is the retry timeout in
    seconds: a request is retried while the service is overloaded or, if it has responded before, unreachable.
    During retries, `on_wait` is called with the current error at most once a minute.
    """

    def __init__(
        self,
        url: str,
        key: str | bytes | None = None,
        *,
        patience: float = DEFAULT_RETRY_TIMEOUT_S,
        on_wait: Callable[[FacespaceError], None] | None = None,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        self.connection = Connection(url, key, patience, on_wait, transport)
        self._encoding_model_ids: set[str] = set()

    def close(self) -> None:
        """Close the connections, and interrupt any thread that is waiting to retry."""
        self.connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    @accept_options(IdentifyOptions)
    def identify(self, image: ImageLike, options: IdentifyOptions) -> Faces[NamedFace]:
        """Locate the faces in `image`, and set each face's `person` to an enrolled name or None. Requires a key."""
        return Faces(self._run_operation("identify", IdentifyReply, image, options))

    def verify(self, image: ImageLike, other: ImageLike | None = None, **options: Any) -> VerifyReply:
        """Decide whether `image` shows the same person as `other` or, with a key, the enrolled `person`."""
        images = {"image": image} if other is None else {"image": image, "other": other}
        return self._verify_pair(images, VerifyQuery.from_keywords(options))

    @accept_options(KeepPersonOptions)
    def redact(self, image: ImageLike, options: KeepPersonOptions) -> PillowImage:
        """Return `image` with every head redacted, as `FaceAPI.redact` does. `keep_person` requires a key."""
        return self._render_image("redact", image, options)

    @accept_options(KeepPersonOptions)
    def find_regions(self, image: ImageLike, options: KeepPersonOptions) -> list[RedactedRegion]:
        """Return the regions that `redact` hides with the same options."""
        return self.describe_regions(image, options).regions

    def describe_regions(self, image: ImageLike, options: RedactOptions) -> RedactReply:
        return parse_response(RedactReply, self._send_image("redact", image, options, format="json"))

    def describe(self) -> ModelReply:
        return parse_response(ModelReply, self.connection.send_request("GET", "model"))

    def _run_operation[ResultT: Result](
        self, operation: str, result_type: type[ResultT], image: ImageLike, options: LocateOptions
    ) -> ResultT:
        result = parse_response(result_type, self._send_image(operation, image, options))
        if isinstance(result, EncodeReply):
            self._encoding_model_ids.add(result.model)
        return result

    def _render_image(self, operation: str, image: ImageLike, options: LocateOptions) -> PillowImage:
        """A full-size image is received as uncompressed TIFF, because PNG would add a second for 12 MP."""
        output_format = "tiff" if operation in _FULL_SIZE_OPERATIONS else "png"
        return _decode_image(*self.render_to_file(operation, image, options, output_format))

    def render_to_file(self, operation: str, image: ImageLike, options: LocateOptions, output_format: str) -> ImageFile:
        return _parse_image_response(self._send_image(operation, image, options, format=output_format), output_format)

    def _verify_pair(self, images: dict[str, ImageLike], options: VerifyOptions) -> VerifyReply:
        files = {
            field_name: ("photo", to_file_bytes(image, request_image_count=len(images)))
            for field_name, image in images.items()
        }
        query = options.model_dump(exclude_unset=True)
        form = {"person": query.pop("person")} if query.get("person") else {}  # A proxy would log a name in the URL.
        response = self._send_post("verify", query, files=files, data=form)
        return parse_response(VerifyReply, response)

    def _decode_face(self, request: DecodeRequest) -> PillowImage:
        response = self._send_post("decode", {}, json=request.model_dump(exclude_none=True))
        return _decode_image(*_parse_image_response(response, "png"))

    def _get_encoding_model_id(self) -> str:
        """Return the id of the model that this client has encoded with, or of the active model if there is none.

        An admin can activate another model at any time, which would reconstruct a wrong face from the coefficients.
        """
        model_ids = list(self._encoding_model_ids)
        if len(model_ids) > 1:
            raise RequestError("invalid_request", "this client has encoded with several models; pass model=faces.model")
        return model_ids[0] if model_ids else self.describe().id

    def _send_image(self, path: str, image: ImageLike, options: LocateOptions, **extra_query: str) -> httpx.Response:
        """Post `image`. Repeatable options are form fields, because a URL has a length limit and a proxy logs it."""
        query = options.model_dump(exclude_unset=True) | extra_query
        if form := {name: query.pop(name) for name in get_repeatable_names(type(options)) & query.keys()}:
            return self._send_post(path, query, files={"image": ("photo", to_file_bytes(image))}, data=form)
        return self._send_post(path, query, content=to_file_bytes(image), headers=_RAW_BODY_HEADERS)

    def _send_post(self, path: str, query: dict[str, Any], **request_options: Any) -> httpx.Response:
        return self.connection.send_request("POST", path, query, idempotent=True, **request_options)


def _parse_image_response(response: httpx.Response, output_format: str) -> ImageFile:
    if response.headers.get("Content-Type") != f"image/{output_format}":
        raise make_unexpected_response_error(response)
    info = {
        name.removeprefix(_INFO_HEADER_PREFIX): value
        for name, value in response.headers.items()
        if name.startswith(_INFO_HEADER_PREFIX)
    }
    return response.content, info


def _decode_image(content: bytes, info: dict[str, str]) -> PillowImage:
    from PIL import Image

    image = Image.open(io.BytesIO(content), formats=["PNG", "TIFF"]).copy()
    image.info = dict(info.items())
    return image
