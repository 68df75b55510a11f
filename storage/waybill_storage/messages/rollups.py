"""Counts of messages, for statistics.

Each change of status adds a row to `shifts`, and housekeeping folds those into the rollups. A read
adds the rows that are not folded yet, so it is exact.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from uuid import UUID

from waybill_storage.db.connection import Statements
from waybill_storage.db.database import Database
from waybill_storage.ids import first_id_at

FOLD_ROWS = 20_000
BREAKDOWNS_KEPT = timedelta(days=732)  # a read covers two periods of a year, in any zone
PENDING, UNDELIVERED = -1, -2  # the buckets that are not times
EXACT_BELOW, BUCKET_RATIO = 32, 1.08  # as `bucket_of` in the schema

Histogram = dict[int, int]


class Tally(NamedTuple):
    pending: int = 0
    delivered: int = 0
    bounced: int = 0
    complained: int = 0
    failed: int = 0
    rejected: int = 0


_STATUSES = ", ".join(Tally._fields)
_STATUSES_OF_A_SHIFT = ", ".join(f"amount * (f.status = '{s}')::integer" for s in Tally._fields)
_SUMS = ", ".join(f"sum({status})::bigint" for status in Tally._fields)
_OF_DOMAIN_AND_STREAM = "($2::uuid is null or domain_id = $2) and ($3::text is null or stream = $3)"


def _quarter(moment: datetime) -> int:
    return int(moment.timestamp()) // 900


def _first_whole_day(start: datetime) -> int:
    return math.ceil(_quarter(start) / 96)


async def fold(database: Database) -> None:
    while await database.value("select fold_shifts($1)", FOLD_ROWS) == FOLD_ROWS:
        pass


async def remove_old(database: Database, now: datetime) -> None:
    sql = "delete from breakdowns where quarter < $1"
    await database.fetch(sql, _quarter(now - BREAKDOWNS_KEPT), seconds=600)


async def tallies(
    database: Statements,
    account: int,
    bounds: Sequence[datetime],
    domain: UUID | None = None,
    stream: str | None = None,
    tag: str | None = None,
) -> list[Tally]:
    """Count the messages created in each interval between two consecutive `bounds`."""
    quarters = [_quarter(bound) for bound in bounds]
    folded = "tallies where account = $1 and domain_id = rollup_of($2)"
    if stream is not None or tag is not None:
        folded = f"""
            breakdowns where account = $1 and kind = '{"all" if tag is None else "tag"}'
            and name = coalesce($7::text, '') and {_OF_DOMAIN_AND_STREAM}
        """
    rows = await database.fetch(
        f"""
        select width_bucket(quarter, $4::integer[]) - 1, {_SUMS} from (
            select quarter, {_STATUSES} from {folded}
            union all
            select f.quarter, {_STATUSES_OF_A_SHIFT} from shifts s, shift_facts(s) f
            where s.account = $1 and ($7::text is null or $7 = any (f.tags))
              and {_OF_DOMAIN_AND_STREAM}
        ) counted
        where quarter >= $5 and quarter < $6
        group by 1
        """,
        account,
        domain,
        stream,
        quarters,
        quarters[0],
        quarters[-1],
        tag,
    )
    found = {number: Tally(*counts) for number, *counts in rows}
    return [found.get(number, Tally()) for number in range(len(bounds) - 1)]


async def by_account(
    database: Statements, accounts: Sequence[int], start: datetime
) -> dict[int, Tally]:
    """Count each account's mail created since `start`, which is on a quarter of an hour."""
    rows = await database.fetch(
        f"""
        select account, {_SUMS} from (
            select account, {_STATUSES} from daily_tallies where account = any ($1) and day >= $3
            union all
            select account, {_STATUSES} from tallies
            where account = any ($1) and domain_id = every_domain()
              and quarter >= $2 and quarter < $3 * 96
            union all
            select s.account, {_STATUSES_OF_A_SHIFT} from shifts s, shift_facts(s) f
            where s.account = any ($1) and f.quarter >= $2
        ) counted
        group by 1
        """,
        accounts,
        _quarter(start),
        _first_whole_day(start),
    )
    return dict.fromkeys(accounts, Tally()) | {number: Tally(*counts) for number, *counts in rows}


async def by_stream(database: Statements, account: int, start: datetime) -> dict[str, Tally]:
    """Count each stream's mail created since `start`.

    Whole quarters of an hour come from the rollups. Only the part before the first of them is
    counted message by message.
    """
    quarter = math.ceil(start.timestamp() / 900)
    rows = await database.fetch(
        """
        select stream, status, sum(amount)::bigint from (
            select stream, status, amount from stream_tallies where account = $1 and quarter >= $2
            union all
            select f.stream, f.status, amount from shifts s, shift_facts(s) f
            where s.account = $1 and s.id >= $4
            union all
            select f.stream, f.status, 1
            from statuses s, shift_facts((null, s.account, s.id, 1, s.status, null)::shifts) f
            where s.account = $1 and s.id >= $3 and s.id < $4
        ) counted
        group by 1, 2
        """,
        account,
        quarter,
        first_id_at(start),
        first_id_at(datetime.fromtimestamp(quarter * 900, UTC)),
    )
    counts: dict[str, dict[str, int]] = defaultdict(dict)
    for stream, status, amount in rows:
        counts[stream][status] = amount
    return {stream: Tally(**each) for stream, each in counts.items()}


async def histograms(
    database: Statements, account: int, start: datetime, domain: UUID | None, stream: str | None
) -> dict[tuple[str, str], Histogram]:
    """Return delivery times by provider and by tag, for messages created since `start`.

    Whole UTC days come from `histograms`. The quarters before the first come from `breakdowns`.
    """
    first_day = _first_whole_day(start)
    rows = await database.fetch(
        f"""
        with wanted as not materialized (
            select * from histograms
            where account = $1 and domain_id = rollup_of($2) and stream = coalesce($3, '')
        )
        select kind, name, bucket::integer, sum(amount)::bigint from (
            select kind, name, key as bucket, value::bigint as amount
            from wanted, jsonb_each(buckets)
            where span = 1 and day >= $4 and day < $5 or span = 32 and day >= $5
            union all
            select kind, name, key, value::bigint from wanted w, lateral (
                select times || jsonb_build_object(
                    {PENDING}, pending, {UNDELIVERED}, bounced + complained + failed + rejected
                ) as counts
                from breakdowns b
                where b.account = $1 and (b.kind, b.name) = (w.kind, w.name)
                  and quarter >= $6 and quarter < $4 * 96 and {_OF_DOMAIN_AND_STREAM}
                offset 0
            ) early, jsonb_each(counts)
            where span = 1 and day = $4 - 1
            union all
            select kind, name, f.bucket::text, amount
            from shifts s, shift_facts(s) f, names_of(f.provider, f.tags)
            where s.account = $1 and f.quarter >= $6 and {_OF_DOMAIN_AND_STREAM}
        ) counted
        group by kind, name, bucket having sum(amount) <> 0
        """,
        account,
        domain,
        stream,
        first_day,
        math.ceil(first_day / 32) * 32,
        _quarter(start),
    )
    found: dict[tuple[str, str], Histogram] = defaultdict(dict)
    for kind, name, bucket, amount in rows:
        found[kind, name][bucket] = amount
    return found


async def sent_by_domain(database: Statements, account: int) -> dict[UUID, int]:
    rows = await database.fetch(
        """
        select domain_id, sum(amount)::bigint from (
            select h.domain_id, value::bigint as amount
            from domains d, histograms h, jsonb_each(buckets)
            where d.account = $1 and h.account = $1 and h.domain_id = d.id
              and stream = '' and span = 32 and kind = 'provider'
            union all
            select f.domain_id, amount from shifts s, shift_facts(s) f where s.account = $1
        ) counted
        group by 1
        """,
        account,
    )
    return {row[0]: row[1] for row in rows}


async def recent_outcomes(database: Statements, account: int, domain: UUID) -> tuple[int, int]:
    """Count a domain's deliveries of the last 30 days, and the complaints among them."""
    counts: tuple[int, int] = await database.value(
        """
        select (coalesce(sum(delivered + complained), 0), coalesce(sum(complained), 0)) from tallies
        where account = $1 and domain_id = $2
          and quarter >= extract(epoch from now() - interval '30 days')::bigint / 900
        """,
        account,
        domain,
    )
    return counts
