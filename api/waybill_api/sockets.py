"""Listening sockets, and accepting on them until a node closes."""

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
    with ExitStack() as stack:

        def if_set(endpoint: HostPort | None, setting: str) -> socket.socket | None:
            return stack.enter_context(_listen(endpoint, setting)) if endpoint else None

        yield Sockets(
            stack.enter_context(_listen(settings.http.listen, "http.listen")),
            if_set(settings.smtp.submission, "smtp.submission"),
            if_set(settings.smtp.inbound, "smtp.inbound"),
        )


def _listen(endpoint: HostPort, setting: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in endpoint.host else socket.AF_INET
    try:
        listener = socket.create_server(
            (endpoint.host, endpoint.port), family=family, backlog=BACKLOG
        )
    except OSError as error:
        why = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise BadSetting(f"{setting}: cannot listen on {endpoint}: {why}") from None
    if sys.platform == "linux":
        # Hypercorn shields its writes, so only the kernel can drop a client that stops reading.
        timeout = STALLED_CLIENT_SECONDS * 1000
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, timeout)
    return listener


@asynccontextmanager
async def accept_until(
    closing: trio.Event,
    listener: socket.socket,
    converse: Callable[[TcpStream], Awaitable[None]],
) -> AsyncIterator[None]:
    """The block runs once no more are accepted. Its exit waits a while for the open ones."""

    async def contained(stream: trio.SocketStream) -> None:
        try:
            async with TcpStream(stream) as wire:
                await converse(wire)
        except Exception as error:
            log.warning("connection.failed", error=type(error).__name__)

    listeners = [trio.SocketListener(trio.socket.from_stdlib_socket(listener))]
    async with trio.open_nursery() as connections:
        async with trio.open_nursery() as accepting:
            accepting.start_soon(
                partial(trio.serve_listeners, contained, listeners, handler_nursery=connections)
            )
            await closing.wait()
            accepting.cancel_scope.cancel()
        yield
        connections.cancel_scope.relative_deadline = LAST_REQUESTS_SECONDS
