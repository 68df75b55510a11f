"""Message streams."""

from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from waybill_storage.db.connection import Statements
from waybill_storage.ids import new_id, now, show_id
from waybill_storage.ledger import events
from waybill_storage.ledger.chain import AccountRef, new_event

DEFAULT = "transactional"


class Stream(NamedTuple):
    id: UUID
    slug: str
    name: str
    created_at: datetime


async def create(
    database: Statements, account_ref: AccountRef, slug: str, name: str
) -> Stream | None:
    """Make a stream, unless its slug is taken."""
    stream = Stream(new_id(), slug, name, now())
    detail = {"streamId": show_id("str", stream.id), "slug": slug, "name": name}
    created = await events.record(
        database,
        [new_event(account_ref, "stream.created", detail)],
        """
        insert into streams (account, id, slug, name, created_at) values ($1, $2, $3, $4, $5)
        on conflict do nothing
        """,
        account_ref.number,
        *stream,
    )
    return stream if created else None


async def every(database: Statements, account: int) -> list[Stream]:
    rows = await database.fetch(
        "select id, slug, name, created_at from streams where account = $1 order by slug <> $2, id",
        account,
        DEFAULT,
    )
    return [Stream(*row) for row in rows]


async def exists(database: Statements, account: int, slug: str) -> bool:
    sql = "select from streams where account = $1 and slug = $2"
    return bool(await database.fetch(sql, account, slug))
