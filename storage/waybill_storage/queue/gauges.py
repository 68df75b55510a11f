"""What monitoring and `waybill doctor` read of the cluster's state."""

from waybill_storage.db.connection import Statements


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


async def has_keyring(database: Statements) -> bool:
    return bool(await database.value("select exists (select from keyring)"))
