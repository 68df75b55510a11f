"""Open the listening sockets, and accept connections on them until the node stops."""

import os
import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from typing import NamedTuple, NoReturn

import trio

from waybill_api.clients.addresses import plain_address
from waybill_api.clients.connections import AcceptedConnection, ConnectionTable
from waybill_api.clients.logs import LimitedLog, traceback_without_values
from waybill_engine.config.load import BadSetting
from waybill_engine.config.settings import Settings
from waybill_engine.config.units import HostPort
from waybill_engine.net.stream import RECEIVE_BYTES, TcpStream, is_local_shortage

BACKLOG = 2048
STALLED_CLIENT_SECONDS = 30
LAST_REQUESTS_SECONDS = 20
ACCEPT_PAUSE_SECONDS = 0.1


class Sockets(NamedTuple):
    http: socket.socket
    public: socket.socket | None
    submission: socket.socket | None
    submissions: socket.socket | None
    inbound: socket.socket | None


@contextmanager
def listening(settings: Settings) -> Iterator[Sockets]:
    """Open the configured listeners before any node starts, so that workers can inherit them."""
    with ExitStack() as stack:

        def if_set(address: HostPort | None, setting: str) -> socket.socket | None:
            return stack.enter_context(_listen(address, setting)) if address else None

        yield Sockets(
            stack.enter_context(_listen(settings.http.listen, "http.listen")),
            if_set(settings.http.public_listen, "http.public_listen"),
            if_set(settings.smtp.submission, "smtp.submission"),
            if_set(settings.smtp.submissions, "smtp.submissions"),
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
    table: ConnectionTable,
    handle_connection: Callable[[AcceptedConnection], Awaitable[None]],
    no_room: bytes,
) -> AsyncIterator[None]:
    """Accept connections until `closing` is set, and handle each in its own task.

    The HTTP server and the SMTP listeners use this. Entering blocks until `closing` is set and
    the listener is closed. The body of the `async with` should then ask the open connections to
    finish. Leaving waits up to LAST_REQUESTS_SECONDS for them, and cancels those that remain.

    A connection for which `table` has no room is sent `no_room`, and closed. An exception in
    `handle_connection` is logged, and ends only that connection. Cancelling the caller cancels
    every connection at once.
    """
    async with trio.open_nursery() as connections:
        with listener:
            async with trio.open_nursery() as accepting:
                acceptor = _Acceptor(listener, table, handle_connection, no_room)
                accepting.start_soon(acceptor.run, connections)
                await closing.wait()
                accepting.cancel_scope.cancel()
        yield
        connections.cancel_scope.relative_deadline = LAST_REQUESTS_SECONDS


class _Acceptor:
    """The accept loop of one listener. Only cancellation ends it."""

    def __init__(
        self,
        listener: socket.socket,
        table: ConnectionTable,
        handle_connection: Callable[[AcceptedConnection], Awaitable[None]],
        no_room: bytes,
    ) -> None:
        self._listener = listener
        self._port = listener.getsockname()[1]
        self._table = table
        self._handle_connection = handle_connection
        self._no_room = no_room
        self._log_full = LimitedLog("listener.full", 1)
        self._log_accept_failed = LimitedLog("listener.accept_failed", 1)
        self._log_failed = LimitedLog("connection.failed", 10, "error")

    async def run(self, connections: trio.Nursery) -> NoReturn:
        self._listener.setblocking(False)
        while True:
            # One at a time, so that a new connection has many turns in which to show its key
            # before later ones can push it out.
            await trio.lowlevel.wait_readable(self._listener)
            try:
                if connection := self._accept():
                    connections.start_soon(self._serve, connection)
            except (BlockingIOError, ConnectionError):
                pass  # another worker took the connection, or its client has left
            except OSError as error:
                self._log_accept_failed.write(port=self._port, error=error.strerror)
                if not (is_local_shortage(error) and self._table.close_longest_idle()):
                    await trio.sleep(ACCEPT_PAUSE_SECONDS)  # the listener is still readable

    def _accept(self) -> AcceptedConnection | None:
        accepted, address = self._listener.accept()
        with accepted:  # this closes it only if the stream fails to take it over
            stream = TcpStream(trio.SocketStream(trio.socket.from_stdlib_socket(accepted)))
        if self._table.full:
            self._log_full.write(port=self._port, limit=self._table.limit)
        connection = self._table.admit(stream, plain_address(address[0]))
        if connection is None:
            with stream.socket, suppress(OSError):
                stream.socket.send(self._no_room)
                stream.socket.recv(RECEIVE_BYTES)  # closing with unread input would send a reset
        return connection

    async def _serve(self, connection: AcceptedConnection) -> None:
        try:
            with connection.scope:
                await trio.lowlevel.checkpoint_if_cancelled()  # it may be closed already
                await self._handle_connection(connection)
        except* trio.ClosedResourceError:
            pass  # `AcceptedConnection.close` woke a task that was waiting on the socket
        except* Exception as group:
            error = group.exceptions[0] if len(group.exceptions) == 1 else group
            self._log_failed.write(
                port=self._port,
                client=str(connection.peer),
                error=type(error).__name__,
                exception=traceback_without_values(error),
            )
        finally:
            connection.close()
