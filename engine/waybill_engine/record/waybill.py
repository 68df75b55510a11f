"""Building a message's waybill from its events, and checking its row and content against them."""

from dataclasses import dataclass, field
from datetime import datetime
from hashlib import sha256
from typing import NamedTuple

from waybill_engine.mail.addresses import parse_address
from waybill_engine.record.commitments import commitments
from waybill_storage.db.keyring import DecryptionFailed, Keyring
from waybill_storage.ids import show_optional_time
from waybill_storage.ledger.chain import AccountRef, Detail, read_detail
from waybill_storage.ledger.events import Event
from waybill_storage.messages.messages import Message, StoredMessage

_MESSAGE_STATUS_AFTER = {
    "attempted": "sending",
    "deferred": "queued",
    "schedule_canceled": "rejected",
    **{status: status for status in ("delivered", "bounced", "complained", "failed", "rejected")},
}


@dataclass(slots=True)
class MessageState:
    """The state of a message after its events. This mirrors `apply_change` in SQL."""

    status: str = "queued"
    attempts: int = 0
    suppressed: bool = False
    reported: bool = False
    updated_at: datetime | None = None
    last_outcome: Detail | None = None  # the outcome of the last attempt
    cause: Detail = field(default_factory=dict)  # of the event that gave it its status

    def apply(self, event: Event, detail: Detail) -> None:
        if event.type == "accepted":
            self.updated_at = event.at
        overruled = detail.get("late") and (event.type != "delivered" or self.reported)
        if event.type not in _MESSAGE_STATUS_AFTER or overruled:
            return
        self.reported |= "report" in detail
        self.cause = detail
        self.status, self.updated_at = _MESSAGE_STATUS_AFTER[event.type], event.at
        self.suppressed |= detail.get("suppressed") is True
        if event.type == "attempted":
            self.attempts += 1
        elif "transcript" in detail:
            self.last_outcome = detail


class Waybill(NamedTuple):
    record: StoredMessage
    state: MessageState
    raw: bytes | None
    problem: str | None


def check_waybill(record: StoredMessage, account_ref: AccountRef, keyring: Keyring) -> Waybill:
    details = [read_detail(event.detail) for event in record.events]
    state = MessageState()
    for event, detail in zip(record.events, details, strict=True):
        state.apply(event, detail or {})
    try:
        raw = record.sealed.open(keyring).raw
    except DecryptionFailed:
        raw = None
    problem = next(filter(None, (event.fault(account_ref) for event in record.events)), None)
    if not problem and record.events and record.events[0].erased:
        blank = not (record.message.recipient or record.message.address or record.message.subject)
        problem = None if blank and raw is None else "the message was erased, and its row is not"
    elif not problem:
        accepted = details[0] if details and record.events[0].type == "accepted" else None
        if accepted is None:
            problem = "the message has no `accepted` event"
        else:
            problem = _row_problem(record.message, accepted, state) or _content_problem(
                record, raw, accepted
            )
    return Waybill(record, state, raw, problem)


def _row_problem(message: Message, accepted: Detail, state: MessageState) -> str | None:
    pairs = {
        name: (value, accepted.get(name))
        for name, value in commitments(message, message.metadata).items()
    } | {
        "address": (message.address, parse_address(accepted["to"]).key),
        "expiresAt": (show_optional_time(message.expires_at), accepted.get("expiresAt")),
        "status": (message.status, state.status),
        "attempts": (message.attempts, state.attempts),
        "suppressed": (message.suppressed, state.suppressed),
        "smtpCode": (message.smtp_code, (state.last_outcome or {}).get("code")),
        "updatedAt": (message.updated_at, state.updated_at),
    }
    for name, (stored, recorded) in pairs.items():
        if stored != recorded:
            return f"the message's `{name}` disagrees with its events"
    return None


def _content_problem(record: StoredMessage, raw: bytes | None, accepted: Detail) -> str | None:
    if raw is not None:
        matches = sha256(raw).hexdigest() == accepted.get("contentSha256")
        return None if matches else "the content does not match the hash in `accepted`"
    if record.sealed.header is None and record.waiting is None and record.content_may_be_gone:
        return None
    return "the content is missing or has been altered"
