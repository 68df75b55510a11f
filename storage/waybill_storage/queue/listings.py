"""Which source addresses are on which DNS blocklists."""

from collections.abc import Sequence
from typing import NamedTuple

from waybill_storage.db.connection import Statements
from waybill_storage.ledger import events
from waybill_storage.ledger.chain import NewEvent


class Listing(NamedTuple):
    source: str
    address: str
    blocklist: str
    reason: str


async def claim_turn(database: Statements, source: str, check_every: float) -> bool:
    """Return whether this node is the one to check the source now."""
    return bool(
        await database.fetch(
            """
            insert into sources as s (name, listings_checked_at) values ($1, now())
            on conflict (name) do update set listings_checked_at = now()
            where (abs(seconds_until(s.listings_checked_at)) < $2) is not true
            returning 1
            """,
            source,
            check_every,
        )
    )


async def every(database: Statements) -> list[Listing]:
    sql = "select source, address, blocklist, reason from listings order by 1, 2, 3"
    return [Listing(*row) for row in await database.fetch(sql)]


async def add(database: Statements, listing: Listing, audit: Sequence[NewEvent]) -> bool:
    sql = "insert into listings values ($1, $2, $3, $4) on conflict do nothing"
    return await events.record(database, audit, sql, *listing)


async def remove(database: Statements, listing: Listing, audit: Sequence[NewEvent]) -> bool:
    sql = "delete from listings where source = $1 and address = $2 and blocklist = $3"
    return await events.record(database, audit, sql, *listing[:3])
