"""Open the listening sockets, and accept connections on them until the node stops."""

import os
import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from functools import partial
from typing import NamedTuple

import structlog
import trio

from waybill_engine.config.load import BadSetting
from waybill_engine.config.settings import Settings
from waybill_engine.config.units import HostPort
from waybill_engine.net.stream import TcpStream

log = structlog.get_logger()

BACKLOG = 2048
STALLED_CLIENT_SECONDS = 30
LAST_REQUESTS_SECONDS = 20


class Sockets(NamedTuple):
    http: socket.socket
    submission: socket.socket | None
    inbound: socket.socket | None


@contextmanager
def listening(settings: Settings) -> Iterator[Sockets]:
    """Open the configured listeners before any node starts, so that workers can inherit them."""
    with ExitStack() as stack:

        def if_set(address: HostPort | None, setting: str) -> socket.socket | None:
            return stack.enter_context(_listen(address, setting)) if address else None

        yield Sockets(
            stack.enter_context(_listen(settings.http.listen, "http.listen")),
            if_set(settings.smtp.submission, "smtp.submission"),
            if_set(settings.smtp.inbound, "smtp.inbound"),
        )


def _listen(address: HostPort, setting: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        listener = socket.create_server(
            (address.host, address.port), family=family, backlog=BACKLOG
        )
    except OSError as error:
        why = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise BadSetting(f"{setting}: cannot listen on {address}: {why}") from None
    if sys.platform == "linux":
        # Hypercorn shields its writes, so only the kernel can drop a client that stops reading.
        timeout = STALLED_CLIENT_SECONDS * 1000
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, timeout)
    return listener


@asynccontextmanager
async def accept_until(
    closing: trio.Event,
    listener: socket.socket,
    handle_connection: Callable[[TcpStream], Awaitable[None]],
) -> AsyncIterator[None]:
    """Accept connections until `closing` is set, and handle each in its own task.

    The HTTP server and the SMTP listeners use this. Entering blocks until `closing` is set and
    the listener is closed. The body of the `async with` should then ask the open connections to
    finish. Leaving waits up to LAST_REQUESTS_SECONDS for them, and cancels those that remain.

    An exception in `handle_connection` is logged, and ends only that connection. Cancelling
    the caller cancels every connection at once.
    """

    async def handle_and_log_errors(stream: trio.SocketStream) -> None:
        try:
            async with TcpStream(stream) as connection:
                await handle_connection(connection)
        except Exception as error:
            log.warning("connection.failed", error=type(error).__name__)

    listeners = [trio.SocketListener(trio.socket.from_stdlib_socket(listener))]
    async with trio.open_nursery() as connections:
        async with trio.open_nursery() as accepting:
            accepting.start_soon(
                partial(
                    trio.serve_listeners,
                    handle_and_log_errors,
                    listeners,
                    handler_nursery=connections,
                )
            )
            await closing.wait()
            accepting.cancel_scope.cancel()
        yield
        connections.cancel_scope.relative_deadline = LAST_REQUESTS_SECONDS
