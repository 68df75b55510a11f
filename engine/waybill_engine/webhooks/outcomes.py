"""What an endpoint's response means for its delivery."""

from collections.abc import Sequence
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from waybill_engine.failures.retries import retry_delay
from waybill_engine.webhooks.http_client import HttpResponse
from waybill_storage.webhooks.deliveries import CallStatus

MAX_RETRY_AFTER = 86_400
GONE = 410  # the receiver wants no more calls (Standard Webhooks)

# These refuse the payload itself. Any other answer may come from a deploy or a proxy, and pass.
_REFUSALS = (400, 413, 415, 422)


def judge(
    response: HttpResponse, failures: int, schedule: Sequence[float], now: datetime
) -> tuple[CallStatus, float | None]:
    """Return the call's status, and the seconds until the retry if there is one.

    `failures` counts the earlier failed calls of this delivery.
    """
    code = response.code
    if code is not None and 200 <= code < 300:
        return "success", None
    if code == GONE or code in _REFUSALS:
        return "failed-permanent", None
    if failures >= len(schedule):
        return "dead-letter", None
    asked = min(_seconds(response.retry_after or "", now), MAX_RETRY_AFTER)
    return "failed", max(retry_delay(schedule, failures + 1), asked)


def _seconds(retry_after: str, now: datetime) -> float:
    """Return the delay that a Retry-After header asks for (RFC 9110 §10.2.3)."""
    try:
        if retry_after.isdecimal():
            return float(retry_after)
        moment = parsedate_to_datetime(retry_after)
        return (moment.replace(tzinfo=moment.tzinfo or UTC) - now).total_seconds()
    except (ValueError, OverflowError):
        return 0
