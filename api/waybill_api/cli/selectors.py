"""The options that select mail for the queue commands."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, TypeVar

import click

from waybill_api.cli.database_access import current_action
from waybill_engine.admin import selectors
from waybill_engine.admin.selectors import MAX_LENGTH, Selectors
from waybill_engine.config import units
from waybill_engine.errors import quoted
from waybill_storage.accounts import accounts
from waybill_storage.db.database import Database
from waybill_storage.queue.selection import Selection

F = TypeVar("F", bound=Callable[..., Any])

_HELP = {
    "--destination": "A recipient domain, a provider or an MX host.",
    "--account": "The account's name or id.",
    "--stream": "A stream's slug.",
    "--key": "The id of the key that sent the mail.",
    "--tag": "A tag of the mail.",
}


def _single(_: click.Context, option: click.Parameter, values: Sequence[str]) -> str | None:
    """Refuse a repeated option or an empty value. Either could select the wrong mail unnoticed."""
    if len(values) > 1:
        raise click.BadParameter("give it once, and run the command again for each other value")
    value = values[0].strip() if values else None
    if value and "," in value and option.name == "destination":
        return value  # a set of hosts may be longer, and is checked against those that are known
    if value is not None and not (0 < len(value) <= MAX_LENGTH and value.isprintable()):
        raise click.BadParameter(f"must be 1 to {MAX_LENGTH} printable characters")
    return value


def selector_options(command: F) -> F:
    for name, help in reversed(_HELP.items()):
        command = click.option(name, multiple=True, callback=_single, help=help)(command)
    return command


all_option = click.option("--all", "everything", is_flag=True, help="Select all mail.")
restored_option = click.option("--restored", is_flag=True, help="The mail that a restore holds.")


def parse_time_or_age(_: click.Context, __: click.Parameter, text: str | None) -> datetime | None:
    try:
        return None if text is None else units.parse_time_or_age(text)
    except ValueError as error:
        raise click.BadParameter(f"{quoted(text or '')} {error}") from None


def check_scope(everything: bool, narrowed: bool) -> None:
    if everything and narrowed:
        raise click.ClickException("--all cannot be combined with an option that selects")
    if not everything and not narrowed:
        raise click.ClickException(f"select mail with {', '.join(_HELP)}, or give --all")


async def selected(database: Database, given: Selectors) -> Selection:
    selection, action = await selectors.selected(database, given, "--"), current_action()
    if selection.account and (account := await accounts.by_number(database, selection.account)):
        action.concerns(account)
    return selection
