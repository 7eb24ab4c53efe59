"""Click options, parameter types and settings that several commands share."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

import click
from pydantic import BaseModel, ValidationError

from facespace.app.errors import make_validation_error
from facespace.app.library.options import SearchOptions
from facespace.app.library.repeatable import get_repeatable_names
from facespace.core.errors import FacespaceError

if TYPE_CHECKING:
    from facespace.app.settings import Settings

type CommandFunction = Callable[..., Any]
type CommandDecorator = Callable[[CommandFunction], CommandFunction]
# Selects what a local command does if no database exists: "optional" uses the default model and stores nothing,
# "required" raises an error, and "create" creates the database.
type StorageMode = Literal["optional", "required", "create"]

MAX_JOBS = 256
_DATABASE_LOCATION_PARAMETERS = ("host", "hostaddr", "port", "dbname", "service")


def combine_decorators(*decorators: CommandDecorator) -> CommandDecorator:
    """Return one decorator that is equivalent to stacking `decorators` from top to bottom."""

    def apply_decorators(command: CommandFunction) -> CommandFunction:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply_decorators


def make_click_options(schema: type[BaseModel], *, exclude: tuple[str, ...] = ()) -> CommandDecorator:
    """Return a decorator that adds an option for each field of `schema` whose name is not in `exclude`.

    Every option defaults to None, so that only the schema defines the default values and the limits.
    """
    options = []
    for name, field in schema.model_fields.items():
        if name in exclude:
            continue
        flag = f"--{name.replace('_', '-')}"
        if field.default is True:
            flag += f"/--no-{flag[2:]}"
        click_type = _get_click_type(field.annotation)
        help_text = f"{field.description or ''}  [default: {field.default}]" if field.default else field.description
        is_flag = click_type is bool or None
        multiple = name in get_repeatable_names(schema)
        options.append(
            click.option(flag, type=click_type, is_flag=is_flag, multiple=multiple, default=None, help=help_text)
        )
    return combine_decorators(*options)


def validate_options(schema: type[BaseModel], options: Mapping[str, Any]) -> dict[str, Any]:
    """Validate and return the entries of `options` that are fields of `schema` and were supplied."""
    fields = {name: value for name, value in options.items() if name in schema.model_fields and value not in (None, ())}
    try:
        schema.model_validate(fields)
    except ValidationError as error:
        raise make_validation_error(error.errors(), "query") from None
    return fields


def _get_click_type(annotation: Any) -> Any:
    type_arguments = get_args(annotation)
    if get_origin(annotation) is Literal:
        return click.Choice(type_arguments, case_sensitive=False)
    if type_arguments and get_origin(annotation) is not tuple:  # Unwrap `T | None`, `Annotated[T]` and `Sequence[T]`.
        return _get_click_type(type_arguments[0])
    return annotation if annotation in (bool, int, float) else str


def validate_text(value: str) -> str:
    """Return `value` if it is non-empty and encodable as UTF-8. This is the parameter type of names and ids."""
    if not value:
        raise ValueError("the value is empty")
    if any("\ud800" <= character <= "\udfff" for character in value):
        raise ValueError(f"{value!r} is not valid UTF-8")
    return value


DATASET_PATH = click.Path(exists=True, path_type=Path)  # a directory, or a label file
EXISTING_DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)
OUTPUT_FILE = click.Path(dir_okay=False, readable=False, path_type=Path)
PATHS_ARGUMENT = click.argument("paths", nargs=-1, required=True, type=click.Path(readable=False, allow_dash=True))
YES_OPTION = click.option("--yes", "-y", "assume_yes", is_flag=True, help="Do not prompt for confirmation.")
DATA_DIR_OPTION = click.option(
    "--data-dir",
    metavar="DIR",
    help="The directory of the keys and the SQLite database. It overrides FACESPACE_DATABASE_URL.  "
    "[default: your user data directory]",
)
DATABASE_URL_OPTION = click.option(
    "--database-url",
    metavar="URL",
    help="A PostgreSQL database to use instead of SQLite. If the URL has a password, use FACESPACE_DATABASE_URL.",
)
OVERWRITE_OPTION = click.option("--overwrite", is_flag=True, help="Replace existing files, unless they are inputs.")
JOBS_OPTION = click.option(
    "--jobs",
    "-j",
    "thread_count",
    type=click.IntRange(1, MAX_JOBS),
    metavar="N",
    help="The number of images to process concurrently.  [default: twice the core count]",
)
SEARCH_OPTIONS = make_click_options(SearchOptions)


def require_confirmation(prompt: str, assume_yes: bool) -> None:
    """Raise `FacespaceError` unless `assume_yes` is set or the user confirms `prompt`.

    `prompt` names the target of a destructive command, so it is printed in both cases.
    """
    if assume_yes:
        click.echo(f"{prompt} --yes", err=True)
        return
    with suppress(click.Abort):  # Click raises this at the end of standard input and on Ctrl-C.
        if click.confirm(prompt, err=True):
            return
    click.echo(err=True)
    raise FacespaceError("nothing was changed; answer y, or add --yes")


def load_settings(options: Mapping[str, Any]) -> Settings:
    """Build the settings from `options`, reading those that are None from the environment.

    An empty string resets a setting to its default value, regardless of the environment. A `data_dir` option without a
    `database_url` option selects the SQLite database in that directory, regardless of FACESPACE_DATABASE_URL.
    """
    from facespace.app.settings import Settings  # Imported lazily, because remote commands do not need it.

    overrides = {name: value for name, value in options.items() if value is not None}
    if "data_dir" in overrides:
        overrides.setdefault("database_url", "")
    reset_names = [name for name, value in overrides.items() if value == ""]
    overrides |= {name: Settings.model_fields[name].get_default(call_default_factory=True) for name in reset_names}
    try:
        return Settings(**overrides)
    except ValidationError as error:
        raise make_validation_error(error.errors()) from None


def describe_database(settings: Settings) -> str:
    """Return the path of the SQLite file that `settings` select, or their PostgreSQL URL without its secrets."""
    from facespace.app.settings import parse_postgresql_url

    if not settings.database_url:
        return str(settings.sqlite_file)
    url = parse_postgresql_url(settings.database_url.get_secret_value())
    query = {name: value for name, value in url.query.items() if name in _DATABASE_LOCATION_PARAMETERS}
    return url.set(drivername="postgresql", query=query).render_as_string(hide_password=True)
