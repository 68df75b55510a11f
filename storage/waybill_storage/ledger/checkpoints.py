"""Signed statements of where a chain stood."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from waybill_storage.db.connection import Statements
from waybill_storage.ids import new_id, show_id
from waybill_storage.ledger.chain import AccountRef


class Checkpoint(NamedTuple):
    seq: int
    hash: bytes
    at: datetime
    key_id: str
    signature: bytes


COLUMNS = ", ".join(f"c.{column}" for column in Checkpoint._fields)


async def _select(database: Statements, rest: str, *arguments: object) -> list[Checkpoint]:
    sql = f"select {COLUMNS} from checkpoints c where c.account = $1 {rest}"
    return [Checkpoint(*row) for row in await database.fetch(sql, *arguments)]


async def add(database: Statements, account: int, checkpoints: Sequence[Checkpoint]) -> None:
    await database.fetch(
        f"""
        insert into checkpoints (account, id, {", ".join(Checkpoint._fields)})
        select $1, * from unnest(
            $2::uuid[], $3::bigint[], $4::bytea[], $5::timestamptz[], $6::text[], $7::bytea[]
        ) on conflict do nothing
        """,
        account,
        [new_id() for _ in checkpoints],
        *zip(*checkpoints, strict=True),
    )


async def latest(
    database: Statements, account: int, at_most: int = 2**62, before: datetime | None = None
) -> Checkpoint | None:
    rest = "and seq <= $2 and ($3::timestamptz is null or at < $3) order by seq desc limit 1"
    return next(iter(await _select(database, rest, account, at_most, before)), None)


async def page(database: Statements, account: int, after: int, limit: int) -> list[Checkpoint]:
    return await _select(database, "and seq > $2 order by seq limit $3", account, after, limit)


async def contradicted(database: Statements, account: int, limit: int) -> list[Checkpoint]:
    """Return the checkpoints whose event is missing or has another hash, earliest first."""
    rest = """
        and seq > (select pruned_to from chain_heads where account = $1)
        and hash is distinct from (select hash from events where account = $1 and seq = c.seq)
        order by seq limit $2
    """
    return await _select(database, rest, account, limit)


async def remove(database: Statements, account: int, seqs: Sequence[int]) -> None:
    sql = "delete from checkpoints where account = $1 and seq = any ($2)"
    await database.fetch(sql, account, seqs)


async def account_refs(
    database: Statements, numbers: Sequence[int] | None = None
) -> list[AccountRef]:
    """Return the accounts that have a chain. One that is being deleted has none."""
    rows = await database.fetch(
        """
        select number, id from accounts join chain_heads on account = number
        where $1::integer[] is null or number = any ($1)
        """,
        numbers,
    )
    return [AccountRef(number, show_id("acc", id)) for number, id in rows]
