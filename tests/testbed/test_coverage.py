"""The check that every route and command has a benchmark case."""

import click

from testbed.coverage import find_uncovered_operations


def test_coverage_check_reports_routes_and_commands_without_cases():
    jobs_group = click.Group("jobs", [click.Command("list"), click.Command("wait")])
    root_group = click.Group(
        commands=[click.Group("gallery", [jobs_group]), click.Group("model", [jobs_group]), click.Command("serve")]
    )
    openapi_document = {"paths": {"/faces/{id}": {"get": {}, "delete": {}}}}
    case_names = {"GET /faces/{id}", "facespace serve", "facespace model jobs list"}
    expected = ["DELETE /faces/{id}", "facespace gallery jobs wait", "facespace model jobs wait"]
    assert find_uncovered_operations(openapi_document, root_group, case_names) == expected
