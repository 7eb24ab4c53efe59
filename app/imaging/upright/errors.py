"""The error for a file that cannot be rotated without loss."""

from facespace.app.errors import RequestError


def make_loss_error(lost_data: str) -> RequestError:
    return RequestError("unsupported_format", f"rotating this file would lose {lost_data}; use an image editor")
