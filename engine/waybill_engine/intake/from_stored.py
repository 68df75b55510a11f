"""Sending a stored message again."""

from datetime import datetime
from hashlib import sha256

from waybill_engine.errors import ErrorType, Refusal
from waybill_engine.intake.draft import COPY_BYTES, Draft, Idempotency, Recipient, Rendered
from waybill_engine.intake.expiry import after
from waybill_engine.mail import headers
from waybill_engine.mail.addresses import parse_address
from waybill_engine.record.waybill import Waybill
from waybill_engine.repair.author import submitter, with_one_author
from waybill_engine.repair.log import RepairLog

_RENEWED = (b"dkim-signature", b"x-waybill-ref", b"feedback-id", b"date", b"message-id")


def draft_from_stored(waybill: Waybill, idempotency_key: str | None = None) -> Draft:
    """Return a draft of the same message, with a new Date, Message-ID and signature."""
    message = waybill.record.message
    if waybill.problem:
        raise Refusal(ErrorType.CONFLICT, f"This message's record is broken: {waybill.problem}.")
    if waybill.raw is None:
        raise Refusal(ErrorType.CONFLICT, "This message's content has aged out or was erased.")
    header, _, body = waybill.raw.partition(b"\r\n\r\n")
    # What an earlier release accepted must meet today's checks before it is signed again.
    repairs = RepairLog()
    author, fields = with_one_author(headers.split_fields(header), body, message.sender, repairs)
    agent = submitter(fields)
    dropped = _RENEWED if agent else (*_RENEWED, b"sender")
    kept = b"".join(field + b"\r\n" for name, field in fields if name not in dropped)

    def render(date: datetime, header_id: str) -> Rendered:
        return Rendered(headers.stamp(date, header_id).encode() + kept, body, header_id)

    expires_at = None
    if message.expires_at:  # it gets as long to arrive as the original had
        life = message.expires_at - (message.scheduled_at or message.created_at)
        expires_at = after(max(life.total_seconds(), 1))
    fingerprint = sha256(b"replay" + message.id.bytes).digest()
    return Draft(
        sender=author,
        recipients=[Recipient(parse_address(message.recipient), "to")],
        subject=message.subject,
        render=render,
        size=len(waybill.raw) + COPY_BYTES,
        stream=message.stream,
        tags=message.tags,
        metadata=message.metadata,
        expires_at=expires_at,
        idempotency=Idempotency(idempotency_key, fingerprint) if idempotency_key else None,
        replay_of=message.id,
        submitter=agent,
        repairs=tuple(repairs),
    )
