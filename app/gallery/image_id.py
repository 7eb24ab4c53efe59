"""Validation of image ids. An image id is the caller's own text, and is compared exactly."""

from typing import Annotated

from pydantic import AfterValidator, Field

MAX_IMAGE_ID_BYTES = 1024  # in UTF-8. PostgreSQL cannot index much longer values.


def make_image_id(entry_name: str) -> str:
    """Return the image id of the zip entry `entry_name`, which is the name itself unless that is too long."""
    return entry_name.encode()[-MAX_IMAGE_ID_BYTES:].decode(errors="ignore")


def _validate_image_id(image_id: str) -> str:
    if "\0" in image_id:
        raise ValueError("an image id cannot contain a NUL character")
    if len(image_id.encode()) > MAX_IMAGE_ID_BYTES:
        raise ValueError(f"an image id has at most {MAX_IMAGE_ID_BYTES} bytes in UTF-8")
    return image_id


ImageId = Annotated[
    str,
    Field(min_length=1, max_length=MAX_IMAGE_ID_BYTES, description="Your own id of the image, such as its path."),
    AfterValidator(_validate_image_id),
]
