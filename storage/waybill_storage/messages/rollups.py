"""Counts of messages, for statistics.

Each change of status adds a row to `shifts`, and housekeeping folds those into the rollups. A read
adds the rows that are not folded yet, so it is exact.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, date, datetime
from typing import NamedTuple
from uuid import UUID

from waybill_storage.db.connection import Statements
from waybill_storage.db.database import Database
from waybill_storage.ids import first_id_at

FOLD_ROWS = 20_000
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


async def fold(database: Database) -> None:
    while await database.value("select fold_shifts($1)", FOLD_ROWS) == FOLD_ROWS:
        pass


async def tallies(
    database: Statements, account: int, bounds: Sequence[datetime], domain: UUID | None = None
) -> list[Tally]:
    """Count the messages created in each interval between two consecutive `bounds`."""
    quarters = [int(bound.timestamp()) // 900 for bound in bounds]
    rows = await database.fetch(
        f"""
        select width_bucket(quarter, $3::integer[]) - 1,
               {", ".join(f"sum({status})::bigint" for status in Tally._fields)}
        from (
            select quarter, {", ".join(Tally._fields)} from tallies
            where account = $1 and domain_id = rollup_of($2)
            union all
            select f.quarter,
                   {", ".join(f"amount * (f.status = '{s}')::integer" for s in Tally._fields)}
            from shifts s, shift_facts(s) f
            where s.account = $1 and ($2 is null or f.domain_id = $2)
        ) counted
        where quarter >= $4 and quarter < $5
        group by 1
        """,
        account,
        domain,
        quarters,
        quarters[0],
        quarters[-1],
    )
    found = {number: Tally(*counts) for number, *counts in rows}
    return [found.get(number, Tally()) for number in range(len(bounds) - 1)]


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
    database: Statements, account: int, since: date, domain: UUID | None, stream: str | None
) -> dict[tuple[str, str], Histogram]:
    """Return delivery times by provider and by tag, for messages created on `since` or later."""
    first = (since - date(1970, 1, 1)).days
    rows = await database.fetch(
        """
        select kind, name, bucket::integer, sum(amount)::bigint from (
            select kind, name, key as bucket, value::bigint as amount
            from histograms, jsonb_each(buckets)
            where account = $1 and domain_id = rollup_of($2)
              and stream = coalesce($3, '')
              and (span = 1 and day >= $4 and day < $5 or span = 32 and day >= $5)
            union all
            select kind, name, f.bucket::text, amount
            from shifts s, shift_facts(s) f, names_of(f.provider, f.tags)
            where s.account = $1 and f.quarter >= $4 * 96
              and ($2 is null or f.domain_id = $2) and ($3 is null or f.stream = $3)
        ) counted
        group by kind, name, bucket having sum(amount) <> 0
        """,
        account,
        domain,
        stream,
        first,
        -(-first // 32) * 32,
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
