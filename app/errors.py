"""Errors with a stable code. They are independent of HTTP: api/problems.py maps each code to a status."""

import difflib
from collections.abc import Collection, Iterable, Mapping, Sequence
from string.templatelib import Template
from typing import Any

from facespace.app.limits import MAX_IMAGE_BYTES
from facespace.core.errors import FacespaceError, OptionSpan

_MAX_REPORTED_ERRORS = 5
_MAX_QUOTED_NAME_LENGTH = 40
_BYTE_UNITS = ((30, "GB"), (20, "MB"), (10, "kB"))  # (bit shift, unit), in descending order


class RequestError(FacespaceError):
    """An error identified by `code`, for the cases that no caller needs to catch by class."""

    def __init__(self, code: str, detail: str | Template, options: Iterable[OptionSpan] = ()) -> None:
        super().__init__(detail, options)
        self.code = code
        self.args = (code, *self.args)  # Unpickling calls the constructor with `args`.

    def __str__(self) -> str:
        return str(self.args[1])


def make_validation_error(errors: Sequence[Mapping[str, Any]], *location_prefix: str) -> FacespaceError:
    """Convert pydantic's `errors` to one error that names each invalid field, prefixed with `location_prefix`.

    The message omits the field values, which may be images or API keys.
    """
    message = ""
    options = []
    for error in errors[:_MAX_REPORTED_ERRORS]:
        message += "; " if message else ""
        location = [*location_prefix, *map(str, error["loc"])]
        if len(location) > 1 and location[0] == "query":
            options.append(OptionSpan(location[1], len(message), len(message) + len(f"query.{location[1]}")))
        message += f"{'.'.join(location) or 'body'}: {error['msg']}"
    return FacespaceError(message, options)


def check_option_names(names: Iterable[str], known_names: Collection[str]) -> None:
    """Raise for the first of `names` that is not in `known_names`, and suggest the closest match."""
    for name in names:
        if name not in known_names:
            quoted_name = name[:_MAX_QUOTED_NAME_LENGTH]
            if close_matches := difflib.get_close_matches(quoted_name.lower(), known_names, 1):
                hint = f"did you mean `{close_matches[0]}`?"
            else:
                hint = f"supported options: {', '.join(known_names) or 'none'}"
            raise FacespaceError(f"`{quoted_name}` is an unknown option; {hint}")


def make_decode_limit_error(required_bytes: int, max_bytes: int) -> RequestError:
    return RequestError(
        "too_many_pixels",
        f"decoding this image requires {required_bytes >> 20} MB, and the limit is {max_bytes >> 20} MB; "
        "send an image with fewer pixels. A baseline JPEG requires the least memory for `locate`",
    )


def make_too_large_error(subject: str = "image", max_bytes: int = MAX_IMAGE_BYTES) -> RequestError:
    limit = next(f"{max_bytes >> shift} {unit}" for shift, unit in _BYTE_UNITS if max_bytes >> shift)
    return RequestError("too_large", f"the {subject} is over {limit}; use a smaller one")
