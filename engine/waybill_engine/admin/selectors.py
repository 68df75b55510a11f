"""Reading an operator's selection of mail, from a command's options or from a request."""

from collections.abc import Sequence
from typing import Any, TypedDict

from waybill_engine.errors import invalid, quoted
from waybill_engine.mail.addresses import may_hold_an_address, normal_host
from waybill_storage.accounts import accounts, api_keys, find, streams
from waybill_storage.db.connection import Statements
from waybill_storage.ids import parse_id
from waybill_storage.queue import destinations
from waybill_storage.queue.selection import Selection

MAX_LENGTH = 255


class Selectors(TypedDict, total=False):
    destination: str | None
    account: str | None
    key: str | None
    tag: str | None
    stream: str | None
    restored: bool


async def selected(database: Statements, given: Selectors, prefix: str = "") -> Selection:
    """Return the selection. An error names the selector, with `prefix` before it."""
    texts = {name: text.strip() for name, text in given.items() if isinstance(text, str)}
    destination = None
    if await _names_a_set_of_hosts(database, texts.get("destination", "")):
        destination = texts.pop("destination").lower()
    for name, text in texts.items():  # an empty one would select everything unnoticed
        if not (0 < len(text) <= MAX_LENGTH and text.isprintable()):
            raise invalid(prefix + name, f"must be 1 to {MAX_LENGTH} printable characters")
    account = key_id = None
    if "account" in texts:
        account = await accounts.find(database, texts["account"])
        if account is None or account.name == accounts.OPERATORS:
            raise invalid(prefix + "account", f"there is no account {quoted(texts['account'])}")
    if "key" in texts:
        key_id = parse_id("key", texts["key"])
        found = await api_keys.find(database, key_id) if key_id else None
        if found is None or (account and account.number != found[0].number):
            # Do not quote the input: it may be the secret key, given instead of its id.
            whose = "that account has" if account else "there is"
            raise invalid(prefix + "key", f"{whose} no key with that id")
        account = found[0]
    stream = texts["stream"].lower() if "stream" in texts else None
    if account and stream and not await streams.find(database, account.number, stream):
        raise invalid(prefix + "stream", f"that account has no stream {quoted(stream)}")
    return Selection(
        account.number if account else None,
        key_id,
        texts.get("tag"),
        _destination(prefix, texts["destination"]) if "destination" in texts else destination,
        stream,
        True if given.get("restored") else None,
    )


async def with_ids(
    database: Statements, selection: Selection, texts: Sequence[str], field: str | None
) -> Selection:
    """Narrow a selection to these messages. Each must exist, so that a slip does not go unseen."""
    ids = {text: parse_id("msg", text) for text in texts}
    owners = await find.accounts_of(database, [id for id in ids.values() if id])
    for text, id in ids.items():
        if id not in owners:
            raise invalid(field, f"there is no message {quoted(text)}")
    return selection._replace(messages=tuple((account, id) for id, account in owners.items()))


def for_the_record(given: dict[str, Any]) -> dict[str, Any]:
    """Return an action's options for the audit record, which must hold no address."""
    return given | {"tag": "…"} if may_hold_an_address(given.get("tag") or "") else given


async def _names_a_set_of_hosts(database: Statements, text: str) -> bool:
    """Such a destination's name has commas. Any other list would select nothing, unnoticed."""
    is_list = "," in text and text.isprintable()
    return is_list and await destinations.is_known(database, text.lower())


def _destination(prefix: str, text: str) -> str:
    try:
        return normal_host(text.removeprefix("@"))
    except ValueError:
        if text.isascii() and not set(text) & set(",;@*/") and not ("." in text and " " in text):
            return text.lower()  # a provider's name, or an address, need not be a host name
    raise invalid(prefix + "destination", f"{quoted(text)} is not one domain, provider or MX host")
