"""DMARC aggregate reports, kept as sums by day and source. They are not part of the chain."""

from datetime import date, datetime
from typing import Literal, NamedTuple

from waybill_storage.accounts.domains import Domain
from waybill_storage.db.connection import Statements
from waybill_storage.db.database import Arguments, Database

# Anybody can read a report address in DNS, so what one day may add for a domain is bounded.
MAX_DAILY_REPORTS = 5000
MAX_DAILY_SOURCES = 200_000
SOURCES_AT_ONCE = 2000
KEPT_DAYS = 180

SenderKind = Literal["us", "forwarded", "other"]


class ReportedSource(NamedTuple):
    day: date
    ip: str
    header_from: str
    sender: SenderKind
    messages: int
    aligned: int
    dkim_aligned: int
    spf_aligned: int
    quarantined: int
    rejected: int


class NewReport(NamedTuple):
    fingerprint: bytes
    sources: list[ReportedSource]


class ReportCounts(NamedTuple):
    reports: int
    last_report_at: datetime | None
    malformed: int
    last_problem: str | None


_COLUMNS = ", ".join(ReportedSource._fields)
COUNTS = ReportedSource._fields[4:]


async def store(database: Database, domain: Domain, report: NewReport) -> str:
    """Store a report whole or not at all. Return `stored`, `duplicate` or `over_limit`."""
    key = domain.account, domain.id
    async with database.transaction() as transaction:
        await transaction.fetch("select pg_advisory_xact_lock(hashtext($1::uuid::text), 1)", key[1])
        reports, sources = await transaction.value(
            """
            select (count(*), coalesce(sum(sources), 0)) from dmarc_reports
            where account = $1 and domain = $2 and received_at > now() - interval '1 day'
            """,
            *key,
        )
        if reports >= MAX_DAILY_REPORTS or sources + len(report.sources) > MAX_DAILY_SOURCES:
            return "over_limit"
        if not await transaction.fetch(
            """
            insert into dmarc_reports (account, domain, fingerprint, sources)
            select account, id, $3, $4 from domains where account = $1 and id = $2 for key share
            on conflict do nothing returning 1
            """,
            *key,
            report.fingerprint,
            len(report.sources),
        ):
            return "duplicate"
        for start in range(0, len(report.sources), SOURCES_AT_ONCE):
            bind = Arguments(key)
            some = report.sources[start : start + SOURCES_AT_ONCE]
            rows = bind.rows(some, "date text text text" + " bigint" * len(COUNTS))
            await transaction.fetch(
                f"""
                insert into dmarc_sources as s (account, domain, {_COLUMNS})
                select $1, $2, * from {rows}
                on conflict (account, domain, day, ip, header_from, sender) do update
                set updated_at = now(), {", ".join(f"{c} = s.{c} + excluded.{c}" for c in COUNTS)}
                """,
                *bind,
            )
    return "stored"


async def count_malformed(database: Statements, domain: Domain, problem: str) -> None:
    await database.fetch(
        """
        update domains set malformed_reports = malformed_reports + 1, report_problem = $3
        where account = $1 and id = $2
        """,
        domain.account,
        domain.id,
        problem,
    )


async def counts(database: Statements, domain: Domain) -> ReportCounts:
    row = await database.row(
        """
        select r.*, malformed_reports, report_problem from domains d, lateral (
            select count(*), max(received_at) from dmarc_reports
            where account = d.account and domain = d.id
        ) r
        where d.account = $1 and d.id = $2
        """,
        domain.account,
        domain.id,
    )
    return ReportCounts(*row) if row else ReportCounts(0, None, 0, None)


async def by_day(
    database: Statements, domain: Domain, first: date, last: date
) -> list[ReportedSource]:
    """Return the sums for each day and kind of sender, with no address and no From."""
    sums = ", ".join(f"least(sum({column}), 9e15)::bigint" for column in COUNTS)
    rows = await database.fetch(
        f"""
        select day, '', '', sender, {sums} from dmarc_sources
        where account = $1 and domain = $2 and day between $3 and $4
        group by day, sender order by day desc, sender desc
        """,
        domain.account,
        domain.id,
        first,
        last,
    )
    return [ReportedSource(*row) for row in rows]


async def sources(
    database: Statements, domain: Domain, first: date, last: date, limit: int, offset: int
) -> list[ReportedSource]:
    """Return the newest day first, and within a day the source with the most mail."""
    rows = await database.fetch(
        f"""
        select {_COLUMNS} from dmarc_sources
        where account = $1 and domain = $2 and day between $3 and $4
        order by day desc, messages desc, ip, header_from, sender limit $5 offset $6
        """,
        domain.account,
        domain.id,
        first,
        last,
        limit,
        offset,
    )
    return [ReportedSource(*row) for row in rows]


async def remove_old(database: Statements, now: datetime) -> None:
    for table, column in (("dmarc_sources", "updated_at"), ("dmarc_reports", "received_at")):
        sql = f"""
            with batch as (
                select ctid from {table}
                where {column} < $1::timestamptz - interval '{KEPT_DAYS} days' limit 5000
            ), gone as (delete from {table} where ctid = any (array(select ctid from batch)))
            select exists (select from batch)
        """
        while await database.value(sql, now):
            pass
