"""`waybill keys`"""

import click

from waybill_api.cli.database_access import checked_name, named_account, with_database
from waybill_api.cli.output import json_option, print_json, print_rows
from waybill_storage.accounts import accounts
from waybill_storage.accounts import api_keys as stored
from waybill_storage.db.database import Database
from waybill_storage.ids import parse_id, show_id, show_optional_time, show_time


@click.group()
def keys() -> None:
    """Create, list and revoke API keys."""


@keys.command()
@click.option("--account", required=True, help="The account's name or id.")
@click.option("--name", default="unnamed", help="What the key is for.")
@click.option(
    "--scope",
    "scopes",
    multiple=True,
    type=click.Choice(stored.SCOPES, case_sensitive=False),
    help="A scope to grant. May be repeated.  [default: every scope]",
)
@json_option
@with_database
async def create(
    database: Database, account: str, name: str, scopes: tuple[str, ...], as_json: bool
) -> None:
    """Create a key."""
    owner, name = await named_account(database, account), checked_name(name, "--name")
    id, token = await stored.create(database, owner, name, sorted(set(scopes or stored.SCOPES)))
    if as_json:
        print_json({"id": show_id("key", id), "key": token})
    else:
        click.echo(f"Created {show_id('key', id)}. The key, shown only now:\n{token}")


@keys.command("list")
@click.option("--account", help="Only this account's keys.")
@json_option
@with_database
async def list_keys(database: Database, account: str | None, as_json: bool) -> None:
    """List keys, including revoked ones."""
    owners = [await named_account(database, account)] if account else await accounts.every(database)
    rows = [
        {
            "id": show_id("key", key.id),
            "account": owner.name,
            "name": key.name,
            "hint": key.hint,
            "createdAt": show_time(key.created_at),
            "lastUsedAt": show_optional_time(key.last_used_at),
            "revokedAt": show_optional_time(key.revoked_at),
            "scopes": key.scopes if as_json or len(key.scopes) < len(stored.SCOPES) else "all",
        }
        for owner in owners
        for key in await stored.page(database, owner.number)
    ]
    print_rows(rows, as_json=as_json, empty="There are no keys.")


@keys.command()
@click.argument("key_id")
@with_database
async def revoke(database: Database, key_id: str) -> None:
    """Revoke a key. Every node stops accepting it within a second."""
    id = parse_id("key", key_id)
    if id is None or not await stored.revoke(database, id):
        # Do not print the input: it may be the secret key, given instead of its id.
        raise click.ClickException("there is no key with that id; see `waybill keys list`")
    click.echo(f"Revoked {show_id('key', id)}.")
