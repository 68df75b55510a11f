"""Replay a whole chain inside PostgreSQL, a stretch at a time."""

from typing import NamedTuple

from waybill_storage.chain import GENESIS, Tenant
from waybill_storage.database import Database

STRETCH = 20_000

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


class Verdict(NamedTuple):
    checked: int
    broken_at: int | None = None
    problem: str | None = None


def _broken(seq: int, fault: str) -> Verdict:
    return Verdict(seq - 1, seq, f"event {seq} {fault}")


async def verify_chain(database: Database, tenant: Tenant) -> Verdict:
    head_seq, head_hash, last_seq = await database.value(
        """
        select (coalesce(max(seq), 0), (array_agg(hash))[1],
                (select coalesce(max(seq), 0) from events where account = $1))
        from chain_heads where account = $1
        """,
        tenant.number,
    )
    seq, hash = 0, GENESIS
    while seq < head_seq:
        until = min(seq + STRETCH, head_seq)
        row = await database.row(_FIRST_FAULT, tenant.number, tenant.id, seq, until, hash)
        if row is None:
            return _broken(seq + 1, "is missing")
        if row["fault"]:
            return _broken(row["expected_seq"], row["fault"])
        seq, hash = row["seq"], row["hash"]
    if last_seq > head_seq:
        return _broken(head_seq + 1, "lies beyond the head of the chain")
    if hash != head_hash:
        return _broken(max(head_seq, 1), "is not the one at the head of the chain")
    return Verdict(head_seq)
