"""Arithmetic for statistics: days in a time zone, rates and percentiles."""

import math
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import cache
from itertools import accumulate
from zoneinfo import ZoneInfo, available_timezones

from waybill_storage.messages.rollups import BUCKET_RATIO, EXACT_BELOW, Histogram, Tally

# The percentages at which the large mailbox providers begin to act against a sender.
BOUNCE_THRESHOLD = 5
COMPLAINT_THRESHOLD = 0.3


@cache
def _zone_names() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones() - {"localtime"}}


def find_zone(name: str) -> ZoneInfo | None:
    # An unescaped "+" in a query string arrives as a space, and people type one for "_".
    spellings = (name.lower().replace(" ", mark) for mark in "_+")
    return next((ZoneInfo(_zone_names()[s]) for s in spellings if s in _zone_names()), None)


def days_until(last: date, count: int) -> list[date]:
    return [last - timedelta(days=back) for back in reversed(range(count))]


def midnights(days: list[date], zone: tzinfo) -> list[datetime]:
    """Return when each day begins, and when the last one ends.

    If a clock change skips midnight, the day begins at the hour after it.
    """
    bounds = [*days, days[-1] + timedelta(days=1)]
    return [datetime.combine(day, time(), zone).astimezone(UTC) for day in bounds]


def summed(tallies: Iterable[Tally]) -> Tally:
    return Tally(*map(sum, zip(*tallies, strict=True)))


def percentage(part: float, whole: float) -> float | None:
    return round(100 * part / whole, 2) if whole else None


def percentile(histogram: Histogram, share: float) -> int | None:
    """Return a percentile of the milliseconds to delivery, by nearest rank.

    The value is the middle of a bucket, so it is within 4%.
    """
    buckets = sorted(bucket for bucket in histogram if bucket >= 0)
    reached = list(accumulate(histogram[bucket] for bucket in buckets))
    for bucket, count in zip(buckets, reached, strict=True):
        if count >= math.ceil(round(share * reached[-1], 6)):
            return bucket if bucket < EXACT_BELOW else round(math.pow(BUCKET_RATIO, bucket + 0.5))
    return None
