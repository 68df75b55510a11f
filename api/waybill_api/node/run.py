"""A node: one process and one tree of tasks, from its start to its drain."""

import gc
import os
import resource
import signal
import socket
from collections.abc import Awaitable, Callable
from functools import partial

import structlog
import trio

from waybill_api.http.server import serve_http
from waybill_api.node.open_database import Store
from waybill_api.services import Services
from waybill_api.smtp.inbound import Inbound
from waybill_api.smtp.listener import Listener, service_for
from waybill_api.smtp.submission import Submission
from waybill_api.sockets import Sockets
from waybill_engine import metrics
from waybill_engine.accounts.cache import Directory
from waybill_engine.concurrency.memory_budget import Budget
from waybill_engine.config.load import data_directory, load_secret
from waybill_engine.config.settings import Settings
from waybill_engine.delivery.job import Depot
from waybill_engine.feedback.handler import Desk
from waybill_engine.housekeeping import every, keep_house
from waybill_engine.intake.accept import Intake
from waybill_engine.intake.rcpt_check import Screen
from waybill_engine.lease import Lease
from waybill_engine.net.resolver import Resolver
from waybill_engine.proof import checkpoint_task
from waybill_engine.proof.checkpointer import Notary
from waybill_engine.record.loader import Archive
from waybill_engine.record.tail import Tails
from waybill_engine.routing.router import Router
from waybill_engine.routing.sources import Sources
from waybill_engine.scheduler.recovery import recover
from waybill_engine.scheduler.scheduler import Scheduler
from waybill_engine.simulator import Simulator
from waybill_engine.tls_policy.select import Security
from waybill_engine.webhooks.dispatcher import Dispatcher
from waybill_storage.db.database import Database, StorageError
from waybill_storage.db.embedded import Cluster
from waybill_storage.db.keyring import unlock
from waybill_storage.db.notifications import Changes
from waybill_storage.ledger.writer import Ledger

log = structlog.get_logger()

LARGE_MESSAGE_MEMORY = 192 << 20
LAST_WRITES_SECONDS = 15
ONE_STRANGER = 50


async def run_node(
    settings: Settings,
    store: Store,
    sockets: Sockets,
    on_ready: Callable[[Database], Awaitable[None]],
) -> None:
    _allow_many_sockets()
    async with store.open() as database, trio.open_nursery() as foundation:
        services = await _assemble(settings, database)
        smtp_doors = _smtp_doors(services, sockets)
        await foundation.start(_watch_signals, services.draining)
        foundation.start_soon(services.ledger.run)
        await foundation.start(services.changes.run)
        await foundation.start(services.lease.run)
        if store.embedded:
            foundation.start_soon(every, 1, partial(_revive, store.embedded, services.changes))

        router = Router(
            settings,
            services.resolver,
            await foundation.start(Simulator(services.desk, services.keyring).serve),
        )
        memory = Budget(LARGE_MESSAGE_MEMORY)
        security = Security(settings, services.resolver, database)
        depot = Depot(
            settings,
            database,
            services.keyring,
            services.ledger,
            router,
            security,
            Sources(settings),
            memory,
        )
        scheduler = Scheduler(depot, services.lease, services.changes)
        dispatcher = Dispatcher(depot, services.lease, services.changes, services.resolver)
        foundation.start_soon(keep_house, depot, services.lease, services.changes, services.notary)
        signing = checkpoint_task.Rounds(database, services.notary, services.changes)
        foundation.start_soon(every, checkpoint_task.SECONDS, signing.sign_grown)
        foundation.start_soon(every, 1, services.tails.free_slots)

        delivered = trio.Event()  # until then the API answers, if only to say that it is draining
        async with trio.open_nursery() as doors:
            async with trio.open_nursery() as delivery:
                delivery.start_soon(scheduler.run)
                delivery.start_soon(dispatcher.run)
                await on_ready(database)
                doors.start_soon(serve_http, services, sockets.http, delivered)
                for listener, door in smtp_doors:
                    doors.start_soon(listener.serve, door, services.draining)
                _calm_the_collector()
                log.info("node.started", node=str(services.lease.term.node))
                await services.draining.wait()
                log.info("node.draining")
                services.tails.close()
                scheduler.drain()
                dispatcher.drain()
            delivered.set()
        await _sign_off(services, signing)
        foundation.cancel_scope.cancel()


async def _assemble(settings: Settings, database: Database) -> Services:
    keyring = await unlock(database, load_secret(settings))
    ledger, changes = Ledger(database, metrics.COMMITS.observe), Changes(database)
    lease = Lease(database, changes, f"{settings.hostname}/{os.getpid()}", settings.delivery.lease)
    directory = Directory(database, keyring, changes)
    return Services(
        settings=settings,
        database=database,
        keyring=keyring,
        ledger=ledger,
        changes=changes,
        lease=lease,
        resolver=Resolver(settings.dns),
        directory=directory,
        intake=Intake(database, keyring, ledger, directory, settings),
        tails=Tails(settings.tail, database, changes, lease, directory),
        desk=Desk(database, keyring, ledger, settings.delivery),
        screen=Screen(database),
        notary=Notary(database, keyring, data_directory(settings)),
        archive=Archive(database, keyring),
    )


def _smtp_doors(services: Services, sockets: Sockets) -> list[tuple[Listener, socket.socket]]:
    settings, doors = services.settings, []
    most = settings.smtp.max_connections
    if sockets.submission:
        submission = Listener(service_for(settings), partial(Submission, services), most, most)
        doors.append((submission, sockets.submission))
    if sockets.inbound:  # it faces strangers, none of whom may take all its connections
        inbound = Listener(service_for(settings), lambda _: Inbound(services), most, ONE_STRANGER)
        doors.append((inbound, sockets.inbound))
    return doors


async def _watch_signals(draining: trio.Event, task_status: trio.TaskStatus[None]) -> None:
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        task_status.started()
        async for _ in signals:
            draining.set()


async def _revive(cluster: Cluster, changes: Changes) -> None:
    if not changes.connected:
        await trio.to_thread.run_sync(cluster.start)


async def _sign_off(services: Services, signing: checkpoint_task.Rounds) -> None:
    """Write the last outcomes and hand back every claim, so that nothing waits for the lease."""
    database, node = services.database, services.lease.term.node
    try:
        with trio.fail_after(LAST_WRITES_SECONDS):
            await services.ledger.flush()
            await services.lease.resign()
            await recover(database, services.ledger, node)
            await signing.sign_grown()
    except (StorageError, trio.TooSlowError):
        log.warning("node.stopped_without_database")
    else:
        log.info("node.stopped")


def _allow_many_sockets() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = 65_536 if hard == resource.RLIM_INFINITY else hard
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))


def _calm_the_collector() -> None:
    """A batch of mail makes thousands of objects that die of their own accord a moment later."""
    gc.freeze()
    gc.set_threshold(20_000, 10, 20)
