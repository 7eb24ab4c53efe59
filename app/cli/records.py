"""Converts a gallery command's flags to typed options, and its typed results to output records."""

from collections.abc import Iterable

from pydantic import BaseModel

from facespace.app.cli.files.outputs import CsvTable, write_records
from facespace.app.cli.options import validate_options


def parse_query[Query: BaseModel](schema: type[Query], **options: object) -> Query:
    """Return the `options` that are not None as a `schema`. An error names the flag of the invalid option."""
    return schema.model_validate(validate_options(schema, options))


def write_results(
    results: Iterable[BaseModel], output_format: str | None = None, table: CsvTable | None = None
) -> None:
    """Call `write_records` with the JSON form of each of `results`."""
    write_records((result.model_dump(mode="json") for result in results), output_format, table)
