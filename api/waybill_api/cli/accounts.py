"""`waybill accounts`"""

import click

from waybill_api.cli.local import checked_name, with_database
from waybill_api.cli.output import json_option, print_json, print_rows
from waybill_engine.refusal import quoted
from waybill_storage import accounts as stored
from waybill_storage import keys
from waybill_storage.accounts import Account, Environment
from waybill_storage.database import Connection, Database
from waybill_storage.ids import show_time


@click.group()
def accounts() -> None:
    """Create and list accounts."""


async def open_account(
    transaction: Connection, name: str, environment: Environment
) -> tuple[Account, str]:
    """An account and its first key, which has every scope."""
    account = await stored.create(transaction, name, environment)
    if account is None:
        raise click.ClickException(f"there is already an account named {quoted(name)}")
    _, token = await keys.create(transaction, account, "default", keys.SCOPES)
    return account, token


@accounts.command()
@click.argument("name")
@click.option("--test", is_flag=True, help="Its mail goes to the simulator, and never leaves.")
@json_option
@with_database
async def create(database: Database, name: str, test: bool, as_json: bool) -> None:
    """Create an account, with a key that has every scope."""
    name = checked_name(name, "NAME")
    async with database.transaction() as transaction:
        account, token = await open_account(transaction, name, "test" if test else "live")
    if as_json:
        print_json({"id": account.tenant.id, "key": token})
    else:
        click.echo(f"Created {account.tenant.id}. Its key, shown only now:\n{token}")


@accounts.command("list")
@json_option
@with_database
async def list_accounts(database: Database, as_json: bool) -> None:
    """List every account."""
    rows = [
        {
            "id": account.tenant.id,
            "name": account.name,
            "environment": account.environment,
            "createdAt": show_time(account.created_at),
        }
        for account in await stored.every(database)
    ]
    print_rows(rows, as_json=as_json, empty="There are no accounts.")
