"""Reading the database's clock, and mending the due times that a jump of it left behind."""

from datetime import datetime
from uuid import UUID

from waybill_storage.db.database import Database


async def read(database: Database) -> datetime:
    moment: datetime = await database.value("select clock_timestamp()")
    return moment


async def first_due(database: Database, account: int, id: UUID) -> datetime | None:
    sql = "select since from queue where account = $1 and id = $2"
    since: datetime | None = await database.value(sql, account, id)
    return since


async def bring_back(database: Database, longest_wait: float, limit: int) -> int:
    """Make mail due again that was accepted or deferred in what is now the future.

    Such mail waits longer than its schedule and any retry can explain. Return how much there was.
    """
    rows = await database.fetch(
        """
        with stranded as (
            select q.account, q.id, m.due from queue q, lateral (
                select greatest(scheduled_at, now()) as due from messages
                where account = q.account and id = q.id limit 1
            ) m
            where q.node is null and q.due_at > now() + interval '1 minute'
              and (q.since > now() or q.due_at > now() + make_interval(secs => $1))
              and (q.since > m.due + interval '1 minute'
                   or q.due_at > m.due + make_interval(secs => $1))
            limit $2 for update of q skip locked
        )
        update queue q set due_at = s.due, since = least(q.since, s.due)
        from stranded s where q.account = s.account and q.id = s.id
        returning announce_lane(q.lane, q.due_at) is null
        """,
        longest_wait,
        limit,
    )
    return len(rows)


async def bring_back_the_rest(database: Database, longest_wait: float) -> None:
    """Do the same for webhook deliveries, failing endpoints and accounts' allowances."""
    await database.fetch(
        """
        with moved as (
            update deliveries set due_at = now()
            where due_at > now() + interval '1 minute'
              and (failures = 0 or due_at > now() + make_interval(secs => $1))
            returning endpoint
        )
        select pg_notify('waybill', 'webhook ' || endpoint) is null
        from (select distinct endpoint from moved) endpoints
        """,
        longest_wait,
    )
    for table, column in (
        ("endpoints", "failing_since"),
        ("allowances", "counted_at"),
        ("stream_allowances", "counted_at"),
    ):
        await database.fetch(
            f"update {table} set {column} = now() where {column} > now() + interval '1 minute'"
        )
