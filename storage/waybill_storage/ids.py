"""Ids and times, as they are stored and as they are shown."""

import random
import re
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from datetime import UTC, datetime, timedelta
from uuid import UUID

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_SHOWN = re.compile(r"[A-Za-z0-9_-]{21}[AQgw]")


def new_id() -> UUID:
    """A UUIDv7 that spends 12 bits on the fraction of its millisecond (RFC 9562 §6.2)."""
    milliseconds, nanoseconds = divmod(time.time_ns(), 1_000_000)
    fraction = nanoseconds * 4096 // 1_000_000
    # An id must be unique, not secret. `random` needs no system call, and reseeds after a fork.
    unique = random.getrandbits(62)
    return UUID(int=milliseconds << 80 | 7 << 76 | fraction << 64 | 2 << 62 | unique)


def time_of(id: UUID) -> datetime:
    return _EPOCH + (id.int >> 80) * _MILLISECOND


def first_id_at(moment: datetime) -> UUID:
    """Ids made at `moment` or later sort at or after this one, and all others before it."""
    milliseconds = -((_EPOCH - moment) // _MILLISECOND)
    return UUID(int=max(milliseconds, 0) << 80)


def show_id(prefix: str, id: UUID) -> str:
    return f"{prefix}_{urlsafe_b64encode(id.bytes)[:22].decode()}"


def show_optional_id(prefix: str, id: UUID | None) -> str | None:
    return show_id(prefix, id) if id else None


def parse_id(prefix: str, text: str) -> UUID | None:
    kind, _, shown = text.strip().partition("_")
    if kind != prefix or not _SHOWN.fullmatch(shown):
        return None
    return UUID(bytes=urlsafe_b64decode(shown + "=="))


def now() -> datetime:
    """The time in whole milliseconds, which is all that the record keeps."""
    return _EPOCH + time.time_ns() // 1_000_000 * _MILLISECOND


def show_time(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def show_optional_time(moment: datetime | None) -> str | None:
    return show_time(moment) if moment else None
