"""Every command, subcommand and flag of release 0.3.0 still exists."""

import click
import pytest

from facespace.app.cli import main

BATCH_FLAGS = ["--format", "--output", "-o", "--overwrite", "--jobs", "-j"]
ANNOTATION_FLAGS = ["--annotate", "--crops", "--crop-size", "--crop-margin", "--picture-format"]
SEARCH_FLAGS = ["--min-face", "--max-angle", "--max-faces", "--min-confidence", "--search"]
TARGET_FLAGS = ["--url", "--key-file", "--data-dir"]

# Maps each command path of 0.3.0 to its number of positional arguments and its flags.
RELEASED_COMMANDS = {
    "": (0, ["--version"]),
    "serve": (
        0,
        [
            "--host",
            "--port",
            "--workers",
            "--queue",
            "--upload-memory",
            "--client-timeout",
            "--root-path",
            "--cors-origins",
            "--log-format",
            "--log-level",
            "--model",
            "--matcher",
            "--data-dir",
            "--database-url",
        ],
    ),
    "locate": (1, [*BATCH_FLAGS, *ANNOTATION_FLAGS, *SEARCH_FLAGS, *TARGET_FLAGS, "--model"]),
    "encode": (
        1,
        [
            *BATCH_FLAGS,
            *ANNOTATION_FLAGS,
            *SEARCH_FLAGS,
            *TARGET_FLAGS,
            "--components",
            "--code-bytes",
            "--cluster",
            "--model",
        ],
    ),
    "embed": (1, [*BATCH_FLAGS, *ANNOTATION_FLAGS, *SEARCH_FLAGS, *TARGET_FLAGS, "--model", "--matcher"]),
    "identify": (
        1,
        [*BATCH_FLAGS, *ANNOTATION_FLAGS, *SEARCH_FLAGS, *TARGET_FLAGS, "--false-match-rate", "--candidates"],
    ),
    "crop": (
        1,
        [
            *BATCH_FLAGS,
            *SEARCH_FLAGS,
            *TARGET_FLAGS,
            "--to",
            "--picture-format",
            "--face",
            "--width",
            "--height",
            "--margin",
            "--head-height",
            "--eye-line",
            "--model",
        ],
    ),
    "thumbnail": (
        1,
        [
            *BATCH_FLAGS,
            *SEARCH_FLAGS,
            *TARGET_FLAGS,
            "--to",
            "--picture-format",
            "--width",
            "--height",
            "--head-height",
            "--model",
        ],
    ),
    "redact": (
        1,
        [*BATCH_FLAGS, *SEARCH_FLAGS, *TARGET_FLAGS, "--to", "--picture-format", "--style", "--margin", "--model"],
    ),
    "upright": (1, [*BATCH_FLAGS, *SEARCH_FLAGS, *TARGET_FLAGS, "--to", "--model"]),
    "gallery": (0, []),
    "gallery add": (1, [*SEARCH_FLAGS, *TARGET_FLAGS, "--person", "--face", "--format", "--jobs", "-j"]),
    "gallery assign": (2, [*TARGET_FLAGS, "--no-one"]),
    "gallery erase-face": (1, [*TARGET_FLAGS, "--models", "--yes", "-y"]),
    "gallery erase-person": (1, [*TARGET_FLAGS, "--models", "--yes", "-y"]),
    "gallery faces": (0, [*TARGET_FLAGS, "--person", "--unnamed", "--format"]),
    "gallery import": (
        1,
        [*SEARCH_FLAGS, *TARGET_FLAGS, "--person-from", "--person-depth", "--name-encoding", "--no-wait", "--format"],
    ),
    "gallery jobs": (0, []),
    "gallery jobs cancel": (1, [*TARGET_FLAGS]),
    "gallery jobs list": (0, [*TARGET_FLAGS, "--format"]),
    "gallery jobs results": (1, [*TARGET_FLAGS, "--outcome", "--format"]),
    "gallery jobs show": (1, [*TARGET_FLAGS]),
    "gallery jobs wait": (1, [*TARGET_FLAGS]),
    "gallery people": (0, [*TARGET_FLAGS, "--search", "--format"]),
    "gallery rename": (2, [*TARGET_FLAGS, "--merge"]),
    "gallery search": (1, [*SEARCH_FLAGS, *TARGET_FLAGS, "--limit", "--format", "--false-match-rate", "--face"]),
    "gallery show": (1, [*TARGET_FLAGS, "--image", "--overwrite"]),
    "model": (0, []),
    "model activate": (1, [*TARGET_FLAGS, "--no-wait"]),
    "model delete": (1, [*TARGET_FLAGS, "--yes", "-y"]),
    "model draw": (1, [*TARGET_FLAGS, "--eigenface", "--model", "--overwrite"]),
    "model export": (1, [*TARGET_FLAGS, "--model", "--overwrite"]),
    "model import": (1, [*TARGET_FLAGS, "--activate"]),
    "model jobs": (0, []),
    "model jobs cancel": (1, [*TARGET_FLAGS]),
    "model jobs list": (0, [*TARGET_FLAGS, "--format"]),
    "model jobs results": (1, [*TARGET_FLAGS, "--outcome", "--format"]),
    "model jobs show": (1, [*TARGET_FLAGS]),
    "model jobs wait": (1, [*TARGET_FLAGS]),
    "model list": (0, [*TARGET_FLAGS, "--format"]),
    "model retrain": (
        0,
        [*TARGET_FLAGS, "--source", "--components", "--clusters", "--min-cluster-size", "--cluster-start", "--no-wait"],
    ),
    "model show": (1, [*TARGET_FLAGS]),
    "model spectrum": (0, [*TARGET_FLAGS, "--model"]),
    "model update": (0, [*TARGET_FLAGS]),
    "evaluate": (
        1,
        [*SEARCH_FLAGS, *TARGET_FLAGS, "--backgrounds", "--turned", "--misses", "--format", "--jobs", "-j", "--model"],
    ),
    "train": (
        0,
        [
            "--faces",
            "--scenes",
            "--backgrounds",
            "--encoding",
            "--people",
            "--output",
            "--overwrite",
            "--components",
            "--clusters",
            "--effort",
            "--filter",
            "--seed",
        ],
    ),
    "backup": (1, ["--overwrite", "--data-dir", "--database-url"]),
    "restore": (1, ["--replace", "--data-dir", "--database-url"]),
}


def resolve_command(command_path):
    """Return the command at the space-separated `command_path`, through the lazy lookup of the root group."""
    command = main
    for name in command_path.split():
        context = click.Context(command)
        assert name in command.list_commands(context)
        _, command, _ = command.resolve_command(context, [name])
        assert command.name == name
    return command


@pytest.mark.parametrize("command_path", RELEASED_COMMANDS, ids=lambda command_path: command_path or "root")
def test_released_command_keeps_arguments_and_flags(command_path):
    argument_count, expected_flags = RELEASED_COMMANDS[command_path]
    parameters = resolve_command(command_path).params
    flags = {flag for parameter in parameters if isinstance(parameter, click.Option) for flag in parameter.opts}
    assert set(expected_flags) <= flags
    assert sum(isinstance(parameter, click.Argument) for parameter in parameters) == argument_count


def test_train_options_keep_environment_variables():
    command = resolve_command("train")
    assert command.context_settings["auto_envvar_prefix"] == "FACESPACE_TRAIN"
    # Click derives each variable from the parameter name, so the name has to match the flag.
    names = {parameter.opts[0]: parameter.name for parameter in command.params}
    for flag in RELEASED_COMMANDS["train"][1]:
        assert names[flag] == flag.removeprefix("--")
