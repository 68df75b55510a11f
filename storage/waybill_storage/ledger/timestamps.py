"""RFC 3161 time-stamps. One covers many checkpoints, each of which keeps its path to it."""

from collections.abc import Sequence
from typing import NamedTuple

from waybill_storage.db.connection import Statements
from waybill_storage.db.database import Arguments
from waybill_storage.ids import new_id, show_id
from waybill_storage.ledger.chain import AccountRef
from waybill_storage.ledger.checkpoints import COLUMNS, Checkpoint


class StoredTimestamp(NamedTuple):
    checkpoint: Checkpoint
    path: bytes
    response: bytes


async def unstamped(database: Statements, limit: int) -> list[tuple[AccountRef, Checkpoint]]:
    """Return the newest first, so that a backlog of old ones delays none."""
    rows = await database.fetch(
        f"""
        select c.account, (select id from accounts where number = c.account), {COLUMNS}
        from checkpoints c where timestamp_id is null order by at desc limit $1
        """,
        limit,
    )
    return [(AccountRef(number, show_id("acc", id)), Checkpoint(*c)) for number, id, *c in rows]


async def add(
    database: Statements, response: bytes, paths: Sequence[tuple[int, int, bytes, bytes]]
) -> None:
    """Each path comes after its checkpoint's account, `seq` and signature."""
    bind = Arguments([new_id(), response])
    await database.fetch(
        f"""
        with stamped as (
            update checkpoints c set timestamp_id = $1, timestamp_path = p.path
            from {bind.rows(paths, "integer bigint bytea bytea")} p (account, seq, signature, path)
            where (c.account, c.seq, c.signature) = (p.account, p.seq, p.signature)
              and c.timestamp_id is null
            returning 1
        )
        insert into timestamps select $1, $2 where exists (select from stamped)
        """,
        *bind,
    )


async def latest(database: Statements, account: int, low: int, high: int) -> StoredTimestamp | None:
    row = await database.row(
        f"""
        select ({COLUMNS}), timestamp_path, response
        from checkpoints c join timestamps t on t.id = c.timestamp_id
        where account = $1 and seq between $2 and $3 order by seq desc limit 1
        """,
        account,
        low,
        high,
    )
    return StoredTimestamp(Checkpoint(*row[0]), *row[1:]) if row else None
