"""Daily statistics, delivery analytics and usage."""

from datetime import UTC, date, datetime, timedelta
from typing import Annotated
from uuid import UUID
from zoneinfo import ZoneInfo

from msgspec import Meta, field

from waybill_api.http.calls import Call
from waybill_api.http.paging import id_parameter
from waybill_api.http.resource import Input, Resource, View
from waybill_engine.errors import ErrorType, Refusal, invalid
from waybill_engine.intake.request import Tag
from waybill_engine.mail.addresses import may_hold_an_address
from waybill_engine.record import statistics
from waybill_engine.record.statistics import days_until, midnights, percentage, percentile, summed
from waybill_storage.ids import now, show_time
from waybill_storage.messages import rollups
from waybill_storage.messages.rollups import PENDING, UNDELIVERED, Histogram, Tally

resource = Resource("statistics")

MAX_ROWS = 500

Days = Annotated[int, Meta(ge=1, le=365)]
Zone = Annotated[str, Meta(max_length=64, description="An IANA time zone")]


class AnalyticsQuery(Input):
    days: Days = 30
    domain: str | None = None
    stream: Annotated[str, Meta(min_length=1, max_length=64)] | None = None
    tz: Zone = "UTC"


class StatsQuery(AnalyticsQuery):
    tag: Tag | None = None


class Counts(View):
    pending: int
    delivered: int
    bounced: int
    complained: int
    failed: int
    rejected: int
    total: int


class Day(Counts):
    day: str


class Totals(Counts):
    settled: int
    delivery_rate: float | None
    bounce_rate: float | None
    complaint_rate: float | None


class Change(View):
    total: (
        Annotated[float, Meta(description="In percent. The rates change in percentage points")]
        | None
    )
    delivery_rate: float | None
    bounce_rate: float | None
    complaint_rate: float | None


class Thresholds(View):
    complaint_rate: float
    bounce_rate: float


class Range(View):
    since: str = field(name="from")
    until: str
    days: int
    tz: str


class Stats(View):
    data: list[Day]
    totals: Totals
    previous: Totals
    change: Change
    busiest: Day | None
    thresholds: Thresholds
    range: Range


class Performance(View):
    name: str
    total: int
    settled: int
    delivery_rate: float | None
    p50_ms: int | None
    p95_ms: int | None


class Analytics(View):
    providers: list[Performance]
    tags: list[Performance]


class UsageCounts(View):
    sent: int
    delivered: int
    bounced: int
    complained: int


class UsageDay(UsageCounts):
    day: str


class Usage(UsageCounts):
    period_start: str
    period_end: str
    delivery_rate: float | None
    bounce_rate: float | None
    complaint_rate: float | None
    days: list[UsageDay]


@resource.route("GET /v1/stats/messages", "messages:read", role="viewer", tied=True)
async def daily_statistics(call: Call, query: StatsQuery) -> Stats:
    """Daily volume, compared with the previous period. Rates are percentages of settled mail."""
    if query.tag and _is_hidden(call, query.tag):
        problem = "A tag that may hold an address needs the role support."
        raise Refusal(ErrorType.FORBIDDEN, problem, field="tag")
    days, bounds = period(2 * query.days, query.tz)
    domain, stream = await _domain_and_stream(call, query)
    database = call.services.database
    tallies = await rollups.tallies(database, call.account, bounds, domain, stream, query.tag)
    rows = [Day(*t, sum(t), str(day)) for day, t in zip(days, tallies, strict=True)][query.days :]
    previous, totals = totals_of(tallies[: query.days]), totals_of(tallies[query.days :])
    return Stats(
        data=rows,
        totals=totals,
        previous=previous,
        change=Change(
            percentage(totals.total - previous.total, previous.total),
            _points(totals.delivery_rate, previous.delivery_rate),
            _points(totals.bounce_rate, previous.bounce_rate),
            _points(totals.complaint_rate, previous.complaint_rate),
        ),
        busiest=max(rows, key=lambda row: row.total) if totals.total else None,
        thresholds=Thresholds(statistics.COMPLAINT_THRESHOLD, statistics.BOUNCE_THRESHOLD),
        range=Range(
            show_time(bounds[query.days]), show_time(bounds[-1]), query.days, _zone(query.tz).key
        ),
    )


@resource.route("GET /v1/analytics/delivery", "analytics:read", role="viewer", tied=True)
async def delivery_analytics(call: Call, query: AnalyticsQuery) -> Analytics:
    """Delivery rate and time to delivery, by provider and by tag, the busiest first."""
    _, (start, *_) = period(query.days, query.tz)
    domain, stream = await _domain_and_stream(call, query)
    found = await rollups.histograms(call.services.database, call.account, start, domain, stream)
    found = {key: each for key, each in found.items() if not _is_hidden(call, key[1])}

    def rows(wanted: str) -> list[Performance]:
        every = [_performance(name, h) for (kind, name), h in found.items() if kind == wanted]
        return sorted(every, key=lambda row: (-row.total, row.name))[:MAX_ROWS]

    return Analytics(rows("provider"), rows("tag"))


@resource.route("GET /v1/usage", "account:read", role="viewer")
async def usage(call: Call) -> Usage:
    """Usage in the current UTC month. These rates are fractions of all sent mail."""
    today = now().date()
    days = days_until(today, today.day)
    bounds = midnights(days, UTC)
    tallies = await rollups.tallies(call.services.database, call.account, bounds)
    sent, delivered, bounced, complained = counts = _usage(summed(tallies))
    return Usage(
        *counts,
        period_start=show_time(bounds[0]),
        period_end=show_time((bounds[0] + timedelta(days=31)).replace(day=1)),
        delivery_rate=delivered / sent if sent else None,
        bounce_rate=bounced / sent if sent else None,
        complaint_rate=complained / sent if sent else None,
        days=[UsageDay(*_usage(t), str(day)) for day, t in zip(days, tallies, strict=True)],
    )


def period(count: int, tz: str) -> tuple[list[date], list[datetime]]:
    """Return the last `count` days in a zone, today included, and the midnights around them."""
    zone = _zone(tz)
    days = days_until(now().astimezone(zone).date(), count)
    return days, midnights(days, zone)


def _is_hidden(call: Call, name: str) -> bool:
    """A viewer sees no addresses, and may not test for one either."""
    return bool(call.operator and not call.operator.has("support") and may_hold_an_address(name))


def _zone(tz: str) -> ZoneInfo:
    if (zone := statistics.find_zone(tz)) is None:
        raise invalid("tz", "is not an IANA time zone like Europe/London")
    return zone


async def _domain_and_stream(call: Call, query: AnalyticsQuery) -> tuple[UUID | None, str | None]:
    domain = id_parameter("domain", "dom", query.domain)
    stream = query.stream and query.stream.lower()
    await call.require_within_ties(stream, domain)
    return domain, stream


def _usage(tally: Tally) -> tuple[int, int, int, int]:
    return sum(tally), tally.delivered, tally.bounced, tally.complained


def totals_of(tallies: list[Tally]) -> Totals:
    tally = summed(tallies)
    settled = sum(tally) - tally.pending
    return Totals(
        *tally,
        total=sum(tally),
        settled=settled,
        delivery_rate=percentage(tally.delivered, settled),
        bounce_rate=percentage(tally.bounced, settled),
        complaint_rate=percentage(tally.complained, settled),
    )


def _points(rate: float | None, earlier: float | None) -> float | None:
    return None if rate is None or earlier is None else round(rate - earlier, 2)


def _performance(name: str, histogram: Histogram) -> Performance:
    total = sum(histogram.values())
    settled = total - histogram.get(PENDING, 0)
    rate = percentage(settled - histogram.get(UNDELIVERED, 0), settled)
    times = percentile(histogram, 0.5), percentile(histogram, 0.95)
    return Performance(name, total, settled, rate, *times)
