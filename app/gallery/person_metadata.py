"""Validation of the JSON object that a caller stores with a person."""

import json
from typing import Annotated, Any

from pydantic import AfterValidator

MAX_METADATA_BYTES = 4096
_MAX_DEPTH = 32  # JSON parsers limit nesting, and a response nests the metadata further.


def _measure_depth(value: object) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + max(map(_measure_depth, value), default=0) if isinstance(value, list) else 0


def _validate_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    size_bytes = len(json.dumps(metadata, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode())
    if size_bytes > MAX_METADATA_BYTES:
        raise ValueError(f"the object is {size_bytes} bytes as compact JSON; the limit is {MAX_METADATA_BYTES}")
    if _measure_depth(metadata) > _MAX_DEPTH:
        raise ValueError(f"the object is nested more than {_MAX_DEPTH} levels deep")
    return metadata


PersonMetadata = Annotated[dict[str, Any], AfterValidator(_validate_metadata)]
