"""The project's exception hierarchy. Each message states the cause and how to fix it."""

from collections.abc import Iterable
from dataclasses import dataclass
from string.templatelib import Template, convert
from typing import NamedTuple


@dataclass(frozen=True)
class Option:
    """An option to interpolate into an error's template. It is formatted as `name`, or as name=value."""

    name: str
    value: object = None


class OptionSpan(NamedTuple):
    """Records that `message[start:end]` refers to the option `name`, so that a command can display its flag instead."""

    name: str
    start: int
    end: int


class FacespaceError(Exception):
    """Base class of errors that the caller can correct. `code` is stable, and identical in Python and over HTTP.

    `options` locates the option names in `message`. A template supplies them itself, from each `Option` and
    `FacespaceError` that it interpolates.
    """

    code = "invalid_request"

    def __init__(self, message: str | Template = "", options: Iterable[OptionSpan] = ()) -> None:
        if isinstance(message, Template):
            message, options = _format_template(message)
        super().__init__(message)
        self.options = tuple(options)


def _format_template(template: Template) -> tuple[str, list[OptionSpan]]:
    """Return the text of `template`, and the position of each option name in it."""
    message = ""
    spans = []
    for part in template:
        offset = len(message)
        if isinstance(part, str):
            message += part
        elif isinstance(option := part.value, Option):
            name_text = f"`{option.name}`" if option.value is None else option.name
            spans.append(OptionSpan(option.name, offset, offset + len(name_text)))
            message += name_text if option.value is None else f"{name_text}={option.value}"
        else:
            if isinstance(part.value, FacespaceError):
                spans += (OptionSpan(name, offset + start, offset + end) for name, start, end in part.value.options)
            message += format(convert(part.value, part.conversion), part.format_spec)
    return message, spans


class SearchTooLargeError(FacespaceError):
    """The image is too large to search at the requested `min_face`."""

    code = "search_too_large"


class InvalidCoefficientsError(FacespaceError):
    """The coefficients do not match the eigenface basis that they were passed to."""

    code = "wrong_component_count"


class InvalidModelError(FacespaceError):
    """The file is not a complete model in a format that this release supports."""

    code = "invalid_model"


class InvalidTrainingDataError(FacespaceError):
    """The contents of a training directory are invalid or insufficient."""


class InvalidCodeError(FacespaceError):
    """The bytes are not a complete face code for the model that they were passed to."""

    code = "invalid_code"


class MatcherUnavailableError(FacespaceError):
    """The selected matcher cannot be downloaded, loaded or run."""

    code = "matcher_unavailable"
