"""A TCP stream for request-and-reply protocols, which halves the trips through Trio's scheduler."""

import errno
import select
import socket

import trio

from waybill_engine.config.units import HostPort

RECEIVE_BYTES = 64 * 1024


class TcpStream(trio.abc.Stream):
    """`SocketStream` yields once for every write, and tries each read before waiting for it.

    If every write is followed by a wait for the answer, that wait already lets other tasks run. So
    a write here checks for cancellation, and yields only when the kernel's buffer is full.
    """

    def __init__(self, stream: trio.SocketStream) -> None:
        """Take over the socket of `stream`, which is left closed."""
        self.socket = socket.socket(fileno=stream.socket.detach())
        self.socket.setblocking(False)

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[self._open().send(rest) :]
            except BlockingIOError:
                await self.wait_send_all_might_not_block()
            except OSError as error:
                raise trio.BrokenResourceError(error.strerror) from error

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.wait_writable(self._open())

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        while True:
            await trio.lowlevel.wait_readable(self._open())
            try:
                return self._open().recv(max_bytes or RECEIVE_BYTES)
            except BlockingIOError:
                pass
            except OSError as error:
                raise trio.BrokenResourceError(error.strerror) from error

    def has_input(self) -> bool:
        """Return whether a read would return at once, with data or because the peer has left."""
        poll = select.poll()
        poll.register(self._open(), select.POLLIN)
        return bool(poll.poll(0))

    async def aclose(self) -> None:
        if self.socket.fileno() >= 0:
            trio.lowlevel.notify_closing(self.socket)
            self.socket.close()
        await trio.lowlevel.checkpoint()

    def _open(self) -> socket.socket:
        if self.socket.fileno() < 0:
            raise trio.ClosedResourceError
        return self.socket


def is_local_shortage(error: OSError) -> bool:
    """Return whether this machine ran out of descriptors, memory or ports."""
    return error.errno in (
        errno.EMFILE,
        errno.ENFILE,
        errno.ENOMEM,
        errno.ENOBUFS,
        errno.EADDRINUSE,
    )


async def connect(endpoint: HostPort, source: str | None = None) -> TcpStream:
    """Open a connection, from `source` if given. The endpoint's host must be an IP address."""
    with trio.socket.socket(socket.AF_INET6 if ":" in endpoint.host else socket.AF_INET) as dialler:
        if source:
            await dialler.bind((source, 0))
        await dialler.connect((endpoint.host, endpoint.port))
        return TcpStream(trio.SocketStream(dialler))
