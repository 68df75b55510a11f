"""`waybill accounts`"""

import re
from contextlib import suppress

import click

from waybill_api.cli.database_access import (
    checked_name,
    current_settings,
    named_account,
    with_database,
)
from waybill_api.cli.output import json_option, plain, print_json, print_rows
from waybill_engine.config.load import data_directory
from waybill_engine.config.units import Rate
from waybill_engine.errors import quoted
from waybill_engine.proof import checkpoint_file
from waybill_storage.accounts import accounts as stored
from waybill_storage.accounts import api_keys, send_limits, status
from waybill_storage.accounts.accounts import Account, Environment
from waybill_storage.db.connection import Connection
from waybill_storage.db.database import Database
from waybill_storage.ids import show_time
from waybill_storage.ledger import erasure

MAX_DAILY = 1_000_000_000


@click.group()
def accounts() -> None:
    """Create, list, limit, suspend and delete accounts."""


async def open_account(
    transaction: Connection, name: str, environment: Environment
) -> tuple[Account, str]:
    """Create an account and its first key, which has every scope."""
    account = await stored.create(transaction, name, environment)
    if account is None:
        raise click.ClickException(f"there is already an account named {quoted(name)}")
    _, token = await api_keys.create(transaction, account, "default", api_keys.SCOPES)
    return account, token


@accounts.command()
@click.argument("name")
@click.option(
    "--test", is_flag=True, help="Make a test account, whose mail goes only to the simulator."
)
@json_option
@with_database
async def create(database: Database, name: str, test: bool, as_json: bool) -> None:
    """Create an account, with a key that has every scope."""
    name = checked_name(name, "NAME")
    async with database.transaction() as transaction:
        account, token = await open_account(transaction, name, "test" if test else "live")
    if as_json:
        print_json({"id": account.ref.id, "key": token})
    else:
        click.echo(f"Created {account.ref.id}. Its key, shown only now:\n{token}")


@accounts.command("list")
@json_option
@with_database
async def list_accounts(database: Database, as_json: bool) -> None:
    """List every account, with its status and limits."""
    rows = [
        {
            "id": account.ref.id,
            "name": account.name,
            "environment": account.environment,
            "status": (await status.of(database, account.number)).status,
            **_limits(await send_limits.of(database, account.number)),
            "createdAt": show_time(account.created_at),
        }
        for account in await stored.every(database)
    ]
    print_rows(rows, as_json=as_json, empty="There are no accounts.")


@accounts.command()
@click.argument("name")
@click.option("--rate", help='Messages in a period, like 100/s or 5000/h, or "none".')
@click.option("--daily", help='Messages in a UTC day, or "none".')
@json_option
@with_database
async def limit(
    database: Database, name: str, rate: str | None, daily: str | None, as_json: bool
) -> None:
    """Limit how much mail an account may submit. A limit that you omit is unchanged."""
    wanted: send_limits.SendLimitChanges = {}
    if rate is not None:
        wanted["rate"] = _rate(rate)
    if daily is not None:
        wanted["daily"] = _daily(daily)
    if not wanted:
        raise click.ClickException("give --rate, --daily or both")
    account = await named_account(database, name)
    changed = await send_limits.change(database, account.ref, wanted)
    limits = _limits(await send_limits.of(database, account.number))
    if as_json:
        print_json({"changed": changed, **limits})
    else:
        shown = ["none" if value is None else value for value in limits.values()]
        click.echo(f"Limits of {plain(account.name)}: rate {shown[0]}, daily {shown[1]}.")


@accounts.command()
@click.argument("name")
@json_option
@with_database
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
async def resume(database: Database, name: str, as_json: bool) -> None:
    """Lift an account's suspension, and the guard's hold."""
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
async def delete(database: Database, name: str, yes: bool, as_json: bool) -> None:
    """Delete an account permanently, with its mail, its record and its suppressions."""
    account = await named_account(database, name)
    if not (yes or _confirmed(f"Permanently delete {plain(account.name)} and all its mail?")):
        raise click.ClickException("nothing was deleted; answer yes, or give --yes")
    directory = data_directory(current_settings())
    await erasure.empty_account(database, account.number)
    checkpoint_file.file_of(directory, account.ref.id).unlink(missing_ok=True)
    await erasure.remove_account(database, account.number)  # last, so that a rerun can finish
    if as_json:
        print_json({"deleted": account.ref.id})
    else:
        click.echo(f"Deleted {plain(account.name)}.")


def _confirmed(question: str) -> bool:
    with suppress(click.Abort):  # there is no input
        return click.confirm(question, err=True)
    return False


def _limits(limits: send_limits.SendLimits) -> dict[str, object]:
    return {
        "rate": str(Rate(*limits.rate)) if limits.rate else None,
        "daily": limits.daily,
    }


def _rate(text: str) -> tuple[int, float] | None:
    if text.strip().lower() == "none":
        return None
    try:
        rate = Rate.parse(text)
    except ValueError as error:
        raise click.ClickException(f'--rate: {error}; "none" removes the limit') from None
    return rate.count, float(rate.seconds)


def _daily(text: str) -> int | None:
    normalised = text.strip().lower()
    if normalised == "none":
        return None
    if re.fullmatch(r"\d{1,10}|\d{1,3}([,_ ]\d{3}){1,3}", normalised):
        count = int(re.sub(r"\D", "", normalised))
        if count <= MAX_DAILY:
            return count
    raise click.ClickException(f'--daily must be a whole number from 0 to {MAX_DAILY:,}, or "none"')
