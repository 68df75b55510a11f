"""`waybill accounts`"""

import re
from contextlib import suppress

import click

from waybill_api.cli.database_access import (
    audited,
    current_action,
    current_settings,
    named_account,
    with_database,
)
from waybill_api.cli.output import json_option, plain, print_json, print_rows
from waybill_engine.admin import tenants
from waybill_engine.admin.tenants import AccountChange
from waybill_engine.config.load import data_directory
from waybill_engine.errors import checked_name
from waybill_storage.accounts import overview, send_limits, status
from waybill_storage.accounts.send_limits import MAX_DAILY
from waybill_storage.db.database import Database


@click.group()
def accounts() -> None:
    """Create, list, limit, suspend and delete accounts."""


@accounts.command()
@click.argument("name")
@click.option(
    "--test", is_flag=True, help="Make a test account, whose mail goes only to the simulator."
)
@json_option
@with_database
@audited
async def create(database: Database, name: str, test: bool, as_json: bool) -> None:
    """Create an account, with a key that has every scope."""
    name = checked_name(name, "NAME")
    async with database.transaction() as transaction:
        account, token = await tenants.open_account(transaction, name, "test" if test else "live")
    current_action().concerns(account)
    if as_json:
        print_json({"id": account.ref.id, "key": token})
    else:
        click.echo(f"Created {account.ref.id}. Its key, shown only now:\n{token}")


@accounts.command("list")
@json_option
@with_database
async def list_accounts(database: Database, as_json: bool) -> None:
    """List every account, with its status and limits."""
    rows = []
    for found in reversed(await overview.page(database)):
        view = tenants.view(found)
        row = {
            "id": view.id,
            "name": view.name,
            "environment": view.environment,
            "status": view.status,
            "rate": view.limits.rate,
            "daily": view.limits.daily,
            "pool": view.pool,
            "createdAt": view.created_at,
        }
        more = {"heldStreams": view.held_streams, "streamLimits": view.limits.streams}
        rows.append({**row, **more, "retention": view.retention} if as_json else row)
    print_rows(rows, as_json=as_json, empty="There are no accounts.")


@accounts.command()
@click.argument("name")
@click.option("--rate", help='Messages in a period, like 100/s or 5000/h, or "none".')
@click.option("--daily", help='Messages in a UTC day, or "none".')
@click.option("--stream", help="Limit this stream, and not the whole account.")
@json_option
@with_database
@audited
async def limit(
    database: Database,
    name: str,
    rate: str | None,
    daily: str | None,
    stream: str | None,
    as_json: bool,
) -> None:
    """Limit how much mail an account may submit. A limit that you omit is unchanged."""
    wanted: send_limits.SendLimitChanges = {}
    if rate is not None:
        wanted["rate"] = tenants.parse_rate("--rate", rate)
    if daily is not None:
        wanted["daily"] = _daily(daily)
    if not wanted:
        raise click.ClickException("give --rate, --daily or both")
    account = await named_account(database, name)
    slug = None if stream is None else stream.strip().lower()
    changed = await tenants.change(database, account, AccountChange(limits={slug: wanted}))
    now = tenants.shown_limits(await send_limits.of(database, account.number, slug))
    if as_json:
        print_json({"changed": changed, "rate": now[0], "daily": now[1]})
    else:
        shown = ["none" if value is None else value for value in now]
        whose = plain(f"{account.name}'s stream {slug}" if slug else account.name)
        click.echo(f"Limits of {whose}: rate {shown[0]}, daily {shown[1]}.")


@accounts.command("set")
@click.argument("name")
@click.option("--pool", help="The pool for its new mail.")
@click.option("--retain-bodies", help='How long to keep its content, like 7d, or "forever".')
@click.option("--retain-records", help='How long to keep its record, like 400d, or "forever".')
@json_option
@with_database
@audited
async def set_terms(
    database: Database,
    name: str,
    pool: str | None,
    retain_bodies: str | None,
    retain_records: str | None,
    as_json: bool,
) -> None:
    """Give an account a pool or a retention of its own. "none" returns to the settings."""
    wanted = AccountChange()
    if pool is not None:
        wanted.terms["pool"] = tenants.parse_pool("--pool", pool, current_settings())
    if retain_bodies is not None:
        wanted.terms["retain_bodies"] = tenants.parse_retention("--retain-bodies", retain_bodies)
    if retain_records is not None:
        wanted.terms["retain_records"] = tenants.parse_retention("--retain-records", retain_records)
    if not wanted.terms:
        raise click.ClickException("give --pool, --retain-bodies or --retain-records")
    account = await named_account(database, name)
    changed = await tenants.change(database, account, wanted)
    if as_json:
        print_json({"changed": changed})
    else:
        click.echo(f"{plain(account.name)} {'is changed' if changed else 'was so already'}.")


@accounts.command()
@click.argument("name")
@json_option
@with_database
@audited
async def suspend(database: Database, name: str, as_json: bool) -> None:
    """Refuse an account's sends, and hold its waiting mail."""
    account = await named_account(database, name)
    changed = await status.suspend(database, account.ref)
    if as_json:
        print_json({"changed": changed})
    else:
        click.echo(f"{plain(account.name)} is {'now' if changed else 'already'} suspended.")


@accounts.command()
@click.argument("name")
@json_option
@with_database
@audited
async def resume(database: Database, name: str, as_json: bool) -> None:
    """Lift an account's suspension, and the guard's holds."""
    account = await named_account(database, name)
    lifted = await status.resume(database, account.ref)
    if as_json:
        print_json({"changed": bool(lifted), "lifted": lifted})
    elif lifted:
        click.echo(f"Resumed {plain(account.name)}.")
    else:
        click.echo(f"{plain(account.name)} is neither suspended nor held by the guard.")


@accounts.command()
@click.argument("name")
@click.option("--yes", is_flag=True, help="Do not ask for confirmation.")
@json_option
@with_database
@audited
async def delete(database: Database, name: str, yes: bool, as_json: bool) -> None:
    """Delete an account permanently, with its mail, its record and its suppressions."""
    account = await named_account(database, name)
    if not (yes or _confirmed(f"Permanently delete {plain(account.name)} and all its mail?")):
        raise click.ClickException("nothing was deleted; answer yes, or give --yes")
    await tenants.delete(database, data_directory(current_settings()), account)
    if as_json:
        print_json({"deleted": account.ref.id})
    else:
        click.echo(f"Deleted {plain(account.name)}.")


def _confirmed(question: str) -> bool:
    with suppress(click.Abort):  # there is no input
        return click.confirm(question, err=True)
    return False


def _daily(text: str) -> int | None:
    normalised = text.strip().lower()
    if normalised == "none":
        return None
    if re.fullmatch(r"\d{1,10}|\d{1,3}([,_ ]\d{3}){1,3}", normalised):
        count = int(re.sub(r"\D", "", normalised))
        if count <= MAX_DAILY:
            return count
    raise click.ClickException(f'--daily must be a whole number from 0 to {MAX_DAILY:,}, or "none"')
