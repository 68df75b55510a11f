"""Finding messages and suppressions in every account."""

import re
from contextlib import suppress
from typing import NamedTuple
from uuid import UUID

from waybill_engine.errors import invalid, quoted
from waybill_engine.mail.addresses import normal_domain
from waybill_engine.mail.mailboxes import parse_mailbox
from waybill_storage.accounts.accounts import Account
from waybill_storage.accounts.find import Wanted, of_messages, of_suppressions
from waybill_storage.accounts.suppressions import Suppression
from waybill_storage.db.connection import Statements
from waybill_storage.ids import parse_id
from waybill_storage.messages.messages import Message

_LABEL = re.compile(r"\A\s*(?:message-id|mailto|to):", re.IGNORECASE)


class Findings(NamedTuple):
    messages: list[tuple[Account, Message]]
    suppressions: list[tuple[Account, Suppression]]  # of the address, and of those recipients


def parse_wanted(field: str | None, given: str) -> Wanted:
    text = _LABEL.sub("", given).strip()
    id, address = parse_id("msg", text), None
    with suppress(ValueError):
        return Wanted(domain=normal_domain(text.removeprefix("@")))
    if not (id or "@" in text) or not text.isprintable():
        problem = "is not an address, a domain, a Message-ID or a msg_ id"
        raise invalid(field, f"{quoted(given)} {problem}")
    # An address and a Message-ID look alike, so both are tried.
    with suppress(ValueError):
        address = parse_mailbox(text).address.key
    return Wanted(address, text.strip("<> "), id)


async def find(
    database: Statements, wanted: Wanted | None, limit: int, before: UUID | None = None
) -> Findings:
    messages = await of_messages(database, wanted, limit, before)
    if wanted is None:
        return Findings(messages, [])
    addresses = {message.address for _, message in messages} | {wanted.address or ""}
    return Findings(messages, await of_suppressions(database, [*addresses]))
