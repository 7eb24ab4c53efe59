"""Formats errors for the command line."""

from facespace.app.errors import RequestError
from facespace.core.errors import FacespaceError

# Error codes that concern a single file. A batch reports them and continues; any other error aborts the batch.
FILE_ERROR_CODES = frozenset(
    [
        "unreadable_file",
        "output_exists",
        "unwritable_output",
        "missing_image",
        "too_large",
        "too_many_pixels",
        "unsupported_format",
        "unreadable_image",
        "search_too_large",
        "no_face",
        "no_such_face",
        "several_faces",
        "face_too_turned",
        "face_too_small",
        "face_too_blurred",
        "face_already_enrolled",
        "upload_stalled",
        "internal_error",
        "http_413",
        "http_500",
    ]
)
# Replacements, by error code, for the service messages that refer to HTTP headers or request bodies.
_MESSAGE_OVERRIDES = {
    "unauthorized": "the key is missing or wrong; set FACESPACE_API_KEY or FACESPACE_ADMIN_KEY, or pass --key-file",
    "forbidden": "this command requires the admin key; set FACESPACE_ADMIN_KEY, or pass --key-file",
    "person_exists": "another person has that name; add --merge to merge the two people",
}


def format_error(error: Exception) -> str:
    """Return the message of `error`, with the options that it refers to written as command-line flags."""
    if not isinstance(error, FacespaceError):
        return str(error)
    message = _MESSAGE_OVERRIDES.get(error.code) or _format_options_as_flags(error)
    cause = getattr(error, "cause", "")
    return f"{message} ({cause})" if cause else message


def _format_options_as_flags(error: FacespaceError) -> str:
    message = str(error)
    for name, start, end in reversed(error.options):
        message = f"{message[:start]}--{name.replace('_', '-')}{message[end:]}"
    return message


def make_unreadable_file_error(error: OSError) -> RequestError:
    return RequestError("unreadable_file", error.strerror or str(error))


def serialise_file_error(error: FacespaceError) -> dict[str, str]:
    """Return the `error` field of a file's record. Re-raise `error` if its code is not in `FILE_ERROR_CODES`."""
    if error.code not in FILE_ERROR_CODES:
        raise error
    return {"code": error.code, "detail": format_error(error)}
