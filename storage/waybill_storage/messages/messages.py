"""Reading one message: its row, its status, its content and its place in the queue."""

from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from waybill_storage.db.compression import compress, decompress, decompressed_size
from waybill_storage.db.connection import Statements
from waybill_storage.db.database import SNAPSHOT, Database
from waybill_storage.db.keyring import DecryptionFailed, Keyring
from waybill_storage.ids import time_of
from waybill_storage.ledger import events
from waybill_storage.ledger.entries import Status
from waybill_storage.ledger.events import Event

MAX_REPLAYS_SHOWN = 100


class Message(NamedTuple):
    id: UUID
    group_id: UUID
    domain_id: UUID | None
    key_id: UUID | None
    replay_of: UUID | None
    scheduled_at: datetime | None
    stream: str
    sender: str
    recipient: str
    address: str
    subject: str | None
    header_id: str
    tags: list[str]
    status: Status
    attempts: int
    smtp_code: int | None
    provider: str | None
    suppressed: bool
    updated_at: datetime
    metadata: dict[str, str]
    expires_at: datetime | None

    @property
    def sending_domain(self) -> str:
        return self.sender.rpartition("@")[2]

    @property
    def created_at(self) -> datetime:
        return time_of(self.id)


COLUMNS = ", ".join(Message._fields)


class Content(NamedTuple):
    header: bytes
    body: bytes

    @property
    def raw(self) -> bytes:
        return self.header + self.body


class Sealed(NamedTuple):
    """A message's ciphertext. Either half is None once it is gone."""

    id: UUID
    group_id: UUID
    header: bytes | None
    body: bytes | None

    def opened_size(self, keyring: Keyring) -> int:
        """Return the bytes that `open` would give, or 0 if it would fail. Nothing is expanded."""
        if self.header is None or self.body is None:
            return 0
        try:
            frame = keyring.open(b"body", self.group_id, self.body)
        except DecryptionFailed:
            return 0
        return len(self.header) + decompressed_size(frame)

    def open(self, keyring: Keyring) -> Content:
        if self.header is None or self.body is None:
            raise DecryptionFailed
        return Content(
            keyring.open(b"header", self.id, self.header),
            decompress(keyring.open(b"body", self.group_id, self.body)),
        )


def seal_header(keyring: Keyring, id: UUID, header: bytes) -> bytes:
    return keyring.seal(b"header", id, header)


def seal_body(keyring: Keyring, group_id: UUID, body: bytes) -> bytes:
    return keyring.seal(b"body", group_id, compress(body))


class QueuePosition(NamedTuple):
    due_at: datetime
    due: bool
    claimed: bool
    domain: str
    source: str
    hold: str | None
    source_disabled: bool
    source_spent: bool
    destination: str | None
    limits: str | None
    cause: str | None
    suspended_until: datetime | None
    postponed: str | None
    warm_up_spent: bool


class StoredMessage(NamedTuple):
    """All that is stored about a message, as of one moment."""

    message: Message
    events: list[Event]
    sealed: Sealed
    waiting: QueuePosition | None
    content_may_be_gone: bool
    suppression: str | None  # why its recipient gets no mail in its stream now
    is_suppressed_everywhere: bool
    replays: list[UUID]


class EarlierSend(NamedTuple):
    """What an idempotency key was first used for."""

    fingerprint: bytes
    group_id: UUID
    messages: list[UUID]
    stored: list[UUID]  # the others were suppressed


async def get(database: Statements, account: int, id: UUID) -> Message | None:
    row = await database.row(
        f"select {COLUMNS} from messages join statuses using (account, id) "
        "where account = $1 and id = $2",
        account,
        id,
    )
    return Message(*row) if row else None


# A send's messages get their ids just after their group, so they are found without an index.
SAME_SEND = """
    from messages o where o.account = m.account and o.group_id = m.group_id and o.id > m.group_id
    and o.id < rpad(lpad(to_hex(milliseconds_of(m.id) + 10000), 12, '0'), 32, '0')::uuid
"""


async def of_same_send(database: Statements, account: int, id: UUID) -> list[UUID]:
    """Return the ids of a message and of the other recipients' copies."""
    rows = await database.fetch(
        f"""
        select unnest(array(select m.id union select o.id {SAME_SEND})) from messages m
        where account = $1 and id = $2
        """,
        account,
        id,
    )
    return [row[0] for row in rows]


async def sealed(database: Statements, account: int, id: UUID, group_id: UUID) -> Sealed:
    header, body = await database.value(
        """
        select ((select sealed from headers where account = $1 and group_id = $3 and id = $2),
                (select sealed from bodies where account = $1 and group_id = $3))
        """,
        account,
        id,
        group_id,
    )
    return Sealed(id, group_id, header, body)


async def content_size(database: Statements, account: int, id: UUID) -> int:
    size: int | None = await database.value(
        """
        select octet_length(b.sealed) from messages m join bodies b using (account, group_id)
        where account = $1 and m.id = $2
        """,
        account,
        id,
    )
    return size or 0


async def record(database: Database, account: int, id: UUID) -> StoredMessage | None:
    async with database.transaction(SNAPSHOT) as snapshot:
        message = await get(snapshot, account, id)
        if message is None:
            return None
        waiting = await snapshot.row(
            """
            select due_at, due_at <= now(), q.node is not null, domain, q.source,
                   coalesce((select reason from holds where id = q.hold),
                            (select reason from hold_on($1, $3, $4, domain, $5))),
                   s.disabled is true, (s.spent and s.day = current_date) is true,
                   destination, limits, cause, suspended_until, q.postponed,
                   (select day = now()::date and q.priority = any (full_priorities)
                    from warm_ups w where w.source = q.source and provider in (destination, 'Other')
                    order by provider = 'Other' limit 1) is true
            from queue q
            left join placements using (domain)
            left join destinations d on d.name = destination and d.source = q.source
            left join sources s on s.name = q.source
            where account = $1 and id = $2
            """,
            account,
            id,
            message.key_id,
            message.tags,
            message.stream,
        )
        may_be_gone, suppression, is_everywhere, replays = await snapshot.value(
            f"""
            select (
                $4 < greatest((select at from content_horizon),
                              (select at from account_horizons where account = $1))
                    or exists (select from erased_groups where account = $1 and group_id = $3),
                (select reason from suppression_of($1, $5, $6)),
                exists (select from suppression_of($1, $5, '')),
                array(select id from messages where account = $1 and replay_of = $2
                      order by uuid_send(id) desc  -- keeps the planner off the primary key
                      limit {MAX_REPLAYS_SHOWN})
            )
            """,
            account,
            id,
            message.group_id,
            time_of(message.group_id),
            message.address,
            message.stream,
        )
        return StoredMessage(
            message,
            await events.of_message(snapshot, account, id),
            await sealed(snapshot, account, id, message.group_id),
            QueuePosition(*waiting) if waiting else None,
            may_be_gone,
            suppression,
            is_everywhere,
            replays[::-1],
        )


async def earlier_send(database: Statements, account: int, key: str) -> EarlierSend | None:
    row = await database.row(
        """
        select fingerprint, group_id, messages,
               array(select id from statuses where account = $1 and id = any (k.messages))
        from idempotency_keys k where account = $1 and key = $2
        """,
        account,
        key,
    )
    return EarlierSend(*row) if row else None
