"""`waybill migrate`"""

import click
import trio

from waybill_api.cli.database_access import config_option, current_settings, friendly_errors
from waybill_api.cli.output import json_option, print_json
from waybill_api.node.open_database import DatabaseLocation, locate_database
from waybill_engine.config.load import BadSetting
from waybill_storage.db import migrate as schema
from waybill_storage.db.database import StorageError, open_database


@click.command()
@json_option
@config_option
def migrate(as_json: bool) -> None:
    """Bring the database's schema up to date, and do nothing else."""
    with friendly_errors(), locate_database(current_settings()) as location:
        applied = trio.run(_apply, location)
    if as_json:
        print_json({"applied": applied})
    elif applied:
        click.echo(f"Migrated the schema to version {max(applied)}.")
    else:
        click.echo("The schema is up to date.")


async def _apply(location: DatabaseLocation) -> list[int]:
    async with open_database(location.url) as database:  # `store.open` would migrate it in silence
        try:
            (await database.connect()).close()
        except StorageError as error:
            raise BadSetting(f"database_url: cannot connect: {error}") from None
        return await schema.migrate(database)
