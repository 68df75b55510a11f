"""`waybill sources`"""

import click
import msgspec

from waybill_api.cli.database_access import audited, current_action, current_settings, with_database
from waybill_api.cli.output import json_option, print_json, print_rows
from waybill_engine.admin import source_control
from waybill_engine.admin.source_control import SourceSwitch
from waybill_storage.db.database import Database


@click.group()
def sources() -> None:
    """List, disable and enable source addresses."""


@sources.command("list")
@json_option
@with_database
async def list_sources(database: Database, as_json: bool) -> None:
    """List the sources in the settings, and their state."""
    rows = msgspec.to_builtins(await source_control.listed(database, current_settings()))
    if as_json:
        print_json(rows)
        return
    tables = {
        name: [{"source": row["name"], **each} for row in rows for each in row.pop(name) or ()]
        for name in ("warmUp", "listings")
    }
    print_rows(rows, as_json=False, empty="There are no sources.")
    for table in filter(None, tables.values()):
        click.echo()
        print_rows(table, as_json=False, empty="")


@sources.command()
@click.argument("name")
@json_option
@with_database
@audited
async def disable(database: Database, name: str, as_json: bool) -> None:
    """Stop sending from a source. Its mail moves to the rest of its pool."""
    _print(await source_control.switch(database, current_settings(), name, "disabled"), as_json)


@sources.command()
@click.argument("name")
@json_option
@with_database
@audited
async def enable(database: Database, name: str, as_json: bool) -> None:
    """Send from a source again."""
    _print(await source_control.switch(database, current_settings(), name, "enabled"), as_json)


def _print(done: SourceSwitch, as_json: bool) -> None:
    current_action().subject = done.name
    if as_json:
        print_json(done)
        return
    click.echo(f"{done.name} {'is now' if done.changed else 'was already'} {done.state}.")
    for pool in done.stopped_pools:
        click.echo(f"The pool {pool} has no enabled source left, so its mail waits.")
