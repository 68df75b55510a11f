"""A worker's process: one node, with the settings and the listeners that its parent gives it.

Its standard input is its channel. It reports READY once, or else the reason why it cannot start,
and answers each reload with RELOADED. If the channel closes, the parent has died, and it drains.
"""

import os
import signal
import socket
import sys
from contextlib import suppress
from functools import partial

import structlog
import trio

from waybill_api.node.channel import Channel
from waybill_api.node.logs import configure_logs
from waybill_api.node.open_database import locate_database
from waybill_api.node.reloader import Apply
from waybill_api.node.run import run_node
from waybill_api.sockets import Sockets
from waybill_engine.config.load import BadSetting
from waybill_storage.db.database import Database
from waybill_storage.db.errors import StorageError, Unavailable

log = structlog.get_logger()

READY, RELOADED = 1, 2


def main() -> None:
    signal.signal(signal.SIGHUP, lambda *_: None)  # the parent reads the settings for everyone
    channel = Channel(socket.socket(fileno=os.dup(sys.stdin.fileno())))
    settings, descriptors = trio.run(channel.receive)
    configure_logs(settings.log)
    sockets = Sockets._make(None if n is None else socket.socket(fileno=n) for n in descriptors)

    async def report_ready(_: Database) -> None:
        await channel.send(READY)

    try:
        # Each worker also keeps the embedded database running, so it can drain if the parent dies.
        with locate_database(settings, create=False) as location:
            trio.run(run_node, settings, location, sockets, report_ready, partial(_follow, channel))
    except* (BadSetting, StorageError, PermissionError) as errors:
        error: BaseException = errors
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, Unavailable) or isinstance(error.__context__, Unavailable):
            log.warning("worker.database_away")  # no reason to stop the others
        elif not trio.run(channel.send, str(error)):
            log.error("worker.failed", error=str(error))
        raise SystemExit(1) from None


async def _follow(channel: Channel, apply: Apply, *, task_status: trio.TaskStatus[None]) -> None:
    task_status.started()
    with suppress(EOFError):
        while True:
            await apply(await channel.receive())
            await channel.send(RELOADED)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    main()
