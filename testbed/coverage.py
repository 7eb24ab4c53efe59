"""A check that every route and command has a benchmark case."""

import click


def find_uncovered_operations(openapi_document, root_group, case_names):
    """Return the routes in `openapi_document` and the commands in `root_group` that are not in `case_names`.

    A command that is registered under two names needs a case under only one of them.
    """
    routes = [f"{method.upper()} {path}" for path, methods in openapi_document["paths"].items() for method in methods]
    commands = dict(_iter_leaf_commands(click.Context(root_group, info_name="facespace")))
    covered_commands = [command for name, command in commands.items() if name in case_names]
    uncovered_routes = [route for route in routes if route not in case_names]
    return uncovered_routes + [name for name, command in commands.items() if command not in covered_commands]


def _iter_leaf_commands(context):
    command = context.command
    if not isinstance(command, click.Group):
        yield context.command_path, command
        return
    for name in command.list_commands(context):
        yield from _iter_leaf_commands(click.Context(command.resolve_command(context, [name])[1], context, name))
