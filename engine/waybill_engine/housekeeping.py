"""Chores that any node may do, and that are harmless when two do them at once."""

from collections.abc import Awaitable, Callable
from typing import NoReturn

import structlog
import trio

from waybill_engine.delivery import recovery
from waybill_engine.delivery.job import Depot
from waybill_engine.lease import Lease
from waybill_storage.database import StorageError, Unavailable

log = structlog.get_logger()


async def every(seconds: float, chore: Callable[[], Awaitable[object]]) -> NoReturn:
    while True:
        await trio.sleep(seconds)
        try:
            await chore()
        except Unavailable:
            pass  # the ledger and the listener report outages
        except StorageError as error:
            log.error("housekeeping.failed", error=str(error))


async def keep_house(depot: Depot, lease: Lease) -> None:
    database, ledger, delivery = depot.database, depot.ledger, depot.settings.delivery

    async def recover() -> None:
        # After an outage every lease has run out, through no fault of its node.
        if lease.settled:
            await recovery.recover_dead_nodes(database, ledger)

    async def expire() -> None:
        # The margin lets a message have the last attempt that is timed for its greatest age.
        if lease.settled:
            await recovery.expire(database, ledger, delivery.max_age + 2 * lease.seconds)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(every, lease.seconds / 3, recover)
        nursery.start_soon(every, 2 * lease.seconds, expire)
