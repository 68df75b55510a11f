"""Removing what has grown old."""

from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from waybill_storage.db.database import Arguments, Database
from waybill_storage.ids import first_id_at
from waybill_storage.ledger import events
from waybill_storage.ledger.chain import NewEvent

GROUPS = 500
PRUNED_AT_ONCE = 20_000


class OwnRetention(NamedTuple):
    """In seconds. None follows the settings, and infinity is for ever."""

    bodies: float | None = None
    records: float | None = None


async def own_retentions(database: Database) -> dict[int, OwnRetention]:
    rows = await database.fetch(
        "select number, retain_bodies, retain_records from accounts "
        "where num_nonnulls(retain_bodies, retain_records) > 0"
    )
    return {account: OwnRetention(*rest) for account, *rest in rows}


async def remove_content(database: Database, now: datetime, seconds: float) -> None:
    """Remove the content of messages that settled `seconds` ago, or as their account says.

    A body that several messages share is removed with the last of them.
    """
    accounts = await database.fetch(
        """
        with ages as (
            select number, retain_bodies is not null as own,
                   $1::timestamptz - make_interval(secs => coalesce(retain_bodies, $2)) as before
            from accounts where retain_bodies is distinct from 'infinity'
        ), moved as (
            update content_horizon set at = greatest(at, $1 - make_interval(secs => $2))
        ), due as (
            select * from ages where extract(epoch from before) * 1000 > milliseconds_of((
                select group_id from bodies where account = number order by group_id limit 1
            ))
        ), moved_own as (
            insert into account_horizons as h select number, before from due where own order by 1
            on conflict (account) do update set at = greatest(h.at, excluded.at)
        )
        select number, before from due
        """,
        now,
        seconds,
    )
    for account, before in accounts:
        after: UUID | None = UUID(int=0)
        while after:
            after = await database.value(
                "select remove_content($1, $2, $3, $4, $5)",
                account,
                after,
                first_id_at(before),
                before,
                GROUPS,
            )


async def last_prunable(database: Database, account: int, start: int, before: datetime) -> int:
    """Return the last `seq` that may be pruned.

    Pruning stops before the first message that is unsettled, or that changed after `before`.
    """
    seq: int = await database.value(
        f"""
        with stretch as (
            select seq, type, message from events
            where account = $1 and seq > $2 and seq <= $2 + {PRUNED_AT_ONCE}
        )
        select case when not exists (select from stretch where type <> 'chain.pruned') then $2
        else coalesce((
            select min(seq) - 1 from stretch e where type = 'accepted' and (
                select status in ('queued', 'sending') or updated_at >= $3
                from statuses where account = $1 and id = e.message
            )
        ), $2 + {PRUNED_AT_ONCE}) end
        """,
        account,
        start,
        before,
    )
    return seq


async def prune(database: Database, account: int, start: int, stop: int, record: NewEvent) -> None:
    bind = Arguments([account, start, stop])
    event = f"({events.as_array(bind, [record])})[1]"
    await database.fetch(f"select prune($1, $2, $3, {event})", *bind, seconds=120)


async def remove_pruned_events(database: Database, account: int) -> None:
    await database.fetch(
        """
        delete from events
        where account = $1 and seq <= (select pruned_to from chain_heads where account = $1)
        """,
        account,
    )
