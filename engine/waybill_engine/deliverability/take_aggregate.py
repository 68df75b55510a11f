"""Taking the aggregate reports that arrive for a domain, each once."""

from collections import defaultdict
from collections.abc import Callable, Collection
from functools import cache, partial

import structlog

from waybill_engine import metrics
from waybill_engine.concurrency.workers import STRANGERS, in_thread
from waybill_engine.deliverability.checker import DomainChecker
from waybill_engine.deliverability.parse_aggregate import (
    AggregateReport,
    BadReport,
    ReportRow,
    reports_in,
)
from waybill_engine.mail.addresses import is_within
from waybill_engine.mail.verp import MessageRef
from waybill_storage.accounts import accounts, dmarc_reports, domains
from waybill_storage.accounts.dmarc_reports import NewReport, ReportedSource, SenderKind
from waybill_storage.accounts.domains import Domain
from waybill_storage.db.database import Database
from waybill_storage.ids import show_id

log = structlog.get_logger()


async def take_reports(
    database: Database, checker: DomainChecker, addressees: Collection[MessageRef], raw: bytes
) -> None:
    """Store what a mail reports. A bad one is only counted, since its sender cannot mend it."""
    parse = cache(partial(_parse, raw))  # once, however many domains it is sent to
    for addressee in addressees:
        account = await accounts.by_number(database, addressee.account)
        domain = await domains.by_id(database, *addressee)
        # Anybody can add any name, so only a domain that has been verified may fill the database.
        if not (account and domain and (domain.verified_at or domain.health.lost)):
            continue
        ours = {address.ip for address in await checker.addresses(account)}
        try:
            reports = await in_thread(STRANGERS, partial(_read, parse, domain, ours))
        except BadReport as problem:
            await dmarc_reports.count_malformed(database, domain, str(problem))
            results = ["malformed"]
        else:
            results = [await dmarc_reports.store(database, domain, report) for report in reports]
        for result in results:
            metrics.DMARC_REPORTS.labels(result).inc()
            log.info("dmarc_report.received", domain=show_id("dom", domain.id), result=result)


def _parse(raw: bytes) -> list[AggregateReport] | str:
    try:
        return reports_in(raw)
    except BadReport as problem:
        return str(problem)


def _read(
    parse: Callable[[], list[AggregateReport] | str], domain: Domain, ours: Collection[str]
) -> list[NewReport]:
    if isinstance(parsed := parse(), str):
        raise BadReport(parsed)
    reports = []
    for report in parsed:
        if not (is_within(domain.name, report.domain) or is_within(report.domain, domain.name)):
            raise BadReport(f"it is about {report.domain}")
        sums: dict[tuple[str, str, SenderKind], list[int]] = defaultdict(lambda: [0] * 6)
        # A parent's report also covers its other subdomains, which this account may not own.
        for row in report.rows:
            if row.messages and is_within(row.header_from, domain.name):
                counts = sums[row.ip, row.header_from, _sender(row, domain, ours)]
                for place, is_so in enumerate(_outcomes(row)):
                    counts[place] += row.messages * is_so
        sources = [
            ReportedSource._make([report.day, *key, *counts]) for key, counts in sums.items()
        ]
        reports.append(NewReport(report.fingerprint, sources))
    return reports


def _outcomes(row: ReportRow) -> tuple[bool, ...]:
    """In the order of the counts of `ReportedSource`."""
    dkim, spf, disposition = row.dkim_aligned, row.spf_aligned, row.disposition
    return True, dkim or spf, dkim, spf, disposition == "quarantine", disposition == "reject"


def _sender(row: ReportRow, domain: Domain, ours: Collection[str]) -> SenderKind:
    if row.ip in ours:
        return "us"
    selectors = [key[0] for key in (domain.key, domain.next_key, domain.old_key) if key]
    has_our_signature = any((domain.name, selector) in row.signatures for selector in selectors)
    return "forwarded" if has_our_signature else "other"
