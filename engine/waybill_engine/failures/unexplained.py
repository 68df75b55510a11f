"""Suppressing an address that keeps being refused, although no server says why."""

from waybill_engine.failures.outcomes import UNEXPLAINED_DAYS
from waybill_storage.db.database import Database
from waybill_storage.db.errors import StorageError
from waybill_storage.messages import bounce_history


async def is_last_chance(database: Database, account: int, address: str) -> bool:
    """Return whether an unexplained refusal today would be the one that suppresses the address."""
    try:
        earlier = await bounce_history.unexplained_days(database, account, address)
    except StorageError:
        return False  # the next refusal asks again
    return earlier + 1 >= UNEXPLAINED_DAYS
