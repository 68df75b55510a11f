"""Taking over from nodes that died, and giving up on mail that has grown too old."""

from collections.abc import Iterable
from datetime import datetime
from uuid import UUID

import structlog

from waybill_engine.config.settings import Settings
from waybill_engine.delivery import ledger_entries
from waybill_engine.failures.outcomes import Outcome
from waybill_storage.db.database import Database
from waybill_storage.ledger.entries import Entry
from waybill_storage.ledger.writer import Ledger
from waybill_storage.queue import claims, nodes, wall_clock

log = structlog.get_logger()

BATCH = 1000

_UNKNOWN = "The node stopped during the attempt, so the message may or may not have arrived"


async def recover_dead_nodes(database: Database, ledger: Ledger) -> None:
    for node in await nodes.declare_dead(database):
        await recover(database, ledger, node)


async def recover(database: Database, ledger: Ledger, node: UUID) -> None:
    """Release a dead node's claims, and close its open attempts with the outcome unknown.

    A claim that had no attempt gets no event.
    """
    await claims.release(database, node, epoch=0, keep=())
    detail = {
        "outcome": "unknown",
        "error": _UNKNOWN,
        "transcript": [{"dir": "*", "ms": 0, "text": _UNKNOWN}],
    }
    while found := await claims.open_attempts(database, node, BATCH):
        attempts = (
            ledger_entries.AttemptId(account_ref, id, node, number)
            for account_ref, id, number in found
        )
        outcome = Outcome("deferred", retry_in=0)
        await write_all(
            ledger, (ledger_entries.concluded(attempt, outcome, detail) for attempt in attempts)
        )
        log.warning("node.recovered", node=str(node), unknown_outcomes=len(found))
    await nodes.forget(database, node)


async def expire(database: Database, ledger: Ledger, before: datetime) -> None:
    """Fail mail that was first due before this time.

    Most mail expires at its last attempt, so this finds only mail that did not get one.
    """
    detail = {"reason": "expired", "error": "The message waited longer than delivery.max_age"}
    while found := await claims.older_than(database, before, BATCH):
        await write_all(
            ledger, (ledger_entries.withdrawn(m.account_ref, m.id, "failed", detail) for m in found)
        )
        log.info("queue.expired", messages=len(found))
        if len(found) < BATCH:
            return


async def expire_by_their_own_time(database: Database, ledger: Ledger, now: datetime) -> None:
    while found := await claims.expired_at(database, now, BATCH):
        await write_all(ledger, (ledger_entries.expired(m.account_ref, m.id) for m in found))
        log.info("queue.expired", messages=len(found))
        if len(found) < BATCH:
            return


async def bring_back(database: Database, settings: Settings) -> None:
    """Undo the waits that were set while the database's clock was ahead."""
    longest_wait = 2 * max([*settings.delivery.retry_schedule, 3600])  # room for jitter and holds
    while found := await wall_clock.bring_back(database, longest_wait, BATCH):
        log.warning("queue.brought_back", messages=found)
    await wall_clock.bring_back_the_rest(
        database, 2 * max([*settings.webhooks.retry_schedule, 3600])
    )


async def write_all(ledger: Ledger, batch: Iterable[Entry]) -> None:
    for ticket in [ledger.submit(entry) for entry in batch]:
        await ticket.committed()
