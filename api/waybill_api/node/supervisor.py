"""Several nodes behind one set of listening sockets, and the parent that keeps them running.

A worker is a fresh interpreter, whose standard input is a channel to the parent. The parent sends
the settings over it, at the start and at each reload. `worker.py` is the other end.
"""

import os
import signal
import socket
import sys
import tempfile
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from typing import NamedTuple, NoReturn

import structlog
import trio
from prometheus_client.multiprocess import mark_process_dead

from waybill_api.node.channel import Channel
from waybill_api.node.open_database import DatabaseLocation
from waybill_api.node.reloader import Reloading
from waybill_api.node.secret import open_keyring
from waybill_api.node.worker import READY, RELOADED
from waybill_api.sockets import Sockets
from waybill_engine.config.load import BadSetting
from waybill_engine.config.settings import Settings
from waybill_storage.db.database import Database
from waybill_storage.db.errors import StorageError

log = structlog.get_logger()

FIRST_PAUSE_SECONDS = 1
MAX_PAUSE_SECONDS = 15
RELOAD_SECONDS = 30


class _Worker(NamedTuple):
    process: trio.Process
    channel: Channel
    reloads: deque[trio.Event]  # those that it has not yet answered


async def run_workers(
    count: int,
    settings: Settings,
    location: DatabaseLocation,
    sockets: Sockets,
    on_ready: Callable[[Database], Awaitable[None]],
    reloading: Reloading,
) -> None:
    """Keep `count` workers running until SIGTERM or SIGINT, then wait for them to drain.

    `serve` calls this in the main thread, in place of `run_node`. `on_ready` runs once, in the
    parent, when all workers have started. If one reports that it cannot start, all are stopped
    and its error is raised. Cancellation closes the channels without waiting for the workers,
    which then drain as if the parent had died.
    """
    with tempfile.TemporaryDirectory(prefix="waybill-metrics-") as metrics_directory:
        supervisor = Supervisor(settings, sockets, metrics_directory)
        # Check the secret here, so that a wrong one is reported once and not by every worker.
        async with location.open() as database:
            await open_keyring(database, settings)
        async with trio.open_nursery() as watchers:
            await watchers.start(supervisor.watch_signals)
            await watchers.start(reloading, supervisor.reload)
            async with trio.open_nursery() as workers:
                ready = [trio.Event() for _ in range(count)]
                for event in ready:
                    workers.start_soon(supervisor.keep_worker_running, event)
                watchers.start_soon(supervisor.announce_when_ready, ready, location, on_ready)
            watchers.cancel_scope.cancel()
    if supervisor.failure:
        raise supervisor.failure


class Supervisor:
    """The state that the tasks of `run_workers` share. It lives only in the parent."""

    def __init__(self, settings: Settings, sockets: Sockets, metrics_directory: str) -> None:
        self.failure: Exception | None = None
        self._settings = settings
        self._sockets = sockets
        self._metrics_directory = metrics_directory
        self._running: list[_Worker] = []
        self._stopping = trio.Event()
        self._spawn_lock = trio.Lock()  # keeps the listeners open while a worker inherits them

    def stop(self, failure: Exception | None = None) -> None:
        """Tell every worker to drain, and start no new ones. Only the first call has an effect."""
        if self._stopping.is_set():
            return
        self._stopping.set()
        self.failure = failure
        for worker in self._running:
            worker.process.terminate()

    async def reload(self, settings: Settings | None) -> list[str]:
        """Pass a reload on, and wait until each worker has it. Later workers start with it."""
        self._settings = settings or self._settings
        answers = []
        for worker in self._running[:]:
            worker.reloads.append(answer := trio.Event())
            if await worker.channel.send(settings):
                answers.append(answer)
        with trio.move_on_after(RELOAD_SECONDS):
            for answer in answers:
                await answer.wait()
            return []
        return ["a worker has not answered yet; it applies the change when it does"]

    async def watch_signals(self, task_status: trio.TaskStatus[None]) -> None:
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            task_status.started()
            async for _ in signals:
                self.stop()
                # Close the parent's copies of the listeners. Otherwise clients could still connect
                # after the workers have closed theirs, and would wait for an answer.
                async with self._spawn_lock:
                    for listener in filter(None, self._sockets):
                        listener.close()

    async def announce_when_ready(
        self,
        ready: list[trio.Event],
        location: DatabaseLocation,
        on_ready: Callable[[Database], Awaitable[None]],
    ) -> None:
        for event in ready:
            await event.wait()
        try:
            async with location.open() as database:
                if not self._stopping.is_set():
                    await on_ready(database)
        except* (BadSetting, StorageError) as errors:
            self.stop(errors)

    async def keep_worker_running(self, ready: trio.Event) -> None:
        """Run a worker, and replace it whenever it dies. Wait longer if it keeps dying quickly."""
        pause = FIRST_PAUSE_SECONDS
        while not self._stopping.is_set():
            began = trio.current_time()
            await self._run_worker(ready)
            if trio.current_time() - began > MAX_PAUSE_SECONDS:
                pause = FIRST_PAUSE_SECONDS
            with trio.move_on_after(pause):
                await self._stopping.wait()
            pause = min(pause * 2, MAX_PAUSE_SECONDS)

    async def _run_worker(self, ready: trio.Event) -> None:
        """Start one worker, set `ready` when it reports so, and return when it has exited."""
        descriptors = [listener.fileno() if listener else None for listener in self._sockets]
        ours, theirs = socket.socketpair()
        with closing(Channel(ours)) as channel:
            with theirs:
                async with self._spawn_lock:
                    if self._stopping.is_set():
                        return
                    process = await trio.lowlevel.open_process(
                        [sys.executable, "-P", "-m", "waybill_api.node.worker"],
                        stdin=theirs.fileno(),
                        pass_fds=[number for number in descriptors if number is not None],
                        env=os.environ | {"PROMETHEUS_MULTIPROC_DIR": self._metrics_directory},
                        start_new_session=True,  # only the parent gets Ctrl-C, and passes it on
                    )
            self._running.append(worker := _Worker(process, channel, deque()))
            if self._stopping.is_set():  # stop() ran while the process was starting
                process.terminate()
            # The settings are not read again: their file may be a pipe, or have changed.
            await channel.send((self._settings, descriptors))
            with suppress(EOFError):
                await self._listen_to(worker, ready)
            status = await process.wait()
        self._running.remove(worker)
        for answer in worker.reloads:  # its replacement starts with the new settings
            answer.set()
        mark_process_dead(process.pid, self._metrics_directory)  # type: ignore[no-untyped-call]
        if not self._stopping.is_set():
            log.warning("worker.died", pid=process.pid, status=status)

    async def _listen_to(self, worker: _Worker, ready: trio.Event) -> NoReturn:
        has_started = False
        while True:
            report = await worker.channel.receive()
            if report == READY:
                has_started = True
                ready.set()
            elif report == RELOADED:
                worker.reloads.popleft().set()
            elif has_started:
                log.error("worker.failed", error=report)
            else:
                self.stop(BadSetting(report))
