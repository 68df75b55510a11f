"""Making sure that a message has one author, and that every reader will find the same one.

We sign for the author's domain. If another parser could read another address in From, an account
could send as a domain that it has not verified.
"""

import re
from contextlib import suppress
from functools import lru_cache

from waybill_engine.errors import ErrorType, Refusal, quoted
from waybill_engine.mail import encoded_words, headers
from waybill_engine.mail.addresses import Address
from waybill_engine.mail.mailboxes import (
    MAX_MAILBOX_LENGTH,
    Mailbox,
    parse_author,
    reads_one_way,
    split_mailbox,
)
from waybill_engine.repair.fields import field_text, legacy_charset, needs_encoding, value_of
from waybill_engine.repair.lines import fits_smtp
from waybill_engine.repair.log import Repair, RepairLog
from waybill_engine.repair.split import Field

MAX_FIELD_LENGTH = 10_000  # room for the longest name once it is encoded
MAX_REPEATS = 10

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
# What cron and printers write: `root`, `root@localhost`, a name alone, or nothing.
_NO_DOMAIN = re.compile(r"[^@<>]*(?:@[\w-]*|@\[[\w.:]*\])?")


def with_one_author(
    fields: list[Field], body: bytes, envelope_sender: str, log: RepairLog
) -> tuple[Address, list[Field]]:
    """Return the author, and the fields with exactly one From. Refuse if that is ambiguous."""
    given = [field for name, field in fields if name == b"from"]
    try:
        if len(given) > MAX_REPEATS:
            raise ValueError("a message may have only one From field")
        charset = legacy_charset(fields, body) if any(map(needs_encoding, given)) else ""
        filled = [field for field in given if value_of(field)] or [b"From:"]
        read = [_read(field, charset, envelope_sender) for field in filled]
        if len({address.key for address, _, _ in read}) > 1:
            raise ValueError("a message may have only one From field, and these differ")
    except ValueError as error:
        raise Refusal(ErrorType.INVALID_ADDRESS, str(error), field="From") from None
    author, written, repair = read[0]
    if repair:
        log.add(repair)
    if len(given) > 1:
        log.add(Repair.FIELD_REMOVED, b"from")
    place = next((n for n, (name, _) in enumerate(fields) if name == b"from"), 0)
    others = [field for field in fields if field[0] != b"from"]
    return author, [*others[:place], (b"from", written), *others[place:]]


def submitter(fields: list[Field]) -> Address | None:
    """Return the address in Sender, if there is one on which all readers would agree."""
    for name, field in fields:
        if name == b"sender" and reads_one_way(value := value_of(field).decode("latin-1")):
            try:
                return parse_author(value).address
            except ValueError:
                return None
    return None


@lru_cache(maxsize=256)
def _read(field: bytes, charset: str, envelope_sender: str) -> tuple[Address, bytes, Repair | None]:
    """Return the address, the field to send, and the repair that this took."""
    if len(field) > MAX_FIELD_LENGTH:
        raise ValueError(f"it is longer than {MAX_FIELD_LENGTH} bytes")
    text = field_text(field, charset)
    if "@" not in text:  # some scripts encode the address together with the name
        text = encoded_words.decode(text)
    text = _CONTROL.sub(" ", text)
    try:
        name, author = parse_author(text, MAX_FIELD_LENGTH)
    except ValueError as error:
        with suppress(ValueError):
            name, address = split_mailbox(text, MAX_FIELD_LENGTH)
            if _NO_DOMAIN.fullmatch(address.strip()):
                return _from_envelope(name or address.partition("@")[0], envelope_sender)
        raise ValueError(f"{quoted(text)} is not one address: {error}") from None
    if reads_one_way(value_of(field).decode("latin-1")) and fits_smtp(field):
        return author, field, None
    written = _write(name, author)
    return author, written, Repair.FROM_REWRITTEN if written != field else None


def _from_envelope(name: str, envelope_sender: str) -> tuple[Address, bytes, Repair]:
    try:
        author = parse_author(envelope_sender).address
    except ValueError:
        problem = "neither it nor MAIL FROM holds a full address"
        raise Refusal(ErrorType.INVALID_ADDRESS, problem, field="From") from None
    return author, _write(name.strip(' "'), author), Repair.FROM_ENVELOPE


def _write(name: str, address: Address) -> bytes:
    mailbox = Mailbox(name[:MAX_MAILBOX_LENGTH].strip(), address)
    return headers.mailboxes("From", [mailbox]).encode().removesuffix(b"\r\n")
