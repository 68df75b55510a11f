"""Dates as providers write them and as spreadsheets rewrite them."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Literal

from waybill_engine.suppression_files.errors import NeedsOption

Order = Literal["day-first", "month-first"]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SERIAL_OF_EPOCH = 25_569  # a spreadsheet counts days from 30 December 1899
_MONTHS = "january february march april may june july august september october november december"
_OFFSETS = {"z": 0, "ut": 0, "utc": 0, "gmt": 0, "est": -5, "edt": -4, "pst": -8, "pdt": -7}
_OFFSETS |= {"cdt": -5, "mst": -7, "mdt": -6, "cet": 1, "cest": 2}

_NUMBER = re.compile(r"(\d+)(?:[.,](\d+))?")
_GROUPED = re.compile(r"\d{1,3}([,.' \xa0\u202f])\d{3}(?:\1\d{3}){2,3}")
_WEEKDAY = re.compile(r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_TIME = re.compile(
    r"(?:t|,? (?:at )?)(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?(?: ?([ap])\.?m\.?)?"
    r"(?: ?(?:utc|gmt)?([+-])(\d\d):?([0-5]\d)?(?: \(?[a-z]+\)?)?| ?([a-z]+))?$"
)
_PART = r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
_DAY = re.compile(rf"{_PART}[-/., ]+{_PART}[-/., ]+(\d{{1,4}})\.?")


class Ambiguous(NeedsOption):
    """Either number could be the month."""

    option = "date-order"


class Dates:
    """Reads the dates of one file, and learns from them whether its days or months come first."""

    def __init__(self, zone: tzinfo, now: datetime, order: Order | None = None) -> None:
        self._zone = zone
        self._latest = now + timedelta(days=2)
        self._order = order
        self._given = order is not None

    def read(self, text: str) -> datetime:
        if len(text) > 100:
            raise ValueError("is not a date")
        try:
            moment = self._moment(text)
            moment = (moment if moment.tzinfo else moment.replace(tzinfo=self._zone)).astimezone(
                UTC
            )
        except OverflowError:
            raise ValueError("is not a date") from None
        if not _EPOCH <= moment <= self._latest:
            raise ValueError("is before 1970 or in the future")
        return moment - timedelta(microseconds=moment.microsecond % 1000)

    def _moment(self, text: str) -> datetime:
        if _GROUPED.fullmatch(text):
            text = re.sub(r"\D", "", text)
        if (number := _NUMBER.fullmatch(text)) and not (len(text) == 8 and text.isdigit()):
            return _from_number(number[1], number[2] or "0")
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            return self._from_words(_WEEKDAY.sub("", " ".join(text.lower().split()), 1))

    def _from_words(self, text: str) -> datetime:
        time = _TIME.search(text)
        day = _DAY.fullmatch(text[: time.start()] if time else text)
        if day is None:
            raise ValueError("is not a date; write it like 2026-08-26T09:14:02Z")
        clock = _clock(time) if time else (0, 0, 0, 0, None)
        year, month, number = self._day(*day.groups())
        try:
            return datetime(year, month, number, *clock)  # noqa: DTZ001
        except ValueError:
            raise ValueError("is not a day and time that exist") from None

    def _day(self, first: str, second: str, last: str) -> tuple[int, int, int]:
        if first.isdigit() and len(first) == 4:
            return int(first), _month(second), int(last)
        if len(last) not in (2, 4) or not (first.isdigit() or second.isdigit()):
            raise ValueError("is not a date")
        year = int(last) if len(last) == 4 else 1970 + (int(last) - 70) % 100
        day_first = first.isdigit()
        if day_first and second.isdigit():
            day_first = self._order_of(int(first), int(second)) == "day-first"
        day, month = (first, second) if day_first else (second, first)
        return year, _month(month), int(day)

    def _order_of(self, first: int, second: int) -> Order:
        if (first > 12) != (second > 12):
            shown: Order = "day-first" if first > 12 else "month-first"
            if self._order not in (None, shown):
                source = "the given order is" if self._given else "earlier rows are"
                raise ValueError(f"is {shown}, but {source} {self._order}")
            self._order = shown
        if self._order:
            return self._order
        if first == second or first > 12:
            return "day-first"
        raise Ambiguous("could be day-first or month-first; say which")


def _from_number(whole: str, fraction: str) -> datetime:
    amount = float(f"{whole}.{fraction}")
    match len(whole):
        case 5:
            seconds = round((amount - _SERIAL_OF_EPOCH) * 86_400)
            return _EPOCH.replace(tzinfo=None) + timedelta(seconds=seconds)
        case 9 | 10:
            return _EPOCH + timedelta(seconds=amount)
        case 12 | 13:
            return _EPOCH + timedelta(milliseconds=amount)
    raise ValueError("is neither a Unix time nor a spreadsheet's day number")


def _month(text: str) -> int:
    if text.isdigit():
        return int(text)
    for number, name in enumerate(_MONTHS.split(), 1):
        if name.startswith(text):
            return number
    raise ValueError("has no English month name")


def _clock(time: re.Match[str]) -> tuple[int, int, int, int, tzinfo | None]:
    hour, minute, second, fraction, half, sign, hours, minutes, name = time.groups("")
    zone = None
    if sign:
        if int(hours) > 23:
            raise ValueError("has an offset of a day or more")
        zone = timezone(int(f"{sign}1") * timedelta(hours=int(hours), minutes=int(minutes or 0)))
    elif name:
        if name not in _OFFSETS:
            raise ValueError(f"has the unknown or ambiguous zone {name.upper()}; write an offset")
        zone = timezone(timedelta(hours=_OFFSETS[name]))
    return (
        int(hour) % 12 + 12 * (half == "p") if half and int(hour) <= 12 else int(hour),
        int(minute),
        int(second or 0),
        int(fraction[:6].ljust(6, "0")),
        zone,
    )
