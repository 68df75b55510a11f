"""Reading the settings again while a server runs, on SIGHUP or for `waybill reload`."""

import os
import signal
import socket
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NoReturn, Protocol

import msgspec
import structlog
import trio

from waybill_api.certificates import certificate_files
from waybill_api.node.control import control_socket
from waybill_api.node.open_database import DatabaseLocation
from waybill_engine.admin.source_control import pool_warnings
from waybill_engine.config.load import BadSetting, data_directory, load_settings, read_file
from waybill_engine.config.reloading import SettingsChange, change_from
from waybill_engine.config.settings import Settings
from waybill_storage.db.database import open_database
from waybill_storage.db.errors import StorageError

log = structlog.get_logger()

CHECK_SECONDS = 10

# Gives every node of a server its new settings, or with None says that a reload was refused.
# It returns warnings.
Apply = Callable[[Settings | None], Awaitable[list[str]]]


class Reloading(Protocol):
    """A task that calls `apply` whenever there are new settings, until it is cancelled."""

    def __call__(self, apply: Apply, *, task_status: trio.TaskStatus[None]) -> Awaitable[None]: ...


class ReloadReport(msgspec.Struct, rename="camel"):
    error: str | None = None
    applied: list[str] = []
    needs_restart: list[str] = []
    warnings: list[str] = []


class Reloader:
    """One for each `waybill serve`. With workers it lives in the parent."""

    def __init__(self, settings: Settings, file: Path | None, location: DatabaseLocation) -> None:
        self._settings = settings
        self._file = file and file.absolute()
        self._was_a_pipe = file is not None and not file.is_file()
        self._location = location
        self._turn = trio.Lock()

    async def run(self, apply: Apply, *, task_status: trio.TaskStatus[None]) -> None:
        with ExitStack() as stack:
            signals = stack.enter_context(trio.open_signal_receiver(signal.SIGHUP))
            async with trio.open_nursery() as nursery:
                try:
                    listener = stack.enter_context(control_socket(data_directory(self._settings)))
                except OSError as error:  # SIGHUP still works
                    log.warning("reload.no_socket", error=error.strerror)
                else:
                    nursery.start_soon(self._answer_commands, listener, apply)
                task_status.started()
                async for _ in signals:
                    await self._reload(apply)

    async def _answer_commands(self, listener: socket.socket, apply: Apply) -> NoReturn:
        listener.setblocking(False)
        while True:
            await trio.lowlevel.wait_readable(listener)
            try:
                client, _ = listener.accept()
            except OSError:  # no descriptor is free
                await trio.sleep(1)
                continue
            async with trio.SocketStream(trio.socket.from_stdlib_socket(client)) as stream:
                report = msgspec.json.encode(await self._reload(apply))
                with trio.move_on_after(CHECK_SECONDS), suppress(trio.BrokenResourceError):
                    await stream.send_all(report)

    async def _reload(self, apply: Apply) -> ReloadReport:
        async with self._turn:
            try:
                change = await trio.to_thread.run_sync(self._read, abandon_on_cancel=True)
            except Exception as error:  # whatever is in the file, the server must go on
                problem = str(error) if isinstance(error, BadSetting) else repr(type(error))
                log.error("reload.refused", error=problem)
                await apply(None)
                return ReloadReport(problem)
            self._settings = change.settings
            warnings = await apply(change.settings)
            if self._was_a_pipe:
                warnings.append("the settings came through a pipe, so only certificates were read")
            warnings += await self._check_pools()
            if change.needs_restart:
                log.warning("reload.needs_restart", settings=change.needs_restart)
            warn_about_settings(warnings)
            log.info("reload.done", applied=change.applied)
            return ReloadReport(None, change.applied, change.needs_restart, warnings)

    def _read(self) -> SettingsChange:
        """Read and check everything, before any of it is applied. This blocks."""
        read = self._settings if self._was_a_pipe else load_settings(self._file, os.environ)
        change = change_from(self._settings, read)
        if change.applied and self._file and not read_file(self._file):
            raise BadSetting(f"{self._file} has no settings. It may have been cut short")
        for files in certificate_files(change.settings):
            files.load()
        return change

    async def _check_pools(self) -> list[str]:
        with trio.move_on_after(CHECK_SECONDS), suppress(StorageError):
            async with open_database(self._location.url) as database:
                return await pool_warnings(database, self._settings)
        return ["the database did not answer, so the names in pools were not checked"]


def warn_about_settings(warnings: list[str]) -> None:
    for warning in warnings:
        log.warning("settings.doubtful", problem=warning)
