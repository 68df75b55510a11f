"""Reading a chain's message events for live tails, and limiting how many tails are open."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from waybill_storage.db.connection import Statements
from waybill_storage.db.database import Arguments
from waybill_storage.ledger.entries import Status
from waybill_storage.messages.search import MessageFilter

ROWS = 200
MAX_EVENTS_SCANNED = 5000  # events that one read may look through
RECENT = 50_000  # how far back a replay looks


class MessageEvent(NamedTuple):
    """An event, with its message as it stands now."""

    seq: int
    id: UUID
    type: str
    at: datetime
    detail: str | None
    message: UUID
    recipient: str
    subject: str | None
    status: Status
    stream: str
    tags: list[str]
    sender: str
    metadata: dict[str, str]


class EventPage(NamedTuple):
    events: list[MessageEvent]
    cursor: int
    more: bool


EVENT_COLUMNS = """
    e.seq, e.id, e.type, e.at, e.detail, e.message, recipient, subject, s.status, stream, tags,
    sender, metadata
"""
WITH_MESSAGE = """
    lateral (select * from messages where account = e.account and id = e.message limit 1) m,
    lateral (select * from statuses where account = e.account and id = e.message limit 1) s
"""


def _matching(account: int, filter: MessageFilter, bind: Arguments) -> str:
    conditions = [f"e.account = {bind(account)}", *filter.conditions(bind, account)]
    return f"select {EVENT_COLUMNS} from events e, {WITH_MESSAGE} where {' and '.join(conditions)}"


async def after(
    database: Statements, account: int, filter: MessageFilter, cursor: int
) -> EventPage:
    bind = Arguments([account, cursor, cursor + MAX_EVENTS_SCANNED])
    rows = await database.fetch(
        f"""
        select head.seq, found.* from chain_heads head left join (
            {_matching(account, filter, bind)} and e.seq > $2 and e.seq <= $3
            order by e.seq limit {ROWS}
        ) found on true
        where head.account = $1 order by found.seq
        """,
        *bind,
    )
    head = rows[0][0] if rows else cursor
    events = [MessageEvent(*fields) for _, *fields in rows if fields[0]]
    reached = events[-1].seq if len(events) == ROWS else min(head, cursor + MAX_EVENTS_SCANNED)
    return EventPage(events, max(reached, cursor), reached < head)


async def start_of_last(
    database: Statements, account: int, filter: MessageFilter, count: int
) -> int:
    """Return the cursor just before the last `count` matching events."""
    bind = Arguments([account, count])
    cursor: int = await database.value(
        f"""
        select coalesce((
            select min(seq) - 1 from (
                {_matching(account, filter, bind)} and e.seq > head.seq - {RECENT}
                order by e.seq desc limit $2
            ) found
        ), head.seq)
        from chain_heads head where head.account = $1
        """,
        *bind,
    )
    return cursor


async def take_slot(database: Statements, account: int, id: UUID, node: UUID, limit: int) -> bool:
    return bool(await database.value("select open_tail($1, $2, $3, $4)", account, id, node, limit))


async def free_slots(database: Statements, ids: Collection[UUID]) -> None:
    await database.fetch("delete from tails where id = any ($1)", list(ids))
