"""A streaming multipart form reader. It replaces python-multipart's `FormParser`, which copies every part."""

import contextlib
import itertools
from collections.abc import Callable, Collection, Iterator
from typing import IO

from python_multipart import multipart

from facespace.app.errors import RequestError

MAX_PARTS = 32


def is_form(content_type: str) -> bool:
    return content_type.lower().startswith("multipart/form-data")


def make_malformed_form_error(reason: object) -> RequestError:
    return RequestError("invalid_request", f"the multipart form is malformed: {reason}")


def build_unique_fields(fields: list[tuple[str, bytes]], repeatable_names: Collection[str] = ()) -> dict[str, object]:
    """Convert the (name, value) pairs in `fields` to a dictionary, and reject duplicate names.

    Each of `repeatable_names` may occur any number of times, and maps to the list of its values.
    The `_charset_` field of RFC 7578, 4.6, which browsers and some HTTP libraries add, is not an option and is dropped.
    """
    unique_fields = [(name, value) for name, value in fields if name != "_charset_" and name not in repeatable_names]
    values_by_name: dict[str, object] = dict(unique_fields)
    if len(values_by_name) < len(unique_fields):
        raise make_malformed_form_error("a field name occurs twice")
    for repeatable_name in repeatable_names:
        if values := [value for name, value in fields if name == repeatable_name]:
            values_by_name[repeatable_name] = values
    return values_by_name


class FormReader[Sink: IO[bytes]]:
    """Parses a multipart form incrementally.

    `create_sink(name, is_file)` returns the stream that receives a part's content, or None to discard the part.
    """

    def __init__(
        self, content_type: str, create_sink: Callable[[str, bool], Sink | None], max_parts: int = MAX_PARTS
    ) -> None:
        boundary = multipart.parse_options_header(content_type)[1].get(b"boundary")
        if not boundary:
            raise RequestError(
                "invalid_request", "the form's Content-Type has no boundary; let your HTTP library set that header"
            )
        # The callbacks must not refer to `self`: a reference cycle would retain the parts until garbage collection.
        complete_parts: list[tuple[str, Sink]] = []
        header_buffers: list[bytearray] = []  # Header names and values alternate.
        incomplete_parts: list[tuple[str, Sink]] = []  # This contains the current part, unless it is discarded.
        end_markers: list[None] = []  # This becomes non-empty at the closing boundary.
        part_count = 0

        def begin_part() -> None:
            nonlocal part_count
            part_count += 1
            if part_count > max_parts:
                raise ValueError(f"it has over {max_parts} parts")
            headers = {
                bytes(key).lower(): bytes(value) for key, value in itertools.batched(header_buffers, 2, strict=True)
            }
            options = multipart.parse_options_header(headers.get(b"content-disposition"))[1]
            name = options.get(b"name", b"").decode(errors="replace")
            if sink := create_sink(name, b"filename" in options):
                incomplete_parts.append((name, sink))
            header_buffers.clear()

        def write_part_data(chunk: bytes, start: int, end: int) -> None:
            for _, sink in incomplete_parts:
                sink.write(memoryview(chunk)[start:end])

        self.complete_parts = complete_parts
        self.incomplete_parts = incomplete_parts
        self._end_markers = end_markers
        with _translate_parser_errors():
            self._parser = multipart.MultipartParser(
                boundary,
                {
                    "on_header_begin": lambda: header_buffers.extend([bytearray(), bytearray()]),
                    "on_header_field": lambda chunk, start, end: header_buffers[-2].extend(chunk[start:end]),
                    "on_header_value": lambda chunk, start, end: header_buffers[-1].extend(chunk[start:end]),
                    "on_headers_finished": begin_part,
                    "on_part_data": write_part_data,
                    "on_part_end": lambda: complete_parts.append(incomplete_parts.pop()) if incomplete_parts else None,
                    "on_end": lambda: end_markers.append(None),
                },
            )

    @property
    def is_complete(self) -> bool:
        """Whether the closing boundary has been parsed."""
        return bool(self._end_markers)

    def write(self, block: bytes) -> int:
        with _translate_parser_errors():
            return self._parser.write(block)


@contextlib.contextmanager
def _translate_parser_errors() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise make_malformed_form_error(error) from error
