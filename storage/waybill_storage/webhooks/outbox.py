"""Reading and replaying the outbox, whose messages are references to events."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple
from uuid import UUID

from waybill_storage.db.connection import Statements
from waybill_storage.db.database import Arguments
from waybill_storage.ids import first_id_at, show_id
from waybill_storage.ledger import checkpoints
from waybill_storage.ledger.checkpoints import Checkpoint
from waybill_storage.messages.tail import EVENT_COLUMNS, WITH_MESSAGE, MessageEvent
from waybill_storage.messages.ties import UNTIED, Ties
from waybill_storage.webhooks.endpoints import WebhookEndpoint

MAX_REPLAY_EVENTS = 100_000
SWEEP_ROWS = 2000

OutboxStatus = Literal["pending", "dispatched", "expired"]


class WebhookEvent(NamedTuple):
    id: UUID
    type: str
    at: datetime
    seq: int
    event: MessageEvent | None  # None once retention has dropped its event
    account: str
    checkpoint: Checkpoint | None
    account_detail: str | None  # of an event that is not a message's


class WebhookCall(NamedTuple):
    number: int
    endpoint: UUID
    status: str
    code: int | None
    latency_ms: int | None
    error: str | None
    replayed: bool
    at: datetime
    response_body: str | None


class OutboxMessage(NamedTuple):
    webhook_event: WebhookEvent
    status: OutboxStatus
    attempt_number: int
    failure: WebhookCall | None  # the latest of its failed calls that no success has followed


WEBHOOK_EVENT = f"""
    o.id, o.type, o.at, o.seq, (
        select ({EVENT_COLUMNS}) from events e, {WITH_MESSAGE}
        where e.account = o.account and e.seq = o.seq and e.id = o.id
    ), coalesce(o.origin, (select id from accounts where number = o.account)), (
        select ({checkpoints.COLUMNS}) from checkpoints c
        where o.type = 'checkpoint.signed' and c.account = o.account and c.seq = o.seq
    ), (
        select detail from events e
        where o.type like '%.%' and e.seq = o.seq and e.id = o.id
          and e.account = coalesce((select number from accounts where id = o.origin), o.account)
    )
"""
_CALL_COLUMNS = ", ".join(WebhookCall._fields)
_UNMENDED = """
    c.status <> 'success' and not exists (
        select from calls later
        where (later.account, later.id, later.endpoint) = (c.account, c.id, c.endpoint)
          and later.number > c.number
    )
"""
_PENDING = "exists (select from deliveries d where d.account = o.account and d.id = o.id)"
_HAS_STATUS = {
    "pending": _PENDING,
    "expired": f"o.expired and not {_PENDING}",
    "dispatched": f"not o.expired and not {_PENDING}",
}


def webhook_event_from(values: Sequence[Any]) -> WebhookEvent:
    id, type, at, seq, event, account, checkpoint, detail = values
    event, checkpoint = event and MessageEvent(*event), checkpoint and Checkpoint(*checkpoint)
    return WebhookEvent(id, type, at, seq, event, show_id("acc", account), checkpoint, detail)


async def page(
    database: Statements,
    account: int,
    limit: int,
    *,
    id: UUID | None = None,
    before: UUID | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    types: Sequence[str] = (),
    statuses: Sequence[OutboxStatus] = (),
    failed: bool | None = None,
    ties: Ties = UNTIED,
) -> list[OutboxMessage]:
    bind = Arguments()
    failures = f"calls c where c.account = o.account and c.id = o.id and {_UNMENDED}"
    if ties:
        own = f"select id from endpoints where account = {bind(account)} and {ties.including(bind)}"
        failures += f" and c.endpoint in ({own})"
    tests = {"account =": account, "id =": id, "id <": before, "at >=": since, "at <": until}
    conditions = [f"o.{test} {bind(value)}" for test, value in tests.items() if value is not None]
    if since:  # an event's id is never older than its time, so this only shortens the walk
        conditions.append(f"o.id >= {bind(first_id_at(since))}")
    if ties:
        conditions.append(f"within_ties(o.account, o.seq, {', '.join(map(bind, ties))})")
    if types:
        conditions.append(f"o.type = any ({bind(types)})")
    if statuses:
        conditions.append(f"({' or '.join(_HAS_STATUS[status] for status in statuses)})")
    if failed is not None:
        conditions.append(f"{'' if failed else 'not '}exists (select from {failures})")
    rows = await database.fetch(
        f"""
        select case when {_PENDING} then 'pending'
                    when expired then 'expired' else 'dispatched' end,
               (select coalesce(max(number), 0) from calls where account = o.account and id = o.id),
               (select ({_CALL_COLUMNS}) from {failures} order by c.at desc limit 1),
               {WEBHOOK_EVENT}
        from (
            select * from outbox o where {" and ".join(conditions)}
            order by o.id desc limit {bind(limit)}
        ) o
        order by o.id desc
        """,
        *bind,
    )
    return [
        OutboxMessage(webhook_event_from(event), status, number, failure and WebhookCall(*failure))
        for status, number, failure, *event in rows
    ]


async def calls(database: Statements, account: int, id: UUID) -> list[WebhookCall]:
    rows = await database.fetch(
        f"select {_CALL_COLUMNS} from calls where account = $1 and id = $2 "
        "order by number, at, endpoint",
        account,
        id,
    )
    return [WebhookCall(*row) for row in rows]


async def replay_message(database: Statements, account: int, id: UUID, within: Ties) -> int | None:
    """Queue an event again for each active endpoint that subscribes to its type.

    Return the number of deliveries, or None if the outbox has no such event.
    """
    bind = Arguments([account, id])
    enqueued: int | None = await database.value(
        f"""
        select replay_notices(array[(account, id, seq, type, at)::notice], array(
            select id from endpoints
            where account = $1 and o.type = any (types) and {within.including(bind)}
        ))
        from outbox o where account = $1 and id = $2
        """,
        *bind,
    )
    return enqueued


async def replay_range(
    database: Statements,
    account: int,
    endpoint: WebhookEndpoint,
    types: Sequence[str],
    since: datetime,
    until: datetime | None,
) -> int | None:
    """Queue a range of events again for one endpoint. Return None if there are too many.

    The events come from the chain, so they include those that a disabled endpoint missed.
    """
    whose = "account = $1"
    if endpoint.all_accounts:  # the last test lets the planner use the index of rare types
        whose = "account = any (array(select number from accounts) || $1::integer) "
        whose += "and type not in ('accepted', 'attempted', 'delivered')"
    enqueued: int | None = await database.value(
        f"""
        with found as materialized (
            select (account, id, seq, type, at)::notice as notice from events
            where {whose} and type = any ($3) and at >= $4
              and at < coalesce($5, 'infinity'::timestamptz)
            limit {MAX_REPLAY_EVENTS + 1}
        )
        select replay_notices(array(select notice from found), array[$2::uuid])
        where (select count(*) from found) <= {MAX_REPLAY_EVENTS}
        """,
        account,
        endpoint.id,
        types,
        since,
        until,
    )
    return enqueued


async def remove_old(database: Statements, before: datetime) -> None:
    """Delete old outbox messages that are no longer pending, and their calls."""
    sql = f"""
        with old as (
            select o.* from accounts, lateral (
                select account, id from outbox o
                where account = number and id < $1 and not {_PENDING}
                limit {SWEEP_ROWS} for update skip locked
            ) o
            limit {SWEEP_ROWS}
        ), uncalled as (
            delete from calls c using old where c.account = old.account and c.id = old.id
        )
        delete from outbox o using old where o.account = old.account and o.id = old.id returning 1
    """
    while len(await database.fetch(sql, first_id_at(before))) == SWEEP_ROWS:
        pass
