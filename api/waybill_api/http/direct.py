"""Serve plain sends in their connection's own task, without Hypercorn or Quart.

A send passes through the same middleware and the same `HttpRoute` as any other request. Only the
reading and writing of HTTP are done here, and the answer has the bytes that Hypercorn would send.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from email.utils import formatdate
from functools import lru_cache
from typing import Any

import trio
from hypercorn.typing import ASGIFramework, ASGIReceiveCallable, ASGISendCallable

from waybill_api.clients.connections import AcceptedConnection
from waybill_api.clients.hang_ups import HangUps
from waybill_api.http.errors import JsonReply, reply_to
from waybill_api.http.resource import HttpRoute
from waybill_api.http.send_head import SendHead, needs_more, parse_send_head
from waybill_api.services import Services

KEEP_ALIVE_SECONDS = 75  # longer than proxies keep an idle connection
BODY_PIECE_BYTES = 256 << 10


def direct_or(app: ASGIFramework) -> ASGIFramework:
    """Make the innermost application, which answers direct sends and leaves the rest to `app`."""

    async def dispatch(scope: Any, receive: ASGIReceiveCallable, send: ASGISendCallable) -> None:
        if answer := scope.get("waybill.direct"):
            await answer(scope)
        else:
            await app(scope, receive, send)

    return dispatch


class DirectSends:
    """One for the listener. `app` is the middleware around `direct_or`."""

    def __init__(
        self, app: ASGIFramework, services: Services, routes: Iterable[HttpRoute], hang_ups: HangUps
    ) -> None:
        self.app = app
        self.services = services
        self.routes = {route.path.encode(): route for route in routes}
        self.hang_ups = hang_ups
        self._idle: set[trio.CancelScope] = set()
        self._draining = False

    def recognises(self, data: bytes) -> bool:
        return parse_send_head(data, self.routes) is not None

    def drain(self) -> None:
        """End the idle connections now, and each of the others after its answer."""
        self._draining = True
        for waiting in self._idle:
            waiting.cancel()

    async def serve(self, connection: AcceptedConnection, unread: bytes = b"") -> bytes:
        """Answer sends until another kind of request comes, and return all that was read of it.

        Call this between two requests, with any bytes already read. If it returns no bytes, the
        caller must close the connection.
        """
        with suppress(trio.BrokenResourceError):
            while not self._draining:
                unread = await self._read_head(connection, unread)
                if (head := parse_send_head(unread, self.routes)) is None:
                    return unread
                body_end = head.size + head.body_size
                arrived = unread[head.size : body_end]
                if not await _Exchange(self, connection, head, arrived).run():
                    break
                unread = unread[body_end:]
        return b""

    async def _read_head(self, connection: AcceptedConnection, data: bytes) -> bytes:
        """Read until there is enough to judge. Return no bytes at a timeout or a drain."""
        if not needs_more(data):
            await trio.lowlevel.checkpoint()  # a pipeline of refusals would never wait otherwise
            return data
        with trio.move_on_after(KEEP_ALIVE_SECONDS) as waiting:
            self._idle.add(waiting)
            try:
                while more := await connection.receive_some():
                    searched, data = len(data), data + more
                    if not needs_more(data, searched):
                        break
                return data
            finally:
                self._idle.remove(waiting)
        return b""


class _Exchange:
    """One send and its answer. `arrived` is as much of the body as came with the head."""

    def __init__(
        self, sends: DirectSends, connection: AcceptedConnection, head: SendHead, arrived: bytes
    ) -> None:
        self._sends = sends
        self._connection = connection
        self._head = head
        self._arrived = arrived
        self._missing = head.body_size - len(arrived)
        self._answered = False

    async def run(self) -> bool:
        """Serve the request, and return whether the connection can take another."""
        route = self._sends.routes[self._head.target]
        scope: Any = {
            "type": "http",
            "path": route.path,
            "query_string": b"",
            "headers": self._head.headers.items(),
            "state": {"connection": self._connection},
            "waybill.direct": self._answer,
            "waybill.whole_body": None if self._missing else self._arrived,
        }
        try:
            await self._sends.app(scope, self._receive, _no_send)
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            return False
        except Exception:
            if not self._answered:
                await self._fail(500)
            raise
        if not self._answered:  # the client stopped sending in the middle of the body
            await self._fail(400)
        return self._head.keep_alive and not self._missing

    async def _receive(self) -> Any:
        """ASGI's `receive`. It never reads past the end of the body."""
        piece, self._arrived = self._arrived, b""
        if self._missing and not piece:
            piece = await self._connection.receive_some(min(self._missing, BODY_PIECE_BYTES))
            if not piece:
                return {"type": "http.disconnect"}
            self._missing -= len(piece)
        return {"type": "http.request", "body": piece, "more_body": self._missing > 0}

    async def _answer(self, scope: Any) -> None:
        """Run the route. If the client leaves, its connection's scope cancels this."""
        sends = self._sends
        sends.hang_ups.watch(self._connection)
        try:
            reply = await sends.routes[self._head.target].answer(sends.services, scope)
            if not isinstance(reply, JsonReply):
                raise TypeError("a route that is served directly must return a view")
        except Exception as error:
            reply = reply_to(error)
        finally:
            sends.hang_ups.forget(self._connection)
        self._answered = True
        await self._connection.stream.send_all(_encode(reply, self._head.keep_alive))

    async def _fail(self, status: int) -> None:
        """Answer without a body, as Hypercorn does when the application cannot."""
        head = b"HTTP/1.1 %d \r\ncontent-length: 0\r\nconnection: close\r\ndate: %b\r\n\r\n"
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            await self._connection.stream.send_all(head % (status, _date(int(time.time()))))


async def _no_send(event: object) -> None:
    raise RuntimeError("the middleware must leave the answer to the route")


def _encode(reply: JsonReply, keep_alive: bool) -> bytes:
    fields = "".join([f"{name.lower()}: {value}\r\n" for name, value in reply.headers])
    return (b"HTTP/1.1 %d \r\ncontent-type: %b\r\ncontent-length: %d\r\n%bdate: %b\r\n%b\r\n%b") % (
        reply.status,
        reply.media.encode(),
        len(reply.body),
        fields.encode(),
        _date(int(time.time())),
        b"" if keep_alive else b"Connection: close\r\n",
        reply.body,
    )


@lru_cache(maxsize=1)
def _date(second: int) -> bytes:
    return formatdate(second, usegmt=True).encode()
