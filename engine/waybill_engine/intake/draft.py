"""A checked send, in the one form that every way in arrives at."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple
from uuid import UUID

from waybill_engine.mail.addresses import Address
from waybill_storage import streams


class Recipient(NamedTuple):
    address: Address
    kind: Literal["to", "cc", "bcc"]
    own_fields: bytes = b""  # header fields that only this recipient's copy has


class Rendered(NamedTuple):
    header: bytes  # whole fields, without the empty line that ends the block
    body: bytes
    header_id: str


class Idempotency(NamedTuple):
    key: str
    fingerprint: bytes


@dataclass(frozen=True, slots=True)
class Draft:
    sender: Address
    recipients: list[Recipient]
    subject: str | None
    # Given a date and a Message-ID. It is the costly part, and runs in a worker thread.
    render: Callable[[datetime, str], Rendered]
    stream: str = streams.DEFAULT
    tags: list[str] = field(default_factory=list)
    metadata: dict[str, str] = field(default_factory=dict)
    scheduled_at: datetime | None = None
    idempotency: Idempotency | None = None
    replay_of: UUID | None = None
