"""Three SMTP servers in one process: one takes mail, one never greets, one stops reading."""

import socket
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection

import trio

from bench import child

WILLING, NO_GREETING, NO_READING = "127.78.0.1", "127.78.0.2", "127.78.0.3"

# Between a final dot and its reply. A steady sender then always has mail in flight, which is
# the mail that a node repeats if it loses its lease.
_REPLY_SECONDS = 0.1
_REPLIES = {
    b"EHLO": b"250-mx.example\r\n250-8BITMIME\r\n250-SMTPUTF8\r\n250 PIPELINING\r\n",
    b"DATA": b"354 Go on\r\n",
    b"QUIT": b"221 Bye\r\n",
}


class Receivers:
    def __init__(self, server: child.Child) -> None:
        self._server = server
        self.port: int = server.greeting

    def arrivals(self, local_part: str) -> dict[str, list[float]]:
        """For each domain, when its copies for this local part came, by `time.perf_counter`."""
        return dict(self._server.ask(("arrivals", local_part)))

    def reached(self, local_part: str) -> int:
        """How many domains have had mail for this local part."""
        return int(self._server.ask(("reached", local_part)))

    def stalled(self, host: str) -> int:
        """How many sessions this host has stalled so far."""
        return int(self._server.ask(("stalled", host)))


@contextmanager
def running() -> Iterator[Receivers]:
    with child.running(_serve) as server:
        yield Receivers(server)


class _Servers:
    def __init__(self) -> None:
        self._arrivals: dict[str, dict[str, list[float]]] = defaultdict(dict)
        self._stalled: Counter[str] = Counter()

    async def run(self, pipe: Connection) -> None:
        handlers = {
            WILLING: partial(self._converse, reads=True),
            NO_READING: partial(self._converse, reads=False),
            NO_GREETING: self._never_greet,
        }
        port = 0
        async with trio.open_nursery() as nursery:
            for host, handler in handlers.items():
                (listener,) = await trio.open_tcp_listeners(port, host=host)
                port = listener.socket.getsockname()[1]
                if host == NO_READING:  # or the kernel would take much of the message
                    listener.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
                nursery.start_soon(trio.serve_listeners, partial(_quietly, handler), [listener])
            pipe.send(port)
            with suppress(EOFError):
                while True:
                    await trio.lowlevel.wait_readable(pipe.fileno())
                    pipe.send(self._answer(*pipe.recv()))
            nursery.cancel_scope.cancel()

    def _answer(self, question: str, subject: str) -> object:
        if question == "stalled":
            return self._stalled[subject]
        arrivals = self._arrivals[subject]
        return arrivals if question == "arrivals" else len(arrivals)

    async def _never_greet(self, stream: trio.SocketStream) -> None:
        self._stalled[NO_GREETING] += 1
        async for _ in stream:
            pass

    async def _converse(self, stream: trio.SocketStream, *, reads: bool) -> None:
        buffer, recipient, replies = bytearray(), "", b"220 mx.example ESMTP\r\n"
        while True:
            if b"\r\n" not in buffer:  # pipelined commands share one write
                await stream.send_all(replies)
                replies = b""
            line = await _read_until(stream, buffer, b"\r\n")
            verb = line[:4].upper()
            replies += _REPLIES.get(verb, b"250 Ok\r\n")
            if verb == b"RCPT":
                recipient = line.partition(b"<")[2].rpartition(b">")[0].decode()
            elif verb == b"QUIT":
                return await stream.send_all(replies)
            elif verb == b"DATA":
                await stream.send_all(replies)
                if not reads:
                    self._stalled[NO_READING] += 1
                    await trio.sleep_forever()
                await _read_until(stream, buffer, b"\r\n.\r\n")
                local_part, _, domain = recipient.partition("@")
                self._arrivals[local_part].setdefault(domain, []).append(time.perf_counter())
                await trio.sleep(_REPLY_SECONDS)
                replies = b"250 Ok\r\n"


async def _read_until(stream: trio.SocketStream, buffer: bytearray, end: bytes) -> bytes:
    searched = 0
    while (found := buffer.find(end, searched)) < 0:
        searched = max(0, len(buffer) - len(end))
        if not (data := await stream.receive_some()):
            raise trio.BrokenResourceError
        buffer += data
    taken = bytes(buffer[:found])
    del buffer[: found + len(end)]
    return taken


async def _quietly(
    handler: Callable[[trio.SocketStream], Awaitable[None]], stream: trio.SocketStream
) -> None:
    with suppress(trio.BrokenResourceError):
        await handler(stream)


def _serve(pipe: Connection) -> None:
    trio.run(_Servers().run, pipe)
