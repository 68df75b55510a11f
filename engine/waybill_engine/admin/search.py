"""Finding messages and suppressions in every account."""

from contextlib import suppress
from typing import NamedTuple
from uuid import UUID

from waybill_engine.errors import invalid, quoted
from waybill_engine.mail.addresses import normal_domain
from waybill_engine.mail.pasted import pasted_address, unwrapped
from waybill_storage.accounts.accounts import Account
from waybill_storage.accounts.find import of_messages, of_suppressions
from waybill_storage.accounts.suppressions import Suppression
from waybill_storage.db.connection import Statements
from waybill_storage.ids import parse_id
from waybill_storage.messages.messages import Message
from waybill_storage.messages.search import Wanted


class Findings(NamedTuple):
    messages: list[tuple[Account, Message]]
    suppressions: list[tuple[Account, Suppression]]  # of the address, and of those recipients


def parse_wanted(field: str | None, given: str) -> Wanted:
    with suppress(ValueError):
        return Wanted(domain=normal_domain(unwrapped(given).removeprefix("@")))
    if wanted := named_in(given):
        return wanted
    problem = "is not an address, a domain, a Message-ID or a msg_ id"
    raise invalid(field, f"{quoted(given)} {problem}")


def named_in(given: str) -> Wanted | None:
    """Return the messages that a pasted id, link, address or Message-ID would name."""
    text, address = unwrapped(given), None
    if "@" not in text:
        id = parse_id("msg", text.rpartition("/")[2])
        return Wanted(id=id) if id else None
    if not text.isprintable():
        return None
    # An address and a Message-ID look alike, so both are tried.
    with suppress(ValueError):
        address = pasted_address(given).key
    return Wanted(address, (text, text.lower(), given.strip().strip("<>")))


async def find(
    database: Statements, wanted: Wanted | None, limit: int, before: UUID | None = None
) -> Findings:
    messages = await of_messages(database, wanted, limit, before)
    if wanted is None:
        return Findings(messages, [])
    addresses = {message.address for _, message in messages} | {wanted.address or ""}
    return Findings(messages, await of_suppressions(database, [*addresses]))
