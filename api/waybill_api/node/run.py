"""A node: one process and one tree of tasks, from its start to its drain."""

import gc
import os
import signal
from collections.abc import Awaitable, Callable
from functools import partial

import structlog
import trio

from waybill_api.certificates import WATCH_SECONDS, Certificates
from waybill_api.clients.key_check import KeyCheck
from waybill_api.node.listeners import start_listeners
from waybill_api.node.loop_lag import measure_loop_lag
from waybill_api.node.open_database import DatabaseLocation
from waybill_api.node.reloader import Reloading
from waybill_api.node.secret import open_keyring
from waybill_api.readiness import ConnectionProbe
from waybill_api.services import Services
from waybill_api.sockets import Sockets
from waybill_engine import metrics, own_faults
from waybill_engine.accounts.cache import AccountCache
from waybill_engine.admin.erasure import Eraser
from waybill_engine.concurrency.process_tuning import tune_for_threads
from waybill_engine.config.load import data_directory
from waybill_engine.config.reloading import DELIVERY_TABLES
from waybill_engine.config.settings import Settings
from waybill_engine.deliverability.checker import DomainChecker
from waybill_engine.delivery.job import DeliveryContext
from waybill_engine.failures.classify import Classifier
from waybill_engine.feedback.handler import FeedbackHandler
from waybill_engine.housekeeping import every, keep_proof, run_housekeeping, watch_deliverability
from waybill_engine.intake.accept import Intake
from waybill_engine.intake.rcpt_check import SuppressionCheck
from waybill_engine.lease import LeaseKeeper
from waybill_engine.net.descriptors import raise_open_file_limit
from waybill_engine.net.resolver import Resolver
from waybill_engine.proof import checkpoint_task
from waybill_engine.proof.checkpointer import Checkpointer
from waybill_engine.record.loader import WaybillLoader
from waybill_engine.record.tail import Tails
from waybill_engine.routing.router import Router
from waybill_engine.routing.sources import Sources
from waybill_engine.scheduler.recovery import recover
from waybill_engine.scheduler.scheduler import Scheduler
from waybill_engine.simulator import Simulator
from waybill_engine.steady_clock import SteadyClock
from waybill_engine.tls_policy.select import TlsPolicySelector
from waybill_engine.webhooks.dispatcher import Dispatcher
from waybill_storage.db.database import Database
from waybill_storage.db.embedded import Cluster
from waybill_storage.db.errors import StorageError
from waybill_storage.db.notifications import Notifications
from waybill_storage.ledger.writer import Ledger

log = structlog.get_logger()

LAST_WRITES_SECONDS = 15


async def run_node(
    settings: Settings,
    location: DatabaseLocation,
    sockets: Sockets,
    on_ready: Callable[[Database], Awaitable[None]],
    reloading: Reloading | None = None,
) -> None:
    """Run a node until SIGTERM or SIGINT, then drain it and return.

    `serve`, `demo` and each worker call this once, in the main thread, with sockets that already
    listen. `on_ready` runs after delivery has started and before any connection is accepted.

    The nurseries set the order of a drain. SMTP and delivery stop first, then HTTP, and last the
    background tasks, because the others need the ledger and the lease until they end.

    Cancellation, or an error in any task, skips the drain. The node's claims are then recovered
    after its lease expires, as they are after a crash.
    """
    raise_open_file_limit()
    async with location.open() as database, trio.open_nursery() as background:
        services = await _assemble(settings, database)
        certificates = Certificates(settings)
        await background.start(_watch_signals, services.draining)
        background.start_soon(services.ledger.run)
        background.start_soon(measure_loop_lag)
        await background.start(services.notifications.run)
        await background.start(services.lease.run)
        if location.embedded:
            background.start_soon(
                every, 1, partial(_restart_if_down, location.embedded, services.notifications)
            )

        clock = SteadyClock(database)
        await clock.read()
        router = Router(
            settings,
            services.resolver,
            await background.start(Simulator(services.feedback, services.keyring).serve),
        )
        security = TlsPolicySelector(settings, services.resolver, database)
        context = DeliveryContext(
            settings,
            database,
            services.keyring,
            services.ledger,
            router,
            security,
            Sources(settings),
            Classifier(settings.rules),
            clock,
        )
        scheduler = Scheduler(context, services.lease, services.notifications)
        dispatcher = Dispatcher(
            settings,
            database,
            services.keyring,
            services.lease,
            services.notifications,
            services.resolver,
            clock,
        )
        background.start_soon(
            run_housekeeping,
            settings,
            database,
            services.ledger,
            services.lease,
            services.notifications,
            services.checkpointer,
            clock,
        )
        background.start_soon(
            watch_deliverability,
            database,
            services.keyring,
            services.resolver,
            services.domain_checker,
        )
        signing = checkpoint_task.CheckpointTask(
            database, services.checkpointer, services.notifications
        )
        background.start_soon(every, checkpoint_task.INTERVAL_SECONDS, signing.sign_grown)
        background.start_soon(
            keep_proof, settings.proof, database, services.notifications, signing, services.eraser
        )
        background.start_soon(every, 1, services.tails.free_slots)
        background.start_soon(every, WATCH_SECONDS, certificates.refresh)
        if reloading:
            await background.start(reloading, partial(_apply, services, scheduler, certificates))

        # HTTP stays open until delivery has stopped, so that /readyz can report the drain.
        delivery_stopped = trio.Event()
        async with trio.open_nursery() as listeners:
            async with trio.open_nursery() as delivery:
                delivery.start_soon(scheduler.run)
                delivery.start_soon(dispatcher.run)
                await on_ready(database)
                start_listeners(listeners, services, sockets, certificates, delivery_stopped)
                _tune_gc()
                tune_for_threads()
                log.info("node.started", node=str(services.lease.current.node))
                await services.draining.wait()
                log.info("node.draining")
                services.tails.close()
                scheduler.drain()
                dispatcher.drain()
                # Both keep their own time, unless a query to a frozen database holds them.
                allowed = max(settings.delivery.drain, settings.webhooks.timeout + 2)
                delivery.cancel_scope.relative_deadline = allowed + 2
            delivery_stopped.set()
        await _shut_down(services, signing)
        background.cancel_scope.cancel()


async def _assemble(settings: Settings, database: Database) -> Services:
    keyring = await open_keyring(database, settings)
    ledger, notifications = Ledger(database, metrics.COMMITS.observe), Notifications(database)
    lease = LeaseKeeper(
        database, notifications, f"{settings.hostname}/{os.getpid()}", settings.delivery.lease
    )
    account_cache, resolver = AccountCache(database, keyring, notifications), Resolver(settings.dns)
    return Services(
        settings=settings,
        database=database,
        keyring=keyring,
        ledger=ledger,
        notifications=notifications,
        lease=lease,
        resolver=resolver,
        domain_checker=DomainChecker(database, keyring, resolver, settings),
        account_cache=account_cache,
        key_check=KeyCheck(account_cache),
        intake=Intake(database, keyring, ledger, account_cache, settings),
        tails=Tails(settings.tail, database, notifications, lease, account_cache),
        feedback=FeedbackHandler(database, keyring, ledger, resolver, settings),
        eraser=Eraser(database, ledger, keyring, data_directory(settings)),
        suppression_check=SuppressionCheck(database),
        checkpointer=Checkpointer(database, keyring, data_directory(settings)),
        connection_probe=ConnectionProbe(database),
        loader=WaybillLoader(database, keyring),
    )


async def _apply(
    services: Services, scheduler: Scheduler, certificates: Certificates, settings: Settings | None
) -> list[str]:
    """Take up reloaded settings. Nothing is awaited until every part has them."""
    metrics.RELOAD_FAILED.set(settings is None)
    if settings:
        old, services.settings = services.settings, settings
        if any(
            list(getattr(old, t).items()) != list(getattr(settings, t).items())
            for t in DELIVERY_TABLES
        ):
            for part in (services.intake, services.feedback, services.domain_checker, scheduler):
                part.reconfigure(settings)
        await certificates.reconfigure(settings)
    return []


async def _watch_signals(draining: trio.Event, task_status: trio.TaskStatus[None]) -> None:
    """Start the drain on the first signal. Later signals are caught too, and change nothing."""
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        task_status.started()
        async for _ in signals:
            draining.set()


async def _restart_if_down(cluster: Cluster, notifications: Notifications) -> None:
    """Start the embedded database again if it has stopped. Cancellation abandons the thread."""
    if cluster.vanished:
        own_faults.note("the embedded database", "its directory has vanished")
    elif not notifications.connected:
        await trio.to_thread.run_sync(partial(cluster.start, create=False), abandon_on_cancel=True)


async def _shut_down(services: Services, signing: checkpoint_task.CheckpointTask) -> None:
    """Write the last outcomes and release every claim, so no mail waits for the lease to expire.

    Delivery and the listeners must have stopped, and the ledger must still be running.
    """
    database, node = services.database, services.lease.current.node
    try:
        with trio.fail_after(LAST_WRITES_SECONDS):
            await services.ledger.flush()
            await services.lease.resign()
            await recover(database, services.ledger, node)
            await signing.sign_grown()
    except (StorageError, trio.TooSlowError):
        log.warning("node.stopped_without_database")
    except Exception:
        log.exception("node.stopped_uncleanly")
    else:
        log.info("node.stopped")


def _tune_gc() -> None:
    """Collect less often: a batch of mail makes thousands of objects that are freed anyway."""
    gc.freeze()
    gc.set_threshold(20_000, 10, 20)
