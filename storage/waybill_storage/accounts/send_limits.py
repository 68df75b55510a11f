"""Limits on accepting an account's mail, or one stream's. The ledger's statement spends them."""

from collections.abc import Mapping
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple, TypedDict

from waybill_storage.accounts import streams
from waybill_storage.db.connection import Statements
from waybill_storage.db.database import Database
from waybill_storage.ledger.chain import AccountRef, Detail
from waybill_storage.messages import rollups

MAX_DAILY = 1_000_000_000


class SendLimits(NamedTuple):
    rate: tuple[int, float] | None  # messages, in so many seconds
    daily: int | None
    sent_today: int  # counted only while there is a limit
    today: date


class SendLimitChanges(TypedDict, total=False):
    """None removes a limit. A limit that is not named stays as it is."""

    rate: tuple[int, float] | None
    daily: int | None


COLUMNS = """
    case when rate_count is not null then (rate_count, rate_seconds) end, daily_limit,
    case when counted_at >= current_date then sent_that_day else 0 end, current_date
"""


async def of(database: Statements, account: int, stream: str | None = None) -> SendLimits:
    """Return the limits of the whole account, or those that a stream has of its own."""
    if stream is None:
        sql = f"select {COLUMNS} from (select) always left join allowances on account = $1"
        [row] = await database.fetch(sql, account)
    else:
        sql = f"""
            select {COLUMNS} from (select) always
            left join stream_allowances on account = $1 and stream = $2
        """
        [row] = await database.fetch(sql, account, stream)
    return SendLimits(*row)


async def accepted(database: Statements, account: int, first: date, last: date) -> int:
    """Count the messages accepted from the UTC day `first` to `last`, both included."""
    [tally] = await rollups.tallies(database, account, _bounds(first, last))
    return sum(tally)


async def change(
    transaction: Statements,
    account_ref: AccountRef,
    wanted: SendLimitChanges,
    stream: str | None = None,
) -> Detail | None:
    """Change the limits, and return what to record. Return None if they are the same as before."""
    account = account_ref.number
    await transaction.fetch("select from accounts where number = $1 for no key update", account)
    old = await of(transaction, account, stream)
    new = old._replace(rate=wanted.get("rate", old.rate), daily=wanted.get("daily", old.daily))
    if new == old:
        return None
    await _start_counting(transaction, account, old.today, stream)
    table, where = (
        ("stream_allowances", "stream = $6") if stream else ("allowances", "$6::text is null")
    )
    await transaction.fetch(
        f"""
        update {table} set rate_count = $2, rate_seconds = $3, daily_limit = $4,
            tokens = case when $5 then 'infinity' else tokens end
        where account = $1 and {where}
        """,
        account,
        *(new.rate or (None, None)),
        new.daily,
        new.rate != old.rate,
        stream,
    )
    if stream is None and new.rate != old.rate:  # the default stream may have the account's rate
        sql = "update stream_allowances set tokens = 'infinity' "
        sql += "where account = $1 and rate_count is null"
        await transaction.fetch(sql, account)
    await _stop_counting_unless_limited(transaction, account)
    # The chain's canonical JSON is kept free of fractions.
    rate = new.rate and {"messages": new.rate[0], "milliseconds": round(new.rate[1] * 1000)}
    return {"rate": rate, "daily": new.daily} | ({"stream": stream} if stream else {})


def _bounds(first: date, last: date) -> list[datetime]:
    return [datetime.combine(day, time(), UTC) for day in (first, last + timedelta(days=1))]


async def _start_counting(
    transaction: Statements, account: int, today: date, stream: str | None
) -> None:
    """Make the missing counters, from the mail accepted earlier today, and lock them all."""
    tallies = await rollups.by_stream(transaction, account, _bounds(today, today)[0])
    sent = {slug: sum(tally) for slug, tally in tallies.items()}
    await transaction.fetch(
        """
        insert into allowances (account, sent_that_day) values ($1, $2)
        on conflict (account) do update set account = $1
        """,
        account,
        await accepted(transaction, account, today, today),
    )
    for slug in {stream or streams.DEFAULT, streams.DEFAULT}:
        await transaction.fetch(
            """
            insert into stream_allowances (account, stream, sent_that_day) values ($1, $2, $3)
            on conflict do nothing
            """,
            account,
            slug,
            sent.get(slug, 0),
        )


async def _stop_counting_unless_limited(transaction: Statements, account: int) -> None:
    """Without a row, accepting mail takes no lock."""
    await transaction.fetch(
        """
        delete from allowances where account = $1 and num_nonnulls(rate_count, daily_limit) = 0
        and not exists (
            select from stream_allowances
            where account = $1 and num_nonnulls(rate_count, daily_limit) > 0
        )
        """,
        account,
    )


async def spend(database: Database, account: int, by_stream: Mapping[str, int]) -> str | None:
    """Spend the allowance for all of these messages or for none. Return the limit that refuses."""
    async with database.transaction() as transaction:
        await transaction.script("savepoint unspent")
        for stream, count in by_stream.items():
            sql = "select spend_allowance($1, $2, $3) from allowances where account = $1"
            if (rows := await transaction.fetch(sql, account, count, stream)) and rows[0][0]:
                await transaction.script("rollback to unspent")
                return str(rows[0][0])
    return None
