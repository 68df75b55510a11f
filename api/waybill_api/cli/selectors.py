"""The options that select mail for the queue commands."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, TypedDict, TypeVar

import click

from waybill_api.cli.database_access import named_account
from waybill_engine.config.units import Duration, parse_time
from waybill_engine.errors import quoted
from waybill_engine.mail.addresses import normal_host
from waybill_storage.accounts import accounts, api_keys
from waybill_storage.db.database import Database
from waybill_storage.ids import now, parse_id
from waybill_storage.queue.selection import Selection

F = TypeVar("F", bound=Callable[..., Any])

MAX_SELECTOR_LENGTH = 255

_HELP = {
    "--destination": "A recipient domain, a provider or an MX host.",
    "--account": "The account's name or id.",
    "--key": "The id of the key that sent the mail.",
    "--tag": "A tag of the mail.",
}


class Selectors(TypedDict):
    destination: str | None
    account: str | None
    key: str | None
    tag: str | None


def _single(_: click.Context, __: click.Parameter, values: Sequence[str]) -> str | None:
    """Refuse a repeated option or an empty value. Either could select the wrong mail unnoticed."""
    if len(values) > 1:
        raise click.BadParameter("give it once, and run the command again for each other value")
    value = values[0].strip() if values else None
    if value is not None and not (0 < len(value) <= MAX_SELECTOR_LENGTH and value.isprintable()):
        raise click.BadParameter(f"must be 1 to {MAX_SELECTOR_LENGTH} printable characters")
    return value


def selector_options(command: F) -> F:
    for name, help in reversed(_HELP.items()):
        command = click.option(name, multiple=True, callback=_single, help=help)(command)
    return command


all_option = click.option("--all", "everything", is_flag=True, help="Select all mail.")


def parse_time_or_age(_: click.Context, __: click.Parameter, text: str | None) -> datetime | None:
    if text is None:
        return None
    with suppress(ValueError):
        return now() - timedelta(seconds=Duration.parse(text.lower().strip().removesuffix("ago")))
    try:
        return parse_time(text)
    except ValueError as error:
        raise click.BadParameter(f"{quoted(text)} {error}; an age like 2h also works") from None


def check_scope(everything: bool, narrowed: bool) -> None:
    if everything and narrowed:
        raise click.ClickException("--all cannot be combined with an option that selects")
    if not everything and not narrowed:
        raise click.ClickException(f"select mail with {', '.join(_HELP)}, or give --all")


async def selected(database: Database, given: Selectors) -> Selection:
    account = (await named_account(database, given["account"])).number if given["account"] else None
    key_id = parse_id("key", given["key"] or "")
    if given["key"]:
        numbers = [account] if account else [each.number for each in await accounts.every(database)]
        for account in numbers:
            if any(key.id == key_id for key in await api_keys.page(database, account)):
                break
        else:
            # Do not print the input: it may be the secret key, given instead of its id.
            whose = "that account has" if given["account"] else "there is"
            raise click.ClickException(f"{whose} no key with that id; see `waybill keys list`")
    destination = _destination(given["destination"]) if given["destination"] else None
    return Selection(account, key_id, given["tag"], destination)


def _destination(text: str) -> str:
    try:
        return normal_host(text.removeprefix("@"))
    except ValueError:
        if text.isascii() and not set(text) & set(",;@*/") and not ("." in text and " " in text):
            return text.lower()  # a provider's name, or an address, need not be a host name
    problem = f"--destination: {quoted(text)} is not one domain, provider or MX host"
    raise click.ClickException(problem)
