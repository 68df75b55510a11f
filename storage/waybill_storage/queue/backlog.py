"""The queue for an operator: counting mail, listing it in batches, and retrying it now."""

from collections.abc import AsyncIterator, Collection, Sequence
from datetime import datetime
from typing import Literal, NamedTuple
from uuid import UUID

from waybill_storage.db.connection import Row
from waybill_storage.db.database import SNAPSHOT, Arguments, Database
from waybill_storage.queue.selection import EVERYTHING, Selection

AGE_MINUTES = (5, 10, 20, 40, 80, 160, 320, 640, 1280)
BATCH = 2000
SCAN_SECONDS = 300

# `since` is when mail was first due, so it lies ahead for just as long as `scheduledAt` does.
_DEFERRED = "q.node is null and q.due_at > now() and q.since <= now()"

SourceStop = Literal["disabled", "capped", "warming"]


class QueueBucket(NamedTuple):
    """Mail for one destination from one source, in one band of age."""

    destination: str
    source: str
    band: int  # 0 is scheduled mail, and 1 is younger than the first of AGE_MINUTES
    messages: int
    deferred: int
    since: datetime
    domains: list[str]  # those with the most mail
    held: int  # as far as a node has met it, which it does when the mail falls due
    postponed: str | None  # why one sender's mail is held back there
    next_retry: datetime | None


class DestinationState(NamedTuple):
    """How a destination is served from one source."""

    width: int | None = None
    max_width: int | None = None
    cause: str | None = None
    suspended_until: datetime | None = None
    last_error: str | None = None


STATE_COLUMNS = """
    width, most_width, cause, case when suspended_until > now() then suspended_until end, last_error
"""


class QueueShare(NamedTuple):
    """One account's waiting mail in one stream: for one destination, or with None for all."""

    destination: str | None
    account_id: UUID
    account_name: str
    stream: str
    messages: int
    since: datetime | None  # None if all of it is scheduled


async def _scan(database: Database, sql: str, *arguments: object) -> list[Row]:
    async with database.transaction(SNAPSHOT) as snapshot:
        await snapshot.script("set local enable_seqscan = on")
        return await snapshot.fetch(sql, *arguments, seconds=SCAN_SECONDS)


async def buckets(database: Database, selection: Selection) -> list[QueueBucket]:
    argument = Arguments()
    edges = [0, *AGE_MINUTES]
    rows = await _scan(
        database,
        f"""
        select coalesce(p.destination, domain), source, band, sum(messages)::bigint,
               sum(deferred)::bigint, min(since),
               (array_agg(domain order by messages desc, domain))[:3],
               sum(held)::bigint, min(postponed), min(next_retry)
        from (
            select q.domain, q.source,
                   {len(edges)} - width_bucket(q.since, array(
                       select now() - make_interval(mins => edge)
                       from unnest({argument(edges)}::integer[]) edge order by 1
                   )) as band,
                   count(*) as messages, count(*) filter (where {_DEFERRED}) as deferred,
                   min(q.since) as since, count(q.hold) as held, min(q.postponed) as postponed,
                   min(q.due_at) filter (where {_DEFERRED}) as next_retry
            from queue q where {selection.condition(argument)}
            group by 1, 2, 3
        ) counted
        left join placements p using (domain)
        group by 1, 2, 3
        """,
        *argument,
    )
    return [QueueBucket(*row) for row in rows]


async def largest_shares(
    database: Database, selection: Selection, names: Sequence[str], limit: int
) -> list[QueueShare]:
    """Return who has the most mail: `limit` of all, and three for each named destination."""
    argument = Arguments([names, limit])
    rows = await _scan(
        database,
        f"""
        with counted as (
            select case when destination = any ($1) then destination end as destination,
                   account, stream, count(*) as messages, min(since) as since
            from (
                select coalesce(p.destination, q.domain) as destination, q.account,
                       case when q.since <= now() then q.since end as since,
                       coalesce(q.stream, (
                           select stream from messages where account = q.account and id = q.id
                       )) as stream
                from queue q left join placements p using (domain)
                where {selection.condition(argument)}
            ) waiting
            group by 1, 2, 3
        ), ranked as (
            select *, row_number() over (
                partition by destination order by messages desc, account, stream
            ) as place
            from (
                select * from counted where destination is not null
                union all
                select null, account, stream, sum(messages)::bigint, min(since)
                from counted group by account, stream
            ) shares
        )
        select destination, a.id, a.name, stream, messages, since
        from ranked join accounts a on a.number = account
        where place <= case when destination is null then $2 else 3 end
        order by place
        """,
        *argument,
    )
    return [QueueShare(*row) for row in rows]


async def destination_states(
    database: Database, names: Sequence[str]
) -> dict[tuple[str, str], DestinationState]:
    rows = await database.fetch(
        f"select name, source, {STATE_COLUMNS} from destinations where name = any ($1)", names
    )
    return {(name, source): DestinationState(*rest) for name, source, *rest in rows}


async def stopped_sources(
    database: Database, pairs: Collection[tuple[str, str]]
) -> dict[tuple[str, str], SourceStop]:
    """Return why a source sends nothing, or no bulk mail, to a destination, where that is so."""
    bind = Arguments()
    rows = await database.fetch(
        f"""
        select p.destination, p.source, case
            when disabled then 'disabled'
            when spent and day = current_date then 'capped'
            when (select day = current_date and full_priorities <> '{{}}' from warm_ups w
                  where w.source = p.source and provider in (p.destination, 'Other')
                  order by provider = 'Other' limit 1) then 'warming'
        end
        from {bind.rows(pairs, "text text")} p (destination, source)
        left join sources s on s.name = p.source
        """,
        *bind,
    )
    return {(destination, source): stop for destination, source, stop in rows if stop}


async def by_account(database: Database, selection: Selection) -> dict[int, int]:
    """How many of the selected messages each account has, if it has any."""
    argument = Arguments()
    condition = selection.condition(argument)
    sql = f"select q.account, count(*) from queue q where {condition} group by 1 order by 1"
    return {row[0]: row[1] for row in await _scan(database, sql, *argument)}


async def accounts_waiting_for(database: Database, source: str) -> set[int]:
    sql = """
        select distinct split_part(lane, ' ', 1) from lane_heads where split_part(lane, ' ', 5) = $1
    """
    return {int(account) for (account,) in await database.fetch(sql, source, seconds=SCAN_SECONDS)}


async def batches(
    database: Database, account: int, selection: Selection
) -> AsyncIterator[list[UUID]]:
    """The selected mail that an account has now. Mail that arrives meanwhile is left alone."""
    last = await database.value(
        "select id from queue where account = $1 order by id desc limit 1", account
    )
    after = UUID(int=0)
    while last:
        argument = Arguments([account, after, last])
        rows = await database.fetch(
            f"""
            select q.id from queue q where q.account = $1 and q.id > $2 and q.id <= $3
            and {selection.condition(argument)}
            order by q.id limit {BATCH}
            """,
            *argument,
            seconds=SCAN_SECONDS,
        )
        if rows:
            yield [id for (id,) in rows]
        if len(rows) < BATCH:
            return
        after = rows[-1][0]


async def make_due(database: Database, account: int, ids: Sequence[UUID]) -> int:
    """Make these messages due now, if they are waiting for a retry. Return how many were."""
    rows = await database.fetch(
        f"""
        update queue set due_at = now() where ctid = any (array(
            select ctid from queue q where account = $1 and id = any ($2) and {_DEFERRED}
            for update skip locked
        ))
        returning 1
        """,
        account,
        ids,
    )
    return len(rows)


async def announce_flush(database: Database, selection: Selection) -> None:
    """Tell schedulers to rescan, and to end the suspensions that delay the selected mail."""
    if selection == EVERYTHING:
        await database.fetch("select pg_notify('waybill', 'review flush')")
        return
    await database.fetch("select pg_notify('waybill', 'review')")
    argument = Arguments()
    if selection == Selection(destination=selection.destination):  # with or without mail
        names = f"""
            select distinct destination from placements p
            where goes_to(p.domain, {argument(selection.destination)})
        """
    else:
        names = f"""
            select distinct destination from placements join queue q using (domain)
            where (q.postponed is not null or destination in (
                select name from destinations where suspended_until is not null
            ))
            and q.since <= now() and {selection.condition(argument)}
        """
    sql = f"select pg_notify('waybill', 'review flush ' || destination) from ({names}) names"
    await database.fetch(sql, *argument, seconds=SCAN_SECONDS)
