"""`waybill migrate`"""

import click
import trio

from waybill_api.cli.config_option import config_option
from waybill_api.cli.database_access import current_settings, friendly_errors
from waybill_api.cli.output import json_option, print_json
from waybill_api.node.open_database import locate_database


@click.command()
@json_option
@config_option
def migrate(as_json: bool) -> None:
    """Bring the database's schema up to date, and do nothing else."""
    with friendly_errors(), locate_database(current_settings()) as location:
        applied = trio.run(location.migrate)
    if as_json:
        print_json({"applied": applied})
    elif applied:
        click.echo(f"Migrated the schema to version {max(applied)}.")
    else:
        click.echo("The schema is up to date.")
