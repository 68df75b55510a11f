"""From a message that a client wrote to a draft. What is well formed keeps its bytes."""

import re
from collections.abc import Collection
from datetime import datetime
from email.utils import format_datetime
from functools import lru_cache, reduce
from hashlib import sha256
from itertools import chain, islice
from typing import Any

import msgspec

from waybill_engine.errors import invalid
from waybill_engine.intake.control_fields import PREFIXES, Instructions, read_instructions
from waybill_engine.intake.draft import (
    COPY_BYTES,
    QUICK_BYTES,
    Draft,
    Idempotency,
    Recipient,
    Rendered,
)
from waybill_engine.intake.from_json import envelope_of
from waybill_engine.mail import encoded_words, headers
from waybill_engine.mail.addresses import Address
from waybill_engine.mail.pieces import pieces
from waybill_engine.repair.author import submitter, with_one_author
from waybill_engine.repair.body import repair_body, with_ascii_boundary
from waybill_engine.repair.fields import repair_fields, value_of
from waybill_engine.repair.lines import fits_smtp
from waybill_engine.repair.log import Repair, RepairLog
from waybill_engine.repair.split import split_message
from waybill_storage.ids import now

MAX_HOPS = 50
MAX_LIST_LENGTH = 20_000
QUICK_HEADER_BYTES = 3000

_BOUNDARY = re.compile(rb'boundary="?([^"\s;]{1,70})', re.IGNORECASE)
_PRIVATE = (b"bcc", b"resent-bcc", b"return-path")
_TOKEN = re.compile(r'"(?:[^"\\]|\\.){0,1000}"|\([^)]{0,1000}\)|<[^>]{0,1000}>|[^"(<:;,]+|.', re.S)


class SubmittedMessage:
    def __init__(self, raw: bytes) -> None:
        self.repairs = RepairLog()
        self.fields, self.body = split_message(raw, self.repairs)
        if len(self.values(b"received")) > MAX_HOPS:
            raise invalid("Received", "there are too many: the message is in a loop")

    def values(self, *names: bytes) -> list[str]:
        found = (field for name, field in self.fields if name in names)
        return [value_of(field).decode(errors="replace") for field in found]

    def first(self, name: bytes) -> str | None:
        for each, field in self.fields:
            if each == name:
                return value_of(field).decode(errors="replace")
        return None

    def remove(self, name: bytes) -> None:
        if any(each == name for each, _ in self.fields):
            self.repairs.add(Repair.FIELD_REMOVED, name)
            self.fields = [field for field in self.fields if field[0] != name]

    def repair(self, *, smtputf8: bool) -> None:
        """Take out the fields that are not for recipients, and make the rest deliverable."""
        public = [f for f in self.fields if f[0] not in _PRIVATE and not f[0].startswith(PREFIXES)]
        public, body = with_ascii_boundary(public, self.body, self.repairs)
        fields = repair_fields(public, body, self.repairs, smtputf8=smtputf8)
        self.fields, self.body = repair_body(fields, body, self.repairs)

    def draft(
        self, sender: Address, recipients: Collection[Address], hostname: str, **choices: Any
    ) -> Draft:
        """Return the draft of a repaired message."""
        hop = _received_field(hostname, now().replace(microsecond=0))
        kept = b"".join(field + b"\r\n" for _, field in self.fields)
        present = {name for name, _ in self.fields}
        own_id, subject, body = self.first(b"message-id"), self.first(b"subject"), self.body

        def render(date: datetime, header_id: str) -> Rendered:
            missing = b""
            if not present >= {b"date", b"message-id"}:
                stamp = headers.split_fields(headers.stamp(date, header_id).encode())
                missing = b"".join(field + b"\r\n" for name, field in stamp if name not in present)
            return Rendered(hop + missing + kept, body, (own_id or header_id).strip("<>")[:500])

        distinct = {address.key: address for address in recipients}.values()
        return Draft(
            sender=sender,
            recipients=[Recipient(address, "to") for address in distinct],
            subject=subject and encoded_words.decode(subject[:8000]).replace("\0", "")[:2000],
            render=render,
            size=len(body) + (len(kept) + COPY_BYTES) * len(recipients),
            repairs=tuple(self.repairs),
            **choices,
        )


@lru_cache(maxsize=1)
def _received_field(hostname: str, second: datetime) -> bytes:
    """The client's address is left out, because it would show the sender's own network."""
    field = f"Received: by {hostname} (Waybill) with ESMTP;\r\n\t{format_datetime(second)}\r\n"
    return field.encode()


def is_quick(raw: bytes) -> bool:
    """Tell whether a message becomes a draft within a few milliseconds.

    It does if it is small, begins with a short header, and has no part that must be encoded.
    """
    return (
        len(raw) <= QUICK_BYTES
        and raw[:1].isalpha()
        and raw.find(b"\r\n\r\n", 0, QUICK_HEADER_BYTES) >= 0
        and fits_smtp(raw)
    )


def draft_from_smtp(
    raw: bytes,
    envelope_sender: str,
    recipients: list[Address],
    hostname: str,
    smtputf8: bool = False,
    given: Instructions | None = None,
) -> Draft:
    """With no `recipients`, those of the message's own fields are used.

    What is `given` beside the message outranks its fields.
    """
    message = SubmittedMessage(raw)
    if not recipients:
        lists = (_without_groups(text) for text in message.values(b"to", b"cc", b"bcc"))
        recipients = envelope_of(lists)
    choices = _choices(message, recipients, given)
    author, message.fields = with_one_author(
        message.fields, message.body, envelope_sender, message.repairs
    )
    # Providers count complaints by this field, so an account must not name another in it.
    message.remove(b"feedback-id")
    # Nothing is gained by hiding addresses from a server that must take them in the envelope.
    ordinary = author.local.isascii() and any(each.local.isascii() for each in recipients)
    message.repair(smtputf8=smtputf8 or not ordinary)
    if not (agent := submitter(message.fields)):
        message.remove(b"sender")
    return message.draft(author, recipients, hostname, submitter=agent, **choices)


def _without_groups(text: str) -> str:
    """Return a field's mailboxes, without the names of groups and their ends (RFC 5322 §3.4)."""
    if len(text) > MAX_LIST_LENGTH:
        raise invalid("to", f"a field of recipients may have {MAX_LIST_LENGTH:,} characters")
    boxes = [""]
    for token in _TOKEN.findall(text):
        if token in ",;":
            boxes.append("")
        else:
            boxes[-1] = "" if token == ":" else boxes[-1] + token
    return ",".join(boxes)


def _choices(
    message: SubmittedMessage, recipients: list[Address], given: Instructions | None
) -> dict[str, Any]:
    if not (given or any(name.startswith(PREFIXES) for name, _ in message.fields)):
        return {}
    found = read_instructions(message.fields)
    if given:
        found.stream = given.stream or found.stream
        found.idempotency_key = given.idempotency_key or found.idempotency_key
        found.tags += given.tags
        found.metadata |= given.metadata
    key = found.idempotency_key
    idempotency = Idempotency(key, _fingerprint(message, recipients)) if key else None
    return {**found.for_draft(), "idempotency": idempotency}


def _fingerprint(message: SubmittedMessage, recipients: list[Address]) -> bytes:
    """Hash the message without the parts that change on a retry: dates, ids and MIME boundaries."""
    values = [message.values(name) for name in (b"from", b"to", b"cc", b"subject")]
    texts = chain((field for _, field in message.fields), pieces(message.body))
    found = (match[1] for text in texts for match in _BOUNDARY.finditer(text))
    boundaries = list(islice(found, 20))
    digest = sha256(msgspec.json.encode([values, [a.key for a in recipients]]))
    for piece in pieces(message.body):
        digest.update(reduce(lambda text, each: text.replace(each, b""), boundaries, piece))
    return digest.digest()
