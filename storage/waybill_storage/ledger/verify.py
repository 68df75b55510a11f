"""Replay a chain inside PostgreSQL, one range of events at a time."""

from typing import NamedTuple

import trio

from waybill_storage.db.database import Database
from waybill_storage.ledger.chain import GENESIS, AccountRef

EVENTS_PER_QUERY = 20_000

# The first event in ($3, $4] that is wrong, given the hash $5 of event $3; or else the last one.
_FIRST_FAULT = """
    select seq, hash, expected_seq, fault from (
        select seq, hash, lag(seq, 1, $3) over walk + 1 as expected_seq,
               lead(seq) over walk is null as last,
               case
                   when seq <> lag(seq, 1, $3) over walk + 1 then 'is missing'
                   when prev_hash <> lag(hash, 1, $5) over walk
                       then 'does not follow from the one before it'
                   else fault
               end as fault
        from (
            select e.seq, e.prev_hash, e.hash, case
                when sha256(convert_to(e.detail, 'UTF8')) is distinct from e.detail_hash
                     and (e.detail is not null or not is_erased(e))
                    then 'has a detail that does not match its hash'
                when sha256(e.prev_hash || int8send(e.seq) || digest_of($2, e))
                     is distinct from e.hash then 'does not match its hash'
            end as fault
            from events e where e.account = $1 and e.seq > $3 and e.seq <= $4
            order by e.seq offset 0
        ) hashed
        window walk as (order by seq)
    ) walked
    where fault is not null or last
    limit 1
"""


class Position(NamedTuple):
    seq: int = 0
    hash: bytes = GENESIS


class Head(NamedTuple):
    position: Position
    pruned_to: int
    last_seq: int  # of any event


class Break(NamedTuple):
    seq: int
    problem: str


async def head_of(database: Database, account: int) -> Head:
    seq, hash, pruned_to, last_seq = await database.value(
        """
        select (coalesce(max(seq), 0), (array_agg(hash))[1], coalesce(max(pruned_to), 0),
                (select coalesce(max(seq), 0) from events where account = $1))
        from chain_heads where account = $1
        """,
        account,
    )
    return Head(Position(seq, hash), pruned_to, last_seq)


async def first_break(
    database: Database, account_ref: AccountRef, start: Position, end: Position, rest: float = 0
) -> Break | None:
    """Return the first fault after `start`, or None if the events lead to `end`.

    After each query it pauses for `rest` times as long as that took.
    """
    seq, hash = start
    while seq < end.seq:
        until, began = min(seq + EVENTS_PER_QUERY, end.seq), trio.current_time()
        row = await database.row(_FIRST_FAULT, account_ref.number, account_ref.id, seq, until, hash)
        await trio.sleep(rest * (trio.current_time() - began))
        if row is None:
            return Break(seq + 1, f"event {seq + 1} is missing")
        seq, hash, expected_seq, fault = row
        if fault:
            return Break(expected_seq, f"event {expected_seq} {fault}")
    if hash != end.hash:
        return Break(max(seq, 1), f"event {max(seq, 1)} is not the one at the head of the chain")
    return None
