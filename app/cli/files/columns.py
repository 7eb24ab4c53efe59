"""Flattens image records into CSV rows. The columns are derived from the result types."""

from collections.abc import Iterable, Iterator
from itertools import chain
from types import UnionType
from typing import get_args

from facespace.app.cli.files.outputs import CsvTable, JsonObject
from facespace.app.library.results import ImageInfo, LocatedFace, Result
from facespace.core.limits import DENSE_POINT_COLUMNS

# Nested fields whose columns have no prefix. For example, `box` yields `box_x`, but `landmarks` yields `nose_x`.
_UNPREFIXED_FIELDS = ("image", "landmarks", "quality", "error")


def make_face_table(extra_columns: Iterable[str]) -> CsvTable:
    """Return a table with one row per face, or a single row for an image without faces."""
    image_columns = ("file", "error", "detail", "model", *_iterate_columns(ImageInfo))
    return CsvTable([*image_columns, "face", *_iterate_columns(LocatedFace), *extra_columns], _build_face_rows)


def make_indexed_columns(name: str, count: int) -> Iterator[str]:
    """Yield the `count` column names of the vector field `name`: `name_0`, `name_1` and so on."""
    return (f"{name}_{index}" for index in range(count))


def build_image_row(record: JsonObject) -> JsonObject:
    """Flatten `record`, and copy its error code to the `error` column."""
    row = _flatten_fields(record)
    return row | {"error": row.get("code")}


def _build_face_rows(record: JsonObject) -> list[JsonObject]:
    image_row = build_image_row(record) | {"code": None}
    faces = record.get("faces", ())
    return [image_row | _flatten_fields(face) | {"face": index} for index, face in enumerate(faces)] or [image_row]


def _iterate_columns(schema: type[Result], prefix: str = "") -> Iterator[str]:
    for name, field in schema.model_fields.items():
        field_type = get_args(field.annotation)[0] if isinstance(field.annotation, UnionType) else field.annotation
        if isinstance(field_type, type) and issubclass(field_type, Result):
            yield from _iterate_columns(field_type, "" if name in _UNPREFIXED_FIELDS else f"{name}_")
        elif name != "dense_landmarks":
            yield prefix + name


def _flatten_fields(fields: JsonObject, prefix: str = "") -> JsonObject:
    row: JsonObject = {}
    for name, value in fields.items():
        if isinstance(value, dict):
            row |= _flatten_fields(value, "" if name in _UNPREFIXED_FIELDS else f"{name}_")
        elif name == "dense_landmarks":
            row.update(zip(DENSE_POINT_COLUMNS, chain.from_iterable(value), strict=True))
        elif isinstance(value, list) and value and isinstance(value[0], float):
            row.update(zip(make_indexed_columns(name, len(value)), value, strict=True))
        else:
            row[prefix + name] = " ".join(value) if name == "flaws" else value
    return row
