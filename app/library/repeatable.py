"""Options that take several values: repeated query parameters, form fields and flags, or JSON and Python lists."""

import functools
from collections.abc import Sequence
from typing import get_origin

from pydantic import BaseModel, BeforeValidator

from facespace.app.limits import MAX_OPTION_VALUES


def to_value_list(value: object) -> list[object]:
    """Return the items of a list, tuple, set or range `value`, no items for None, and any other as the only item."""
    if isinstance(value, list | tuple | set | range):
        return list(value)
    return [] if value is None else [value]


def _validate_value_count(value: object) -> list[object]:
    """Enforce the limit without a `maxItems` in the schema, which would promise more values than a URL can hold."""
    values = to_value_list(value)
    if len(values) > MAX_OPTION_VALUES:
        raise ValueError(f"expected at most {MAX_OPTION_VALUES} values, but there are {len(values)}")
    return values


REPEATABLE = BeforeValidator(_validate_value_count)


@functools.cache
def get_repeatable_names(schema: type[BaseModel]) -> frozenset[str]:
    """Return the names of the fields of `schema` that are annotated as a `Sequence`."""
    return frozenset(name for name, field in schema.model_fields.items() if get_origin(field.annotation) is Sequence)
