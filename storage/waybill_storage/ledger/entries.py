"""What the ledger writes. Each field of a row here is an argument of `write_entries` in SQL."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple
from uuid import UUID

from waybill_storage.ledger.chain import NewEvent

Status = Literal["queued", "sending", "delivered", "bounced", "complained", "failed", "rejected"]
ChangeGuard = Literal["attempt", "outcome", "late", "report", "withdrawal"]
SuppressionReason = Literal["hard_bounce", "complaint", "manual", "unsubscribe", "spam_trap"]

EVERY_STREAM = ""
REPEATED = "repeated"  # why a message is refused when its idempotency key is taken


class NewGroup(NamedTuple):
    account: int
    id: UUID
    sealed_body: bytes
    idempotency_key: str | None
    fingerprint: bytes | None
    prepaid: bool = False
    keeps_suppressed: bool = False


class NewMessage(NamedTuple):
    account: int
    id: UUID
    group_id: UUID
    domain_id: UUID | None
    key_id: UUID | None
    replay_of: UUID | None
    created_at: datetime
    scheduled_at: datetime | None
    stream: str
    sender: str
    recipient: str
    address: str
    subject: str | None
    header_id: str
    tags: list[str]
    metadata: str
    smtputf8: bool
    eight_bit: bool
    sealed_header: bytes
    size: int
    priority: int
    route: str
    pool: str
    source: str
    expires_at: datetime | None


class StatusChange(NamedTuple):
    id: UUID
    account: int
    message: UUID
    guard: ChangeGuard
    status: Status
    at: datetime
    node: UUID | None = None
    attempt: int | None = None
    smtp_code: int | None = None
    provider: str | None = None
    retry_in: float | None = None
    suppressed: bool = False


class NewSuppressionRow(NamedTuple):
    account: int
    address: str
    stream: str
    id: UUID
    reason: SuppressionReason
    detail: str | None
    smtp_status: str | None
    message: UUID | None
    created_at: datetime
    cause: UUID | None


@dataclass(frozen=True, slots=True)
class Entry:
    """Rows that are committed together or not at all."""

    events: Sequence[NewEvent]
    groups: Sequence[NewGroup] = ()
    messages: Sequence[NewMessage] = ()
    changes: Sequence[StatusChange] = ()
    suppressions: Sequence[NewSuppressionRow] = ()
    # What to write instead if a guard refuses the first change. A detail is hashed before the
    # database sees it, so SQL cannot amend one.
    otherwise: Callable[[], "Entry | None"] | None = None

    @property
    def size(self) -> int:
        return (
            sum(len(group.sealed_body) for group in self.groups)
            + sum(len(message.sealed_header) for message in self.messages)
            + sum(len(event.detail) for event in self.events)
        )
