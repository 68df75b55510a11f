"""Durations, rates, times and socket addresses, read as people write them."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

_SECONDS = {
    name: seconds
    for names, seconds in {
        "ms millisecond milliseconds": 0.001,
        "s sec secs second seconds": 1,
        "m min mins minute minutes": 60,
        "h hr hrs hour hours": 3600,
        "d day days": 86_400,
        "w week weeks": 604_800,
    }.items()
    for name in names.split()
}
_TERM = re.compile(r"(\d{1,12}(?:\.\d+)?)\s*([a-z]+)\s*")
CENTURY = 100 * 365 * 86_400


class Duration(float):
    """A length of time in seconds."""

    @classmethod
    def parse(cls, text: str) -> Self:
        spelled = text.strip().lower()
        terms = _TERM.findall(spelled)
        if not terms or _TERM.sub("", spelled) or any(unit not in _SECONDS for _, unit in terms):
            raise ValueError(f'{text!r} is not a duration with a unit, like "30s", "5m" or "1h30m"')
        seconds = sum(float(amount) * _SECONDS[unit] for amount, unit in terms)
        if not 0 < seconds <= CENTURY:
            raise ValueError(f"{text!r} must be more than zero and at most 100 years")
        return cls(seconds)

    def spelled(self) -> str:
        """Return it in the largest unit that gives a whole number."""
        units = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
        total = max(round(self * 1000), 1)
        return next(f"{total // size}{unit}" for unit, size in units.items() if not total % size)


@dataclass(frozen=True, slots=True)
class Rate:
    count: int
    seconds: float

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"\s*([1-9]\d{0,8})\s*(?:/|per)\s*(\d*)\s*([a-z]+)\s*", text.lower())
        if not match or match[3] not in _SECONDS:
            raise ValueError(f'{text!r} is not a rate like "100/s" or "5000/h"')
        return cls(int(match[1]), Duration.parse((match[2] or "1") + match[3]))

    def __str__(self) -> str:
        unit = {1.0: "s", 60.0: "m", 3600.0: "h", 86_400.0: "d"}.get(self.seconds)
        return f"{self.count}/{unit or Duration(self.seconds).spelled()}"


@dataclass(frozen=True, slots=True)
class HostPort:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str, default_port: int | None = None) -> Self:
        spelled = text.strip()
        if match := re.fullmatch(r"(?:\[([^\]\s]+)\]|([^:\s]+))(?::(\d{1,5}))?", spelled):
            host, port = match[1] or match[2], int(match[3]) if match[3] else default_port
        else:  # an IPv6 address can only go without brackets when it has no port
            host, port = spelled, default_port if spelled.count(":") > 1 else None
        if port is None or port > 65_535:
            raise ValueError(f'{text!r} is not a host and port like "127.0.0.1:25" or "[::1]:25"')
        return cls(host, port)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_time(text: str) -> datetime:
    """Read any ISO 8601 time with an offset, or a bare date as midnight UTC."""
    # An unescaped "+" in a query string arrives as a space.
    spelled = re.sub(r"(?<=:\d\d)([.,]\d+)? (\d\d:?\d\d)$", r"\1+\2", text.strip().upper())
    try:
        moment = datetime.fromisoformat(spelled)
        if moment.tzinfo is not None:
            return moment.astimezone(UTC)
    except (ValueError, OverflowError):
        raise ValueError("is not an ISO 8601 time like 2026-08-26T09:14:02Z") from None
    if len(spelled) > len("2026-08-26"):
        raise ValueError("needs an offset such as Z or +02:00")
    return moment.replace(tzinfo=UTC)


def parse_time_or_age(text: str) -> datetime:
    with suppress(ValueError):
        age = Duration.parse(text.lower().strip().removesuffix("ago"))
        return datetime.now(UTC) - timedelta(seconds=age)
    try:
        return parse_time(text)
    except ValueError as error:
        raise ValueError(f"{error}; an age like 2h also works") from None
