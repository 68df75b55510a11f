"""`waybill keys`"""

import click

from waybill_api.cli.database_access import (
    audited,
    current_action,
    current_settings,
    named_account,
    with_database,
)
from waybill_api.cli.output import json_option, print_json, print_rows
from waybill_api.node.secret import open_keyring
from waybill_engine.accounts.keys import KeyRequest, issue, issue_for_ses, warnings_for
from waybill_engine.errors import checked_name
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
    help=f"A scope to grant. May be repeated. {stored.WEBHOOK_SCOPES_NOTE}  [default: every scope]",
)
@click.option("--stream", "streams", multiple=True, help="Tie it to a stream. May be repeated.")
@click.option("--domain", "domains", multiple=True, help="Tie it to a domain. May be repeated.")
@click.option("--expires", help="When it stops working: a time, or a duration like 90d.")
@click.option("--ses", is_flag=True, help="Make credentials for Amazon SES clients instead.")
@json_option
@with_database
@audited
async def create(
    database: Database,
    account: str,
    name: str,
    scopes: tuple[str, ...],
    streams: tuple[str, ...],
    domains: tuple[str, ...],
    expires: str | None,
    ses: bool,
    as_json: bool,
) -> None:
    """Create a key."""
    owner, name = await named_account(database, account), checked_name(name, "--name")
    wanted = KeyRequest(name, scopes or None, streams or None, domains or None, expires)
    if ses:
        keyring = await open_keyring(database, current_settings())
        key, access_key_id, secret = await issue_for_ses(database, keyring, owner, wanted, None)
        current_action().subject = id = show_id("key", key.id)
        if as_json:
            print_json({"id": id, "accessKeyId": access_key_id, "secretAccessKey": secret})
        else:
            click.echo(f"Created {id}. Its credentials, shown only now:")
            click.echo(f"AWS_ACCESS_KEY_ID={access_key_id}\nAWS_SECRET_ACCESS_KEY={secret}")
        return
    key, token = await issue(database, owner, wanted)
    current_action().subject = id = show_id("key", key.id)
    if as_json:
        print_json({"id": id, "key": token})
        return
    for warning in warnings_for(key):
        click.echo(warning, err=True)
    click.echo(f"Created {id}. The key, shown only now:\n{token}")


@keys.command("list")
@click.option("--account", help="Only this account's keys.")
@json_option
@with_database
async def list_keys(database: Database, account: str | None, as_json: bool) -> None:
    """List keys, including revoked ones."""
    number = (await named_account(database, account)).number if account else None
    rows = [
        {
            "id": show_id("key", key.id),
            "account": owner.name,
            "name": key.name,
            "hint": key.hint,
            "createdAt": show_time(key.created_at),
            "lastUsedAt": show_optional_time(key.last_used_at),
            "revokedAt": show_optional_time(key.revoked_at),
            "expiresAt": show_optional_time(key.expires_at),
            "streams": key.streams,
            "domains": key.domains,
            "scopes": key.scopes if as_json or len(key.scopes) < len(stored.SCOPES) else "all",
        }
        for owner, key in sorted(await stored.page(database, number), key=lambda row: row[0].number)
    ]
    print_rows(rows, as_json=as_json, empty="There are no keys.")


@keys.command()
@click.argument("key_id")
@with_database
@audited
async def revoke(database: Database, key_id: str) -> None:
    """Revoke a key. Every node stops accepting it within a second."""
    id = parse_id("key", key_id)
    if id is None or not (found := await stored.find(database, id)):
        # Do not print the input: it may be the secret key, given instead of its id.
        raise click.ClickException("there is no key with that id; see `waybill keys list`")
    await stored.revoke(database, *found)
    current_action().concerns(found[0])
    current_action().subject = show_id("key", id)
    click.echo(f"Revoked {show_id('key', id)}.")
