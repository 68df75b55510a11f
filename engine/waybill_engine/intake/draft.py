"""The draft: a checked send, in the same form whether it came from HTTP, SMTP or a replay."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime
from hashlib import sha256
from typing import Literal, NamedTuple, Self
from uuid import UUID

import msgspec

from waybill_engine.mail import headers
from waybill_engine.mail.addresses import Address
from waybill_engine.repair.log import Repair, RepairLog
from waybill_storage.accounts import streams
from waybill_storage.accounts.templates import Template

COPY_BYTES = 4096  # a message's rows and events, apart from its own text
QUICK_BYTES = 128 << 10  # more content than this is too slow to work on in the event loop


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

    @classmethod
    def of(cls, key: str, request: object) -> Self:
        return cls(key, sha256(msgspec.json.encode(request, order="sorted")).digest())

    @property
    def stored_key(self) -> str:
        """The key's hash. The key itself often contains an address that erasure must remove."""
        return sha256(self.key.encode()).hexdigest()[:40]


class TemplateUse(NamedTuple):
    template: Template
    version: int


@dataclass(frozen=True, slots=True)
class Draft:
    sender: Address
    recipients: list[Recipient]
    subject: str | None
    render: Callable[[datetime, str], Rendered]  # given a date and a Message-ID
    size: int  # roughly what all its copies will take in memory
    stream: str = streams.DEFAULT
    tags: list[str] = field(default_factory=list)
    metadata: dict[str, str] = field(default_factory=dict)
    scheduled_at: datetime | None = None
    expires_at: datetime | None = None
    idempotency: Idempotency | None = None
    replay_of: UUID | None = None
    submitter: Address | None = None  # the address in its Sender field
    repairs: tuple[str, ...] = ()
    template: TemplateUse | None = None
    ids: tuple[UUID, UUID] | None = None  # of its group and its one message, if its body needs them

    def with_idempotency(self, idempotency: Idempotency) -> Self:
        return replace(self, idempotency=idempotency)

    def without_sender_field(self) -> Self:
        def render(date: datetime, header_id: str) -> Rendered:
            rendered = self.render(date, header_id)
            fields = headers.split_fields(rendered.header)
            kept = (field + b"\r\n" for name, field in fields if name != b"sender")
            return rendered._replace(header=b"".join(kept))

        repairs = RepairLog(self.repairs)
        repairs.add(Repair.FIELD_REMOVED, b"sender")
        return replace(self, render=render, submitter=None, repairs=tuple(repairs))
