"""`waybill domains`"""

import click

from waybill_api.cli.database_access import with_database
from waybill_api.cli.output import json_option, print_json
from waybill_engine.deliverability.records import zone_records
from waybill_storage.accounts import domains as stored
from waybill_storage.db.database import Database

TTL = 300


@click.group()
def domains() -> None:
    """Work with the sending domains of every account."""


@domains.command()
@json_option
@with_database
async def zone(database: Database, as_json: bool) -> None:
    """Print the TXT records of the delegated DKIM keys, to include in a zone file."""
    rows = [
        {"name": name, "type": "TXT", "value": value, "domain": domain.name}
        for domain in await stored.delegated(database)
        for name, value in zone_records(domain).items()
    ]
    if as_json:
        print_json(rows)
        return
    for row in rows:
        value = row["value"]
        strings = " ".join(f'"{value[n : n + 255]}"' for n in range(0, len(value), 255))
        click.echo(f"{row['name']}. {TTL} IN TXT {strings} ; {row['domain']}")
