"""Holds, which keep mail from leaving. Triggers notify the schedulers of each change."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from waybill_storage.db.connection import Connection, Statements
from waybill_storage.db.database import Arguments
from waybill_storage.ledger import events
from waybill_storage.ledger.chain import NewEvent
from waybill_storage.queue.selection import Selection

Reason = Literal["paused", "suspended", "guard", "restored"]

LIFT_SECONDS = 600  # lifting rewrites every row that was set aside
_STORED = Selection._fields.index("restored")


class Hold(NamedTuple):
    reason: Reason
    selection: Selection
    created_at: datetime


async def in_force(database: Statements) -> list[Hold]:
    rows = await database.fetch(
        """
        select reason, created_at, account, key_id, tag, destination, stream,
               nullif(reason = 'restored', false)
        from holds order by id
        """
    )
    return [Hold(reason, Selection(*columns), at) for reason, at, *columns in rows]


async def place(
    database: Statements, reason: Reason, selection: Selection, audit: Sequence[NewEvent]
) -> bool:
    """Place a hold. Return False, and record nothing, if the same hold is in force already."""
    return await events.record(
        database,
        audit,
        "insert into holds (reason, account, key_id, tag, destination, stream) "
        "values ($1, $2, $3, $4, $5, $6) on conflict do nothing",
        reason,
        *selection[:_STORED],
    )


async def lift(
    transaction: Connection, reason: Reason, selection: Selection, audit: Sequence[NewEvent]
) -> bool:
    """Lift the hold with exactly this reason and selection. Return False if there is none."""
    lifted = await transaction.fetch(
        """
        delete from holds where reason = $1 and (account, key_id, tag, destination, stream)
            is not distinct from ($2::integer, $3::uuid, $4::text, $5::text, $6::text)
        returning id
        """,
        reason,
        *selection[:_STORED],
        seconds=LIFT_SECONDS,
    )
    if lifted:  # a statement later, so that no chain is locked while the mail is being freed
        await events.append(transaction, audit)
    return bool(lifted)


async def lift_all(transaction: Connection, reason: Reason, account: int) -> bool:
    """Lift an account's holds that have this reason. Return False if there is none."""
    sql = "delete from holds where reason = $1 and account = $2 returning id"
    return bool(await transaction.fetch(sql, reason, account, seconds=LIFT_SECONDS))


async def hold_restored(transaction: Connection) -> dict[int, int]:
    """Set aside all waiting mail, with a hold for each account. Return how many each has.

    Mail that comes later is not held. No node may be running.
    """
    await transaction.script(
        """
        update nodes set dead = true;
        insert into holds (reason, account) select distinct 'restored', account from queue
        on conflict do nothing;
        update queue q set hold = h.id from holds h
        where h.reason = 'restored' and h.account = q.account
        """,
        LIFT_SECONDS,
    )
    rows = await transaction.fetch("select account, count(*) from queue group by 1")
    return {row[0]: row[1] for row in rows}


async def release_restored(database: Statements, selection: Selection) -> None:
    argument = Arguments()
    await database.fetch(
        f"""
        with freed as (
            update queue q
            set hold = null, since = case when due_at <= now() then now() else since end
            where {selection._replace(restored=True).condition(argument)}
        )
        select pg_notify('waybill', 'review') is null
        """,
        *argument,
        seconds=LIFT_SECONDS,
    )


async def drop_empty_restores(database: Statements) -> None:
    await database.fetch(
        """
        delete from holds h
        where reason = 'restored' and not exists (select from queue where hold = h.id)
        """
    )
