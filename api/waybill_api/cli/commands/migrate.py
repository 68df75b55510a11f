"""`waybill migrate`"""

import click
import trio

from waybill_api.cli.database_access import config_option, current_settings, explained
from waybill_api.cli.output import json_option, print_json
from waybill_api.node.open_database import Store, located
from waybill_engine.config.load import BadSetting
from waybill_storage.db import migrate as schema
from waybill_storage.db.database import StorageError, open_database


@click.command()
@json_option
@config_option
def migrate(as_json: bool) -> None:
    """Bring the database's schema up to date, and do nothing else."""
    with explained(), located(current_settings()) as store:
        applied = trio.run(_apply, store)
    if as_json:
        print_json({"applied": applied})
    elif applied:
        click.echo(f"Migrated the schema to version {max(applied)}.")
    else:
        click.echo("The schema is up to date.")


async def _apply(store: Store) -> list[int]:
    async with open_database(store.url) as database:  # `store.open` would migrate it in silence
        try:
            (await database.connect()).close()
        except StorageError as error:
            raise BadSetting(f"database_url: cannot connect: {error}") from None
        return await schema.migrate(database)
