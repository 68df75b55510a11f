"""Message streams."""

from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from waybill_storage.db.connection import Statements
from waybill_storage.ids import new_id, now, show_id
from waybill_storage.ledger import events
from waybill_storage.ledger.chain import AccountRef, Detail, NewEvent, new_event

DEFAULT = "transactional"


class Stream(NamedTuple):
    id: UUID
    slug: str
    name: str
    created_at: datetime
    max_age: float | None = None  # seconds after which its mail expires


_COLUMNS = ", ".join(Stream._fields)


def _event(account_ref: AccountRef, type: str, stream: Stream) -> list[NewEvent]:
    detail: Detail = {
        "streamId": show_id("str", stream.id),
        "slug": stream.slug,
        "name": stream.name,
    }
    if stream.max_age:
        detail["maxAgeMilliseconds"] = round(stream.max_age * 1000)
    return [new_event(account_ref, type, detail)]


async def create(
    database: Statements, account_ref: AccountRef, slug: str, name: str, max_age: float | None
) -> Stream | None:
    """Make a stream, unless its slug is taken."""
    stream = Stream(new_id(), slug, name, now(), max_age)
    created = await events.record(
        database,
        _event(account_ref, "stream.created", stream),
        f"""
        insert into streams (account, {_COLUMNS}) values ($1, $2, $3, $4, $5, $6)
        on conflict do nothing
        """,
        account_ref.number,
        *stream,
    )
    return stream if created else None


async def update(database: Statements, account_ref: AccountRef, stream: Stream) -> None:
    await events.record(
        database,
        _event(account_ref, "stream.updated", stream),
        """
        update streams set name = $3, max_age = $4
        where account = $1 and slug = $2 and (name, max_age) is distinct from ($3, $4)
        """,
        account_ref.number,
        stream.slug,
        stream.name,
        stream.max_age,
    )


async def every(database: Statements, account: int) -> list[Stream]:
    sql = f"select {_COLUMNS} from streams where account = $1 order by slug <> $2, id"
    return [Stream(*row) for row in await database.fetch(sql, account, DEFAULT)]


async def find(database: Statements, account: int, slug: str) -> Stream | None:
    sql = f"select {_COLUMNS} from streams where account = $1 and slug = $2"
    return Stream(*row) if (row := await database.row(sql, account, slug)) else None


async def slugs(database: Statements) -> dict[int, set[str]]:
    """Return the streams of every account."""
    rows = await database.fetch("select account, array_agg(slug) from streams group by 1")
    return {account: set(own) for account, own in rows}
