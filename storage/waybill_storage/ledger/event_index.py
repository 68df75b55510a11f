"""The rows of the hash tree that says which events each message has."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from waybill_storage.db.connection import Connection, Statements
from waybill_storage.db.database import Arguments
from waybill_storage.ledger.chain import AccountRef

NodeKey = tuple[int, int]  # a level and a prefix


class IndexedEvent(NamedTuple):
    seq: int
    message: UUID | None
    prev_hash: bytes
    hash: bytes
    is_sound: bool
    restored_at: datetime | None


async def lock(transaction: Connection, account: int) -> None:
    await transaction.fetch("select pg_advisory_xact_lock(hashtext('event_index'), $1)", account)


async def read(
    database: Statements, account: int, keys: Collection[NodeKey]
) -> dict[NodeKey, bytes]:
    bind = Arguments([account])
    rows = await database.fetch(
        f"""
        select k.level, k.prefix, i.content
        from {bind.rows(keys, "smallint bigint")} k (level, prefix), lateral (
            select content from event_index
            where account = $1 and level = k.level and prefix = k.prefix limit 1
        ) i
        """,
        *bind,
    )
    return {(level, prefix): content for level, prefix, content in rows}


async def write(
    database: Statements, account: int, nodes: Mapping[NodeKey, tuple[int, bytes]]
) -> None:
    """Each node comes with the `seq` of the last event below it."""
    bind = Arguments([account])
    rows = bind.rows(((*key, *node) for key, node in nodes.items()), "smallint bigint bigint bytea")
    await database.fetch(
        f"""
        insert into event_index select $1, * from {rows}
        where exists (select from chain_heads where account = $1)
        on conflict (account, level, prefix) do update
        set last_seq = excluded.last_seq, content = excluded.content
        """,
        *bind,
    )


async def remove_pruned(database: Statements, account: int, pruned_to: int) -> None:
    sql = "delete from event_index where account = $1 and level > 0 and last_seq <= $2"
    await database.fetch(sql, account, pruned_to, seconds=120)


async def events_between(
    database: Statements, account_ref: AccountRef, after: int, last: int
) -> list[IndexedEvent]:
    """Each event is checked as it is read, so none can change between the two."""
    rows = await database.fetch(
        """
        select seq, message, prev_hash, hash,
               sha256(prev_hash || int8send(seq) || digest_of($2, e)) = hash,
               case when type = 'chain.restored' then at end
        from events e where account = $1 and seq > $3 and seq <= $4 order by seq
        """,
        *account_ref,
        after,
        last,
    )
    return list(map(IndexedEvent._make, rows))
