"""Periodic jobs that any node may run. It is harmless if two nodes run one at once."""

import math
from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta
from functools import partial
from typing import NoReturn

import structlog
import trio

from waybill_engine import own_faults
from waybill_engine.admin import blocklists, guard
from waybill_engine.admin.erasure import Eraser
from waybill_engine.admin.retention import RetentionJobs
from waybill_engine.concurrency.wakeup import Wakeup
from waybill_engine.config.settings import ProofSettings, Settings
from waybill_engine.deliverability.checker import DomainChecker
from waybill_engine.deliverability.monitor import DomainMonitor
from waybill_engine.lease import LeaseKeeper
from waybill_engine.net.resolver import Resolver
from waybill_engine.proof.checkpoint_task import CheckpointTask
from waybill_engine.proof.checkpointer import Checkpointer
from waybill_engine.proof.timestamp_task import stamp_checkpoints
from waybill_engine.scheduler import recovery
from waybill_engine.steady_clock import BELIEVED_AFTER_SECONDS, SteadyClock
from waybill_storage.accounts import dmarc_reports
from waybill_storage.db.database import Database
from waybill_storage.db.errors import StorageError, Unavailable
from waybill_storage.db.keyring import Keyring
from waybill_storage.db.notifications import Notifications
from waybill_storage.ledger import erasure
from waybill_storage.ledger.writer import Ledger
from waybill_storage.messages import rollups
from waybill_storage.queue import claims, destinations
from waybill_storage.webhooks import outbox

log = structlog.get_logger()


FOLD_SECONDS = 2
EXPIRY_SECONDS = 0.5
RETENTION_SECONDS = 0.5  # these jobs also wait by themselves
SWEEP_SECONDS = 60
FIRST_REPLAY_SECONDS = 600
RECHECK_SECONDS = 10
RECONCILE_REST = 50  # it reads every erasure, so it rests this many times as long as it worked


async def every(seconds: float, chore: Callable[[], Awaitable[object]]) -> NoReturn:
    """Run `chore` forever, with a pause before each run. No error can stop it."""
    while True:
        await trio.sleep(seconds)
        await once(chore)


async def once(chore: Callable[[], Awaitable[object]]) -> None:
    try:
        await chore()
    except Unavailable:
        pass  # the ledger and the listener report outages
    except StorageError as error:
        log.error("housekeeping.failed", error=str(error))
        own_faults.note("a background job", error)
    except Exception as error:
        log.exception("housekeeping.failed")
        own_faults.note("a background job", error)


class Activity:
    """Lets a job sleep until some chain grows, so that an idle node makes few queries."""

    def __init__(self, notifications: Notifications) -> None:
        self._seen = Wakeup()
        notifications.subscribe("events", lambda _: self._seen.set())

    async def wait(self, seconds: float) -> None:
        with trio.move_on_after(seconds):
            await self._seen.wait()
        self._seen.clear()


async def run_housekeeping(
    settings: Settings,
    database: Database,
    ledger: Ledger,
    lease: LeaseKeeper,
    notifications: Notifications,
    checkpointer: Checkpointer,
    clock: SteadyClock,
) -> None:
    """Run every periodic job until cancelled. What a job leaves undone waits for its next run."""
    delivery = settings.delivery
    retention, activity = settings.retention, Activity(notifications)
    arrivals = Activity(notifications)
    old_data = RetentionJobs(retention, database, notifications, checkpointer, clock)

    undone_at = -math.inf

    async def ago(seconds: float) -> datetime:
        return await clock.read() - timedelta(seconds=seconds)

    async def forget_destinations() -> None:
        if await clock.steady_for(BELIEVED_AFTER_SECONDS):
            await destinations.forget_unused(database)

    async def recover() -> None:
        # After an outage or a clock jump every lease has expired, even those of healthy nodes.
        if await clock.steady_for(lease.seconds) and lease.settled:
            await recovery.recover_dead_nodes(database, ledger)

    async def expire() -> None:
        # The margin leaves time for the last attempt, which is scheduled at `max_age`.
        if lease.settled:
            await recovery.expire(database, ledger, await ago(delivery.max_age + 2 * lease.seconds))

    async def undo_clock_jumps() -> None:
        """This reads the whole queue, so it is rare unless a jump was seen. One may be missed."""
        nonlocal undone_at
        is_steady = await clock.steady_for(BELIEVED_AFTER_SECONDS)
        if not is_steady or trio.current_time() > undone_at + BELIEVED_AFTER_SECONDS:
            await recovery.bring_back(database, settings)
            undone_at = trio.current_time()

    async def fold() -> None:
        await rollups.fold(database)
        await erasure.empty_groups(database)
        await activity.wait(SWEEP_SECONDS)

    async def expire_by_their_own_time() -> None:
        if (seconds := await claims.next_expiry(database)) is not None and seconds <= 0:
            await recovery.expire_by_their_own_time(database, ledger, await clock.read())
        else:
            await arrivals.wait(min(seconds or SWEEP_SECONDS, SWEEP_SECONDS))

    async def sweep_outbox() -> None:
        await outbox.remove_old(database, await ago(retention.outbox))

    async def sweep_reports() -> None:
        await dmarc_reports.remove_old(database, await clock.read())

    async def sweep_rollups() -> None:
        await rollups.remove_old(database, await clock.read())

    async with trio.open_nursery() as nursery:
        nursery.start_soon(every, lease.seconds / 3, recover)
        nursery.start_soon(every, 2 * lease.seconds, expire)
        nursery.start_soon(every, 2 * lease.seconds, undo_clock_jumps)
        nursery.start_soon(every, 3600, forget_destinations)
        nursery.start_soon(every, 3600, sweep_reports)
        nursery.start_soon(every, 12 * 3600, sweep_rollups)
        nursery.start_soon(every, FOLD_SECONDS, fold)
        nursery.start_soon(every, EXPIRY_SECONDS, expire_by_their_own_time)
        nursery.start_soon(every, RETENTION_SECONDS, old_data.remove_content)
        nursery.start_soon(every, RETENTION_SECONDS, old_data.prune)
        if settings.guard.enabled:
            guard_task = guard.GuardTask(database, notifications, settings.guard)
            nursery.start_soon(every, guard.ROUND_SECONDS, guard_task.check_accounts)
        nursery.start_soon(every, min(retention.outbox / 4, SWEEP_SECONDS), sweep_outbox)


async def watch_deliverability(
    database: Database, keyring: Keyring, resolver: Resolver, checker: DomainChecker
) -> None:
    """Check domains and source addresses until cancelled."""
    monitor = DomainMonitor(database, keyring, checker)

    async def check_sources() -> None:
        await blocklists.check_sources(database, resolver, checker.settings)

    async with trio.open_nursery() as nursery:
        start_next = partial(monitor.start_next, lambda check: nursery.start_soon(once, check))
        nursery.start_soon(every, 0, start_next)
        nursery.start_soon(every, min(blocklists.interval(checker.settings) / 4, 60), check_sources)


async def keep_proof(
    settings: ProofSettings,
    database: Database,
    notifications: Notifications,
    signing: CheckpointTask,
    eraser: Eraser,
) -> None:
    """Replay chains, time-stamp checkpoints and keep the file of erasures, until cancelled."""
    erased = Wakeup()
    notifications.subscribe("erasure", lambda _: erased.set())

    async def keep_erasures() -> None:
        erased.clear()
        began = trio.current_time()
        await eraser.reconcile()
        await trio.sleep(RECONCILE_REST * (trio.current_time() - began))
        await erased.wait()

    async def replay() -> None:
        await signing.replay_all()
        await trio.sleep(max(settings.replay_every - FIRST_REPLAY_SECONDS, 0))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(every, 1, keep_erasures)
        nursery.start_soon(every, RECHECK_SECONDS, signing.recheck_broken)
        nursery.start_soon(every, min(settings.replay_every, FIRST_REPLAY_SECONDS), replay)
        if settings.timestamp_url:
            stamp = partial(stamp_checkpoints, database, settings)
            nursery.start_soon(every, settings.timestamp_every, stamp)
