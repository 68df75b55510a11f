"""When a message expires: as its sender says, or by its stream's `maxAge`."""

from contextlib import suppress
from datetime import datetime, timedelta
from email.utils import parsedate_to_datetime

from waybill_engine.config.units import CENTURY, Duration, parse_time
from waybill_engine.errors import invalid, quoted
from waybill_storage.ids import now


def after(seconds: float, scheduled_at: datetime | None = None) -> datetime:
    """Count from when the message is first due."""
    return (scheduled_at or now()) + timedelta(milliseconds=round(min(seconds, CENTURY) * 1000))


def parse_expiry(
    field: str, text: str | None, scheduled_at: datetime | None = None
) -> datetime | None:
    """Read a time or a duration. Intake refuses a time in the past, unless the send is a repeat."""
    if not (text := (text or "").strip()):
        return None
    try:
        moment = _moment(text[:100], scheduled_at)
    except ValueError as error:
        problem = f'{quoted(text)} {error}; a duration like "15m" also works'
        raise invalid(field, problem) from None
    if scheduled_at and moment <= scheduled_at:
        raise invalid(field, "must be later than scheduledAt")
    return moment.replace(microsecond=moment.microsecond // 1000 * 1000)


def _moment(text: str, scheduled_at: datetime | None) -> datetime:
    with suppress(ValueError):
        return after(Duration.parse(text), scheduled_at)
    with suppress(ValueError, OverflowError):  # as the Date field is written
        if (moment := parsedate_to_datetime(text)).tzinfo or text.endswith("-0000"):
            text = moment.isoformat() + ("" if moment.tzinfo else "Z")
    return parse_time(text)
