"""`waybill operators`"""

import click
import msgspec

from waybill_api.cli.database_access import audited, current_action, with_database
from waybill_api.cli.output import json_option, print_json, print_rows
from waybill_engine.admin.operator_views import action_view, operator_view
from waybill_engine.errors import checked_name
from waybill_storage.db.database import Database
from waybill_storage.ids import parse_id, show_id
from waybill_storage.operators import actions
from waybill_storage.operators import operators as stored
from waybill_storage.operators.operators import ROLES, Role

_AUDIT_COLUMNS = ("at", "operator", "login", "action", "account", "subject", "content", "outcome")


@click.group()
def operators() -> None:
    """Manage the people and programs that may use the operator's API."""


@operators.command()
@click.argument("name")
@click.option(
    "--role",
    required=True,
    type=click.Choice(ROLES, case_sensitive=False),
    help="A viewer sees no addresses, and support sees no content.",
)
@json_option
@with_database
@audited
async def create(database: Database, name: str, role: Role, as_json: bool) -> None:
    """Add an operator, and print its key."""
    operator, token = await stored.create(database, checked_name(name, "NAME"), role)
    current_action().subject = id = show_id("opr", operator.id)
    if as_json:
        print_json({"id": id, "key": token})
    else:
        click.echo(f"Created {id}. Its key, shown only now:\n{token}")


@operators.command("list")
@json_option
@with_database
async def list_operators(database: Database, as_json: bool) -> None:
    """List operators, including revoked ones."""
    rows = msgspec.to_builtins([operator_view(each) for each in await stored.page(database)])
    print_rows(rows, as_json=as_json, empty="There are no operators.")


@operators.command()
@click.argument("operator_id")
@json_option
@with_database
@audited
async def revoke(database: Database, operator_id: str, as_json: bool) -> None:
    """Revoke an operator's key. Every node stops accepting it within a second."""
    id = parse_id("opr", operator_id)
    if id is None or not await stored.revoke(database, id):
        # Do not print the input: it may be the secret key, given instead of its id.
        raise click.ClickException(
            "there is no operator with that id; see `waybill operators list`"
        )
    current_action().subject = shown = show_id("opr", id)
    if as_json:
        print_json({"revoked": shown})
    else:
        click.echo(f"Revoked {shown}.")


@operators.command()
@click.option(
    "--limit",
    type=click.IntRange(1, 100_000),
    default=50,
    show_default=True,
    help="The number of entries to show.",
)
@json_option
@with_database
async def audit(database: Database, limit: int, as_json: bool) -> None:
    """Show what operators and commands did, newest first."""
    rows = msgspec.to_builtins([action_view(each) for each in await actions.page(database, limit)])
    if not as_json:
        rows = [{name: row[name] for name in _AUDIT_COLUMNS} for row in rows]
    print_rows(rows, as_json=as_json, empty="Nothing is on record.")
