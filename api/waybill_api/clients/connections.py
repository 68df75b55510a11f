"""The open connections of one listener, and which of them gives way when it is full."""

import select
import ssl
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager

import trio

from waybill_api.clients.addresses import ClientAddress
from waybill_engine.net.stream import TcpStream
from waybill_engine.net.tls import why_the_handshake_failed

HANDSHAKE_SECONDS = 15
RESTING_SECONDS = 5  # a connection that was used more lately is probably about to be used again

_PEER_CLOSED = getattr(select, "POLLRDHUP", 0)  # elsewhere than Linux, only a reset is seen


class AcceptedConnection:
    """One accepted connection. Its handler runs inside `scope`, and reports what it learns."""

    def __init__(self, table: "ConnectionTable", stream: TcpStream, peer: ClientAddress) -> None:
        self.tcp = stream
        self.stream: trio.abc.Stream = stream  # with its TLS, once that has started
        self.peer = peer
        self.scope = trio.CancelScope()
        self._table = table
        self._requests = 0

    async def start_tls(self, context: ssl.SSLContext) -> str | None:
        """Shake hands, on a port where TLS comes first. Return the reason if that fails."""
        self.stream = tls = trio.SSLStream(
            self.tcp, context, server_side=True, https_compatible=True
        )
        with trio.move_on_after(HANDSHAKE_SECONDS):
            try:
                await tls.do_handshake()
            except trio.BrokenResourceError as error:
                return why_the_handshake_failed(error)
            return None
        return "the client did not begin or finish a handshake"

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        return bytes(await self.stream.receive_some(max_bytes))

    def set_keyed(self, keyed: bool) -> None:
        """Say whether the client has shown a valid key, and so may keep its place."""
        table = self._table
        if keyed:
            table.keyless.pop(self, None)
        elif self in table.open:
            table.keyless.setdefault(self)

    @contextmanager
    def request(self) -> Iterator[None]:
        """Mark an HTTP request. Between requests, closing the connection loses nothing."""
        self._requests += 1
        self._table.resting.pop(self, None)
        try:
            yield
        finally:
            self._requests -= 1
            if not self._requests and self in self._table.open:
                self._table.resting[self] = trio.current_time()

    def close(self) -> None:
        """Free the place and the descriptor now, and cancel the handler. Any task may call this.

        It does not wait for the handler, which may be inside a shielded call. It may be repeated.
        """
        self._table.open.discard(self)
        self._table.keyless.pop(self, None)
        self._table.resting.pop(self, None)
        self.scope.cancel()
        if self.tcp.socket.fileno() >= 0:
            trio.lowlevel.notify_closing(self.tcp.socket)
            self.tcp.socket.close()


class ConnectionTable:
    """At most `limit` connections. Nothing here awaits, so no lock is needed.

    A connection without a key counts as idle from when it opened, whatever it sends. Otherwise a
    stranger could drip bytes or NOOPs, and make a customer's new connection the longest idle.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.open: set[AcceptedConnection] = set()
        # Both are in order of time, with the longest idle first.
        self.keyless: OrderedDict[AcceptedConnection, None] = OrderedDict()
        self.resting: OrderedDict[AcceptedConnection, float] = OrderedDict()

    @property
    def full(self) -> bool:
        return len(self.open) >= self.limit

    def admit(self, stream: TcpStream, peer: ClientAddress) -> AcceptedConnection | None:
        """Add a connection, and close another if that is needed. None means there is no room."""
        if self.full and not self.close_longest_idle():
            return None
        self.open.add(connection := AcceptedConnection(self, stream, peer))
        connection.set_keyed(False)
        return connection

    def close_longest_idle(self) -> bool:
        """Close one without a key, or else one between requests. False means there is neither."""
        if self.keyless:
            next(iter(self.keyless)).close()
            return True
        if self.resting:
            connection, since = next(iter(self.resting.items()))
            if trio.current_time() - since >= RESTING_SECONDS:
                connection.close()
                return True
        return False

    def close_abandoned(self) -> None:
        """Close the connections whose client has left, even if its last input is still unread."""
        poll, watched = select.poll(), {}
        for connection in list(self.open):
            if (descriptor := connection.tcp.socket.fileno()) < 0:
                connection.close()
            else:
                poll.register(descriptor, _PEER_CLOSED)
                watched[descriptor] = connection
        for descriptor, _ in poll.poll(0):
            watched[descriptor].close()
