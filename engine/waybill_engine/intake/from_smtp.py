"""From a message that a client wrote to a draft, keeping its bytes."""

import re
from datetime import datetime
from email.utils import getaddresses
from functools import lru_cache
from hashlib import sha256
from typing import Any, TypeVar

import msgspec

from waybill_engine.errors import ErrorType, Refusal, from_validation, invalid, quoted
from waybill_engine.intake.draft import COPY_BYTES, Draft, Idempotency, Recipient, Rendered
from waybill_engine.intake.from_json import check_tags
from waybill_engine.intake.request import IdempotencyKey, Tags
from waybill_engine.mail import headers
from waybill_engine.mail.addresses import Address, parse_address
from waybill_engine.mail.parse import decoded_field
from waybill_storage.accounts import streams

T = TypeVar("T")

MAX_HEADER_BYTES = 128 << 10
MAX_HOPS = 50

_FIELD = re.compile(rb"[!-9;-~]+[ \t]*:")
_LINE_END = re.compile(rb"\r\n|\r|\n")
_BOUNDARY = re.compile(rb'boundary="?([^"\s;]{1,70})', re.IGNORECASE)
_DROPPED = (b"bcc", b"resent-bcc", b"return-path")
_WAYBILL_FIELDS = (b"tag", b"tags", b"stream", b"idempotency-key", b"ref")


class SubmittedMessage:
    def __init__(self, raw: bytes) -> None:
        # A later server would rewrite a bare CR or LF and break our signature, or misread it as the
        # end of the message.
        if not raw.count(b"\r\n") == raw.count(b"\r") == raw.count(b"\n"):
            raw = _LINE_END.sub(b"\r\n", raw)
        self.raw = raw
        header, _, self.body = (b"\r\n" + raw).partition(b"\r\n\r\n")
        if len(header) > MAX_HEADER_BYTES:
            raise invalid(None, f"The header is larger than {MAX_HEADER_BYTES} bytes.")
        self.fields = headers.split_fields(header[2:])
        for _, field in self.fields:
            if not _FIELD.match(field):
                line = quoted(field.decode(errors="replace"))
                raise invalid(None, f"{line} is not a header field, nor after an empty line.")
        if len(self.values(b"received")) > MAX_HOPS:
            raise invalid("Received", "there are too many: the message is in a loop")

    def values(self, *names: bytes) -> list[str]:
        found = (field.partition(b":")[2] for name, field in self.fields if name in names)
        return [v.translate(None, b"\0\r\n").decode(errors="replace").strip() for v in found]

    def first(self, name: bytes) -> str | None:
        return next(iter(self.values(name)), None)

    def draft(self, sender: Address, recipients: list[Address], **choices: Any) -> Draft:
        kept = b"".join(
            field + b"\r\n"
            for name, field in self.fields
            if name not in _DROPPED and not name.startswith(b"x-waybill-")
        )
        present = {name for name, _ in self.fields}
        own_id, subject = self.first(b"message-id"), self.first(b"subject")

        def render(date: datetime, header_id: str) -> Rendered:
            stamp = headers.split_fields(headers.stamp(date, header_id).encode())
            missing = b"".join(field + b"\r\n" for name, field in stamp if name not in present)
            return Rendered(missing + kept, self.body, (own_id or header_id).strip("<>")[:500])

        distinct = {address.key: address for address in recipients}.values()
        return Draft(
            sender=sender,
            recipients=[Recipient(address, "to") for address in distinct],
            subject=subject and decoded_field(subject[:8000]).replace("\0", "")[:2000],
            render=render,
            size=len(self.body) + (len(kept) + COPY_BYTES) * len(recipients),
            **choices,
        )


def draft_from_smtp(raw: bytes, recipients: list[Address]) -> Draft:
    message = SubmittedMessage(raw)
    for name, field in message.fields:
        if (
            name.startswith(b"x-waybill-")
            and name.removeprefix(b"x-waybill-") not in _WAYBILL_FIELDS
        ):
            problem = "is not one of X-Waybill-Tags, X-Waybill-Stream, X-Waybill-Idempotency-Key"
            raise invalid(field.partition(b":")[0][:80].decode(), problem)
    listed = ",".join(map(decoded_field, message.values(b"x-waybill-tag", b"x-waybill-tags")))
    tags = _checked("X-Waybill-Tags", [tag for tag in listed.split(",") if tag.strip()], Tags)
    idempotency = None
    if key := message.first(b"x-waybill-idempotency-key"):
        key = _checked("X-Waybill-Idempotency-Key", key, IdempotencyKey)
        idempotency = Idempotency(key, _fingerprint(message, recipients))
    return message.draft(
        _author(message),
        recipients,
        stream=(message.first(b"x-waybill-stream") or streams.DEFAULT).lower()[:65],
        tags=check_tags(tags),
        idempotency=idempotency,
    )


def _checked(name: str, value: T, kind: Any) -> T:
    try:
        msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise invalid(name, from_validation(error).problem) from None
    return value


def _author(message: SubmittedMessage) -> Address:
    """Return the From address.

    There must be exactly one, or the domain that we sign for might not be the one that a reader
    sees.
    """
    fields = message.values(b"from")
    try:
        if len(fields) != 1 or len(fields[0]) > 1000 or fields[0].count("(") > 20:
            raise ValueError("a message needs one From field, of at most 1,000 characters")
        return _only_address(fields[0])
    except ValueError as error:
        raise Refusal(ErrorType.INVALID_ADDRESS, str(error), field="From") from None


@lru_cache(maxsize=1000)
def _only_address(field: str) -> Address:
    authors = [address for _, address in getaddresses([field]) if "@" in address]
    if len(authors) != 1:
        raise ValueError("it must hold one address")
    return parse_address(authors[0])


def _fingerprint(message: SubmittedMessage, recipients: list[Address]) -> bytes:
    """Hash the message without the parts that change on a retry: dates, ids and MIME boundaries."""
    values = [message.values(name) for name in (b"from", b"to", b"cc", b"subject")]
    body = message.body
    for boundary in _BOUNDARY.findall(message.raw)[:20]:
        body = body.replace(boundary, b"")
    return sha256(msgspec.json.encode([values, [a.key for a in recipients]]) + body).digest()
