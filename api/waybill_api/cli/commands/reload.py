"""`waybill reload`"""

import click
import msgspec

from waybill_api.cli.config_option import config_option
from waybill_api.cli.database_access import current_settings, friendly_errors
from waybill_api.cli.output import json_option, plain, print_json
from waybill_api.node.control import ask_every_server
from waybill_api.node.reloader import ReloadReport
from waybill_engine.config.load import data_directory


@click.command()
@json_option
@config_option
def reload(as_json: bool) -> None:
    """Make this machine's server read its settings and certificates again, and say what changed."""
    with friendly_errors():
        directory = data_directory(current_settings())
        answers = ask_every_server(directory)
    if not answers:
        raise click.ClickException(f"no server is running with the data directory {directory}")
    if not all(answers):
        raise click.ClickException("a server did not answer; see its log")
    reports = [msgspec.json.decode(answer, type=ReloadReport) for answer in answers]
    for report in reports:
        if as_json:
            print_json(report)
        elif not report.error:
            _print(report)
    if refused := [report.error for report in reports if report.error]:
        raise click.ClickException(f"nothing was changed. {plain('; '.join(refused))}")


def _print(report: ReloadReport) -> None:
    click.echo(f"Reloaded. Applied: {plain(', '.join(report.applied)) or 'no changed setting'}.")
    if report.needs_restart:
        click.echo(
            f"Changed, but in force only after a restart: {', '.join(report.needs_restart)}."
        )
    for warning in report.warnings:
        click.echo(f"Warning: {plain(warning)}.")
