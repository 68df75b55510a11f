"""What monitoring and `waybill doctor` read of the cluster's state."""

from waybill_storage.db.connection import Statements
from waybill_storage.db.database import SNAPSHOT, Database


async def oldest_due(database: Statements) -> float:
    """Return for how many seconds the oldest due message has been due, claimed or not."""
    seconds: float = await database.value(
        """
        select greatest(0, -seconds_until(least(
            (select min(due_at) from lane_heads),
            (select min(due_at) from queue where node is not null)
        )))
        """
    )
    return seconds


async def suspended_destinations(database: Statements) -> int:
    """Count suspended destinations, once for each source. Reports of dead nodes are ignored."""
    count: int = await database.value(
        """
        select count(*) from destinations d join nodes n on n.id = d.node
        where d.suspended_until is not null and not n.dead
        """
    )
    return count


async def depth(database: Database) -> tuple[int, int]:
    """Count the queued messages: transactional ones, and the others. It reads the whole queue."""
    async with database.transaction(SNAPSHOT) as snapshot:
        await snapshot.script("set local enable_seqscan = on")
        counts: tuple[int, int] = await snapshot.value(
            """
            select (count(*) filter (where priority = 0), count(*) filter (where priority > 0))
            from queue
            """
        )
    return counts


async def troubled(database: Statements) -> tuple[int, int]:
    """Count the accounts that the guard holds, and the active endpoints that are failing."""
    counts: tuple[int, int] = await database.value(
        """
        select ((select count(distinct account) from holds where reason = 'guard'),
                (select count(failing_since) from endpoints where status = 'active'))
        """
    )
    return counts


async def has_keyring(database: Statements) -> bool:
    return bool(await database.value("select exists (select from keyring)"))
