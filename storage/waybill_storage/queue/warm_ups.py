"""Where each new source stands on its ramp at each provider, for the whole cluster."""

from datetime import date
from typing import NamedTuple

from waybill_storage.db.connection import Connection, Statements


class RampKey(NamedTuple):
    source: str
    provider: str


class RampState(NamedTuple):
    day: date
    step: int = 0
    sent: int = 0
    sent_urgent: int = 0  # the transactional part of that
    deferred: int = 0


class RampDay(NamedTuple):
    today: date  # in UTC, by the database's clock
    seconds_left: float


_COLUMNS = ", ".join(RampState._fields)


async def today(database: Statements) -> RampDay:
    return RampDay(*await database.value("select (now()::date, seconds_until(now()::date + 1))"))


async def states(database: Statements) -> dict[RampKey, RampState]:
    rows = await database.fetch(f"select source, provider, {_COLUMNS} from warm_ups order by 1, 2")
    return {RampKey(source, provider): RampState(*rest) for source, provider, *rest in rows}


async def lock(transaction: Connection, key: RampKey) -> RampState:
    rows = await transaction.fetch(
        f"""
        insert into warm_ups (source, provider, day) values ($1, $2, now()::date)
        on conflict (source, provider) do update set step = warm_ups.step returning {_COLUMNS}
        """,
        *key,
    )
    return RampState(*rows[0])


async def save(transaction: Connection, key: RampKey, state: RampState, full: list[int]) -> None:
    """`full` has the priorities that have no room left. It explains why their mail waits."""
    await transaction.fetch(
        f"""
        update warm_ups set ({_COLUMNS}, full_priorities) = ($3, $4, $5, $6, $7, $8::integer[])
        where source = $1 and provider = $2
        """,
        *key,
        *state,
        full,
    )


async def adjust(database: Statements, key: RampKey, change: RampState) -> None:
    """Add to a day's counts, unless that day is over."""
    await database.fetch(
        """
        update warm_ups
        set sent = greatest(sent + $4, 0), sent_urgent = greatest(sent_urgent + $5, 0),
            deferred = deferred + $6,
            full_priorities = case when $4 < 0 then '{}' else full_priorities end
        where source = $1 and provider = $2 and day = $3
        """,
        *key,
        change.day,
        change.sent,
        change.sent_urgent,
        change.deferred,
    )
