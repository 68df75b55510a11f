"""A load generator over kept-alive connections, in a closed loop or an open one."""

import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import urlsplit

import h11
import trio

from bench import VoidRun

T = TypeVar("T")
Fields = Sequence[tuple[str, str]]

_REQUEST_SECONDS = 60
_IDLE_SECONDS = 2  # a server may close a connection that rests for longer
_MAX_CONNECTIONS = 500


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes
    seconds: float  # from when the request was due
    retry_after: bytes | None

    def expect(self, status: int, what: str) -> bytes:
        if self.status != status:
            raise VoidRun(f"{what} got {self.status}: {self.body[:300]!r}")
        return self.body


class Exchange:
    """One connection, which carries a request and its reply at a time."""

    def __init__(self, stream: trio.abc.Stream, headers: list[tuple[str, str]]) -> None:
        self.stream = stream
        self.socket = getattr(stream, "transport_stream", stream).socket
        self.used_at = time.perf_counter()
        self.retry_after: bytes | None = None
        self._headers = headers
        self._http = h11.Connection(h11.CLIENT)

    async def ask(self, path: str, body: bytes | None = None, own: Fields = ()) -> int:
        """POST the body, or GET without one, and give the reply's status."""
        headers = list((dict(self._headers) | dict(own)).items()) if own else self._headers
        if body:
            length = str(len(body))
            headers = [*headers, ("Content-Type", "application/json"), ("Content-Length", length)]
        request = h11.Request(method="POST" if body else "GET", target=path, headers=headers)
        events = (request, h11.Data(body or b""), h11.EndOfMessage())
        await self.stream.send_all(b"".join(self._http.send(event) or b"" for event in events))
        while not isinstance(event := await self._next_event(), h11.Response):
            pass
        self.retry_after = dict(event.headers).get(b"retry-after")
        return event.status_code

    async def read(self) -> bytes:
        """More of the reply's body, or nothing at its end."""
        event = await self._next_event()
        return bytes(event.data) if isinstance(event, h11.Data) else b""

    def renew(self) -> bool:
        """Get ready for another request, if the server allows one."""
        if self._http.our_state is not h11.DONE:
            return False
        self._http.start_next_cycle()
        self.used_at = time.perf_counter()
        return True

    async def _next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(await self.stream.receive_some())
        return event


class Client:
    """Opens another connection whenever all that it has are busy."""

    def __init__(self, url: str, key: str) -> None:
        self._target = urlsplit(url)
        self._headers = [("Host", self._target.netloc), ("Authorization", f"Bearer {key}")]
        self._idle: list[Exchange] = []
        self._slots = trio.Semaphore(_MAX_CONNECTIONS)

    async def connect(self) -> Exchange:
        """A connection for the caller to close."""
        while self._idle:
            exchange = self._idle.pop()
            if time.perf_counter() - exchange.used_at < _IDLE_SECONDS:
                return exchange
            await exchange.stream.aclose()
        host, port = self._target.hostname or "", self._target.port
        if self._target.scheme == "https":
            return Exchange(await trio.open_ssl_over_tcp_stream(host, port or 443), self._headers)
        return Exchange(await trio.open_tcp_stream(host, port or 80), self._headers)

    async def request(
        self, path: str, body: bytes | None = None, due: float = 0, own: Fields = ()
    ) -> Reply:
        began = due or time.perf_counter()
        with trio.move_on_after(_REQUEST_SECONDS):
            async with self._slots:
                exchange, kept = await self.connect(), False
                try:
                    status, content = await exchange.ask(path, body, own), bytearray()
                    while chunk := await exchange.read():
                        content += chunk
                    kept = exchange.renew()
                finally:
                    if kept:
                        self._idle.append(exchange)
                    else:
                        exchange.socket.close()
                return Reply(
                    status, bytes(content), time.perf_counter() - began, exchange.retry_after
                )
        raise VoidRun(f"{path} had no answer in {_REQUEST_SECONDS} s")

    def close(self) -> None:
        while self._idle:
            self._idle.pop().socket.close()


@asynccontextmanager
async def tasks() -> AsyncIterator[trio.Nursery]:
    """A nursery that fails with the first reason why the run is void, not with a group."""
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
    except* VoidRun as group:
        raise group.exceptions[0] from None


async def post_all(
    url: str,
    key: str,
    bodies: Sequence[bytes],
    connections: int,
    retries: int = 10,
    signed: Mapping[bytes, Fields] | None = None,
) -> list[Reply]:
    """Post each body as fast as replies come, obeying `Retry-After`. Gives each one's last."""
    client, path = Client(url, key), urlsplit(url).path
    waiting = deque(bodies)
    replies: list[Reply] = []

    async def post() -> None:
        while waiting:
            body = waiting.popleft()
            own = signed[body] if signed else ()
            reply = await client.request(path, body, own=own)
            for _ in range(retries):
                if not reply.retry_after:
                    break
                await trio.sleep(int(reply.retry_after))
                reply = await client.request(path, body, own=own)
            replies.append(reply)

    with closing(client):
        async with tasks() as nursery:
            for _ in range(connections):
                nursery.start_soon(post)
    return replies


async def at_rate(
    rate: float, items: Iterable[T], act: Callable[[T, float], Awaitable[None]]
) -> None:
    """Start `act(item, due)` on schedule, however many earlier ones are unfinished.

    Time counted from `due` includes the waits that a closed loop would hide.
    """
    began = time.perf_counter()
    async with tasks() as nursery:
        for number, item in enumerate(items):
            due = began + number / rate
            await trio.sleep(max(0, due - time.perf_counter()))
            nursery.start_soon(act, item, due)
