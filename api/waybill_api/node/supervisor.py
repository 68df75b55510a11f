"""Several nodes behind one set of listening sockets, and the parent that keeps them running.

A worker is a fresh interpreter whose standard input is a socket connected to the parent. The parent
sends the settings over this channel. The worker answers once, with "ready" or with the reason why
it cannot start. If the channel closes, the parent has died, and the worker drains.
"""

import os
import pickle
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import structlog
import trio
from prometheus_client.multiprocess import mark_process_dead

from waybill_api.node.logs import configure_logs
from waybill_api.node.open_database import DatabaseLocation, locate_database
from waybill_api.node.run import run_node
from waybill_api.node.secret import secret_for
from waybill_api.sockets import Sockets
from waybill_engine.config.load import BadSetting
from waybill_engine.config.settings import Settings
from waybill_storage.db.database import Database
from waybill_storage.db.errors import StorageError, Unavailable
from waybill_storage.db.keyring import unlock

log = structlog.get_logger()

FIRST_PAUSE_SECONDS = 1
MAX_PAUSE_SECONDS = 15

_READY = b"ready"


async def run_workers(
    count: int,
    settings: Settings,
    location: DatabaseLocation,
    sockets: Sockets,
    on_ready: Callable[[Database], Awaitable[None]],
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
            await unlock(database, await secret_for(database, settings))
        async with trio.open_nursery() as watchers:
            await watchers.start(supervisor.watch_signals)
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
        self._running: set[trio.Process] = set()
        self._stopping = trio.Event()
        self._spawn_lock = trio.Lock()  # keeps the listeners open while a worker inherits them

    def stop(self, failure: Exception | None = None) -> None:
        """Tell every worker to drain, and start no new ones. Only the first call has an effect."""
        if self._stopping.is_set():
            return
        self._stopping.set()
        self.failure = failure
        for process in self._running:
            process.terminate()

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
        ours, theirs = trio.socket.socketpair()
        async with trio.SocketStream(ours) as channel:
            async with trio.SocketStream(theirs), self._spawn_lock:
                if self._stopping.is_set():
                    return
                process = await trio.lowlevel.open_process(
                    [sys.executable, "-P", "-m", "waybill_api.node.supervisor"],
                    stdin=theirs.fileno(),
                    pass_fds=[number for number in descriptors if number is not None],
                    env=os.environ | {"PROMETHEUS_MULTIPROC_DIR": self._metrics_directory},
                    start_new_session=True,  # only the parent gets Ctrl-C, and passes it on
                )
            self._running.add(process)
            if self._stopping.is_set():  # stop() ran while the process was starting
                process.terminate()
            with suppress(trio.BrokenResourceError):
                # The settings are not read again: their file may be a pipe, or have changed.
                await channel.send_all(pickle.dumps((self._settings, descriptors)))
                report = b"".join([part async for part in channel])
                if report == _READY:
                    ready.set()
                elif report:
                    self.stop(BadSetting(report.decode()))
            status = await process.wait()
        self._running.remove(process)
        mark_process_dead(process.pid, self._metrics_directory)  # type: ignore[no-untyped-call]
        if not self._stopping.is_set():
            log.warning("worker.died", pid=process.pid, status=status)


def _worker_main() -> None:
    """Run a node in a worker process, with the settings and listeners that the parent sends."""
    channel = socket.socket(fileno=os.dup(sys.stdin.fileno()))
    channel.setblocking(True)
    with channel.makefile("rb") as from_parent:
        settings, descriptors = pickle.load(from_parent)
    configure_logs(settings.log)
    sockets = Sockets._make(None if n is None else socket.socket(fileno=n) for n in descriptors)
    try:
        # Each worker also keeps the embedded database running, so it can drain if the parent dies.
        with locate_database(settings, create=False) as location:
            trio.run(run_node, settings, location, sockets, partial(_report_ready, channel))
    except* (BadSetting, StorageError, PermissionError) as errors:
        error: BaseException = errors
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, Unavailable) or isinstance(error.__context__, Unavailable):
            log.warning("worker.database_away")  # no reason to stop the others
        elif not _report(channel, str(error).encode()):
            log.error("worker.failed", error=str(error))
        raise SystemExit(1) from None


def _report(channel: socket.socket, report: bytes) -> bool:
    try:
        channel.sendall(report)
        channel.shutdown(socket.SHUT_WR)
    except OSError:  # the parent is gone, or a report was already sent
        return False
    return True


async def _report_ready(channel: socket.socket, _: Database) -> None:
    _report(channel, _READY)
    threading.Thread(target=_drain_when_orphaned, args=[channel], daemon=True).start()


def _drain_when_orphaned(channel: socket.socket) -> None:
    """Runs in a thread. The parent sends nothing more, so `recv` returns only when it is gone."""
    with suppress(ConnectionError):
        channel.recv(1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    _worker_main()
