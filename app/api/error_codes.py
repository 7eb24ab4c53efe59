"""The groups of error codes that several routes share, for the OpenAPI document."""

from facespace.app.api.openapi import Responses
from facespace.app.api.problems import describe_problems

BODY_CODES = ("upload_stalled", "too_large", "unsupported_format")
IMAGE_CODES = ("missing_image", "invalid_base64", "unreadable_image", "too_many_pixels", "search_too_large")
UPLOAD_CODES = (*BODY_CODES, *IMAGE_CODES, "overloaded")
FACE_INDEX_CODES = ("no_face", "no_such_face")
DOMINANT_FACE_CODES = (*FACE_INDEX_CODES, "several_faces", "face_too_turned", "face_too_small", "face_too_blurred")
ENCODING_CODES = ("no_clusters", "wrong_component_count")
MATCHING_CODES = ("model_cannot_match", "matcher_unavailable")
GALLERY_SEARCH_CODES = (*MATCHING_CODES, "forbidden", "other_matching_space", "unknown_collection")
ERASURE_CODES = ("erasure_pending", "storage_full")
JOB_SUBMISSION_CODES = ("too_many_jobs", "storage_full")

_COMMON_CODES = ("unauthorized", "invalid_request", "storage_unavailable")


def describe_client_problems(*codes: str) -> Responses:
    """Return the error responses of a client route that accepts a `model` and can also return `codes`."""
    return describe_problems(*_COMMON_CODES, "unknown_model", *codes)


def describe_admin_problems(*codes: str) -> Responses:
    """Return the error responses of an admin route that can also return `codes`."""
    return describe_problems(*_COMMON_CODES, "forbidden", *codes)
