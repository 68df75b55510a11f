"""Several nodes behind one set of listening sockets, and the parent that keeps them running.

A worker is a fresh interpreter whose standard input is a socket to the parent. Its orders come
down that line, one report on its start goes back, and the line's end means that the parent is gone.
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
from waybill_api.sockets import Sockets
from waybill_engine.config.load import BadSetting, load_secret
from waybill_engine.config.settings import Settings
from waybill_storage.db.database import Database, StorageError, Unavailable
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
    with tempfile.TemporaryDirectory(prefix="waybill-metrics-") as metrics_directory:
        supervisor = Supervisor(settings, sockets, metrics_directory)
        async with location.open() as database:
            await unlock(database, load_secret(settings))  # a wrong secret is told once
        async with trio.open_nursery() as watchers:
            await watchers.start(supervisor.watch_signals)
            async with trio.open_nursery() as places:
                filled = [trio.Event() for _ in range(count)]
                for event in filled:
                    places.start_soon(supervisor.keep_one, event)
                watchers.start_soon(supervisor.announce, filled, location, on_ready)
            watchers.cancel_scope.cancel()
    if supervisor.failure:
        raise supervisor.failure


class Supervisor:
    def __init__(self, settings: Settings, sockets: Sockets, metrics_directory: str) -> None:
        self.failure: Exception | None = None
        self._settings = settings
        self._sockets = sockets
        self._metrics_directory = metrics_directory
        self._running: set[trio.Process] = set()
        self._stopping = trio.Event()
        self._handing_over = trio.Lock()  # no socket may close on its way to a new worker

    def stop(self, failure: Exception | None = None) -> None:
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
                # Our copies would keep clients waiting at doors that the workers have closed.
                async with self._handing_over:
                    for listener in filter(None, self._sockets):
                        listener.close()

    async def announce(
        self,
        filled: list[trio.Event],
        location: DatabaseLocation,
        on_ready: Callable[[Database], Awaitable[None]],
    ) -> None:
        for event in filled:
            await event.wait()
        try:
            async with location.open() as database:
                if not self._stopping.is_set():
                    await on_ready(database)
        except* (BadSetting, StorageError) as errors:
            self.stop(errors)

    async def keep_one(self, filled: trio.Event) -> None:
        pause = FIRST_PAUSE_SECONDS
        while not self._stopping.is_set():
            began = trio.current_time()
            await self._run_one(filled)
            if trio.current_time() - began > MAX_PAUSE_SECONDS:
                pause = FIRST_PAUSE_SECONDS
            with trio.move_on_after(pause):
                await self._stopping.wait()
            pause = min(pause * 2, MAX_PAUSE_SECONDS)

    async def _run_one(self, filled: trio.Event) -> None:
        descriptors = [listener.fileno() if listener else None for listener in self._sockets]
        ours, theirs = trio.socket.socketpair()
        async with trio.SocketStream(ours) as line:
            async with trio.SocketStream(theirs), self._handing_over:
                if self._stopping.is_set():
                    return
                process = await trio.lowlevel.open_process(
                    [sys.executable, "-P", "-m", "waybill_api.node.supervisor"],
                    stdin=theirs.fileno(),
                    pass_fds=[number for number in descriptors if number is not None],
                    env=os.environ | {"PROMETHEUS_MULTIPROC_DIR": self._metrics_directory},
                    start_new_session=True,  # Ctrl-C is for the parent to pass on
                )
            self._running.add(process)
            if self._stopping.is_set():
                process.terminate()
            with suppress(trio.BrokenResourceError):
                # The settings are not read again: their file may be a pipe, or have changed.
                await line.send_all(pickle.dumps((self._settings, descriptors)))
                report = b"".join([part async for part in line])
                if report == _READY:
                    filled.set()
                elif report:
                    self.stop(BadSetting(report.decode()))
            status = await process.wait()
        self._running.remove(process)
        mark_process_dead(process.pid, self._metrics_directory)  # type: ignore[no-untyped-call]
        if not self._stopping.is_set():
            log.warning("worker.died", pid=process.pid, status=status)


def _work() -> None:

    line = socket.socket(fileno=os.dup(sys.stdin.fileno()))
    line.setblocking(True)
    with line.makefile("rb") as orders:
        settings, descriptors = pickle.load(orders)
    configure_logs(settings.log)
    sockets = Sockets._make(None if n is None else socket.socket(fileno=n) for n in descriptors)
    try:
        # Each worker holds the embedded cluster too, so that it outlasts an orphan's drain.
        with locate_database(settings) as location:
            trio.run(run_node, settings, location, sockets, partial(_report_ready, line))
    except* (BadSetting, StorageError, PermissionError) as errors:
        error: BaseException = errors
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, Unavailable) or isinstance(error.__context__, Unavailable):
            log.warning("worker.database_away")  # no reason to stop the others
        elif not _report(line, str(error).encode()):
            log.error("worker.failed", error=str(error))
        raise SystemExit(1) from None


def _report(line: socket.socket, report: bytes) -> bool:
    try:
        line.sendall(report)
        line.shutdown(socket.SHUT_WR)
    except OSError:  # the parent is gone, or has had its one report
        return False
    return True


async def _report_ready(line: socket.socket, _: Database) -> None:
    _report(line, _READY)
    threading.Thread(target=_drain_when_orphaned, args=[line], daemon=True).start()


def _drain_when_orphaned(line: socket.socket) -> None:
    with suppress(ConnectionError):
        line.recv(1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    _work()
