"""Holds, which keep mail from leaving. Triggers notify the schedulers of each change."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from waybill_storage.db.connection import Connection, Statements
from waybill_storage.ledger import events
from waybill_storage.ledger.chain import NewEvent
from waybill_storage.queue.selection import Selection

Reason = Literal["paused", "suspended", "guard"]

LIFT_SECONDS = 600  # lifting rewrites every row that was set aside


class Hold(NamedTuple):
    reason: Reason
    selection: Selection
    created_at: datetime


async def in_force(database: Statements) -> list[Hold]:
    rows = await database.fetch(
        "select reason, created_at, account, key_id, tag, destination from holds order by id"
    )
    return [Hold(reason, Selection(*columns), at) for reason, at, *columns in rows]


async def place(
    database: Statements, reason: Reason, selection: Selection, audit: Sequence[NewEvent]
) -> bool:
    """Place a hold. Return False, and record nothing, if the same hold is in force already."""
    return await events.record(
        database,
        audit,
        "insert into holds (reason, account, key_id, tag, destination) "
        "values ($1, $2, $3, $4, $5) on conflict do nothing",
        reason,
        *selection,
    )


async def lift(
    transaction: Connection, reason: Reason, selection: Selection, audit: Sequence[NewEvent]
) -> bool:
    """Lift the hold with exactly this reason and selection. Return False if there is none."""
    lifted = await transaction.fetch(
        """
        delete from holds where reason = $1 and (account, key_id, tag, destination)
            is not distinct from ($2::integer, $3::uuid, $4::text, $5::text)
        returning id
        """,
        reason,
        *selection,
        seconds=LIFT_SECONDS,
    )
    if lifted:  # a statement later, so that no chain is locked while the mail is being freed
        await events.append(transaction, audit)
    return bool(lifted)
