"""Webhook deliveries that are still to be made."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Literal, NamedTuple
from uuid import UUID

from waybill_storage.db.connection import Statements
from waybill_storage.db.database import Arguments
from waybill_storage.messages.messages import SAME_SEND
from waybill_storage.webhooks.outbox import WEBHOOK_EVENT, WebhookEvent, webhook_event_from

CallStatus = Literal["success", "failed", "failed-permanent", "dead-letter"]


class SendFacts(NamedTuple):
    """What other providers' formats say about the send that a message belongs to."""

    first_message: UUID
    header_id: str


class WebhookDelivery(NamedTuple):
    webhook_event: WebhookEvent
    attempts: int
    failures: int
    replayed: bool
    due_at: datetime
    send: SendFacts | None


class FinishedCall(NamedTuple):
    id: UUID
    number: int
    at: datetime
    latency_ms: int
    code: int | None
    replayed: bool
    status: CallStatus
    error: str | None
    retry_in: float | None
    due_at: datetime  # as the delivery was read; a replay since then has moved it
    response_body: str | None = None


async def due(
    database: Statements,
    endpoint: UUID,
    limit: int,
    besides: Collection[UUID],
    with_send: bool = False,
) -> tuple[list[WebhookDelivery], float | None]:
    """Return up to `limit` due deliveries, and the seconds until the next one, if any."""
    send = f"""(
        select (coalesce((select o.id {SAME_SEND} order by o.id limit 1), m.id), m.header_id)
        from events e, messages m
        where (e.account, e.seq) = (o.account, o.seq) and (m.account, m.id) = (e.account, e.message)
    )"""
    rows = await database.fetch(
        f"""
        select seconds_until(due_at), d.attempts, failures, replayed, due_at,
               {send if with_send else "null"}, {WEBHOOK_EVENT}
        from (
            select * from deliveries where endpoint = $1 and id <> all ($3)
            order by due_at, id limit $2 + 1
        ) d, lateral (select * from outbox where account = d.account and id = d.id limit 1) o
        order by due_at, d.id
        """,
        endpoint,
        limit,
        list(besides),
    )
    ready = [
        WebhookDelivery(
            webhook_event_from(row[6:]),
            row[1],
            row[2],
            row[3],
            row[4],
            row[5] and SendFacts(*row[5]),
        )
        for row in rows[:limit]
        if row[0] <= 0
    ]
    return ready, rows[len(ready)][0] if len(rows) > len(ready) else None


async def record(
    database: Statements, account: int, endpoint: UUID, calls: Sequence[FinishedCall]
) -> float:
    """Write calls, and tell for how many seconds the endpoint has had no success."""
    # The type `finished_call` is the released nodes' too, so the bodies go beside it.
    bind = Arguments([account, endpoint, [call.response_body for call in calls]])
    types = "uuid integer timestamptz integer smallint boolean text text float8 timestamptz"
    rows = bind.rows([call[:-1] for call in calls], types)
    finished = f"array(select row(c.*)::finished_call from {rows} c)"
    sql = f"select record_calls($1, $2, {finished}, $3::text[])"
    seconds: float = await database.value(sql, *bind)
    return seconds


async def waiting(database: Statements, endpoint: UUID) -> int:
    count: int = await database.value(
        "select count(*) from deliveries where endpoint = $1", endpoint
    )
    return count
