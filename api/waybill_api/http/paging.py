"""Keyset pagination, newest first."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Annotated, Generic, Protocol, Self, TypeVar
from uuid import UUID

from msgspec import Meta

from waybill_api.http.resource import Input, View
from waybill_engine.config.units import parse_time
from waybill_engine.errors import invalid
from waybill_storage.ids import parse_id


class HasId(Protocol):
    @property
    def id(self) -> str: ...


T = TypeVar("T", bound=HasId)
Row = TypeVar("Row")


class PageQuery(Input):
    limit: Annotated[int, Meta(ge=1, le=100)] = 100
    before: Annotated[str, Meta(description="The `nextCursor` of the previous page")] | None = None


class Page(View, Generic[T]):
    data: list[T]
    has_more: bool
    next_cursor: str | None

    @classmethod
    def of(cls, rows: Sequence[Row], limit: int, view: Callable[[Row], T]) -> Self:
        """Read `rows` with `limit + 1`. The extra row shows that there is another page."""
        data, more = [view(row) for row in rows[:limit]], len(rows) > limit
        return cls(data, more, data[-1].id if more else None)


def id_parameter(name: str, prefix: str, text: str | None) -> UUID | None:
    if text is None:
        return None
    if (id := parse_id(prefix, text)) is None:
        raise invalid(name, f"must be an id that starts with {prefix}_")
    return id


def time_parameter(name: str, text: str | None) -> datetime | None:
    try:
        return None if text is None else parse_time(text)
    except ValueError as error:
        raise invalid(name, str(error)) from None
