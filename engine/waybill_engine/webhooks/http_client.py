"""Kept-alive HTTP/1.1 connections to one endpoint.

This uses h11 directly, because a call through httpcore costs four times as much CPU.
"""

import errno
import math
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import h11
import trio

from waybill_engine.config.settings import Settings
from waybill_engine.config.units import HostPort
from waybill_engine.net.resolver import Resolver
from waybill_engine.net.stream import connect
from waybill_engine.net.tls import verifying_context
from waybill_engine.webhooks.targets import Forbidden, Target

MAX_RESPONSE_BYTES = 16 << 10  # after a longer response the connection is closed
KEPT_BYTES = 1024  # of a response's body, to show why a call failed
BODY_SECONDS = 1
CONNECT_SECONDS = 3  # for each address but the last


class HttpResponse(NamedTuple):
    code: int | None = None
    retry_after: str | None = None
    error: str | None = None
    body: str | None = None


class _Failed(Exception):
    pass


class _HttpConnection(NamedTuple):
    stream: trio.abc.Stream
    http: h11.Connection


class HttpClient:
    def __init__(self, target: Target, resolver: Resolver, settings: Settings) -> None:
        self.target = target
        self._resolver = resolver
        self._settings = settings
        self._idle: list[_HttpConnection] = []

    async def post(self, headers: Mapping[str, str], body: bytes) -> HttpResponse:
        seconds = self._settings.webhooks.timeout
        deadline = trio.current_time() + seconds
        fields = {"host": self.target.authority, "content-length": str(len(body)), **headers}
        request = h11.Request(method="POST", target=self.target.path, headers=list(fields.items()))
        try:
            if self._idle:
                with suppress(trio.BrokenResourceError):  # the server had closed it
                    return await self._exchange(self._idle.pop(), request, body, deadline)
            with trio.fail_at(deadline):
                connection = await self._connect()
            return await self._exchange(connection, request, body, deadline)
        except trio.TooSlowError:
            return HttpResponse(error=f"Timed out: no answer within {seconds:g}s")
        except (_Failed, Forbidden) as error:
            return HttpResponse(error=str(error))
        except h11.ProtocolError:
            return HttpResponse(error="The answer was not HTTP")
        except trio.BrokenResourceError as error:
            why = getattr(error.__cause__, "verify_message", None)
            return HttpResponse(
                error=f"Bad certificate: {why}" if why else "The connection was closed"
            )

    async def hang_up(self) -> None:
        while self._idle:
            await trio.aclose_forcefully(self._idle.pop().stream)

    async def _connect(self) -> _HttpConnection:
        target, allowed = self.target, self._settings.webhooks.allow_networks
        ips, failure, _ = await target.addresses(self._resolver, allowed)
        for ip in ips:
            try:
                with trio.fail_after(math.inf if ip == ips[-1] else CONNECT_SECONDS):
                    stream: trio.abc.Stream = await connect(HostPort(ip, target.port))
            except (OSError, trio.TooSlowError) as error:
                failure = os.strerror(getattr(error, "errno", None) or errno.ETIMEDOUT)
                continue
            if target.secure:
                context = verifying_context(self._settings.delivery.ca_file)
                stream = trio.SSLStream(
                    stream, context, server_hostname=target.host, https_compatible=True
                )
            return _HttpConnection(stream, h11.Connection(h11.CLIENT, MAX_RESPONSE_BYTES))
        raise _Failed(f"Cannot connect to {target.host}: {failure or 'it has no address'}")

    async def _exchange(
        self, connection: _HttpConnection, request: h11.Request, body: bytes, deadline: float
    ) -> HttpResponse:
        stream, http = connection
        try:
            with trio.fail_at(deadline):
                events = (request, h11.Data(body), h11.EndOfMessage())
                await stream.send_all(b"".join(http.send(event) or b"" for event in events))
                while not isinstance(head := await _next_event(connection), h11.Response):
                    pass
            start = await _start_of_body(connection)
        finally:
            excess, _ = http.trailing_data  # it would be read as the next call's answer
            if http.our_state is h11.DONE and http.their_state is h11.DONE and not excess:
                http.start_next_cycle()
                self._idle.append(connection)
            else:
                await trio.aclose_forcefully(stream)
        retry_after = dict(head.headers).get(b"retry-after")
        return HttpResponse(
            head.status_code,
            retry_after.decode("latin-1") if retry_after else None,
            body=start.decode(errors="replace").replace("\0", "\ufffd"),
        )


async def _next_event(connection: _HttpConnection) -> object:
    while (event := connection.http.next_event()) is h11.NEED_DATA:
        if not (data := await connection.stream.receive_some(MAX_RESPONSE_BYTES)):
            raise trio.BrokenResourceError
        connection.http.receive_data(bytes(data))
    return event


async def _start_of_body(connection: _HttpConnection) -> bytes:
    """Read all of the body, so that the connection can be reused, and return its start.

    Errors are ignored, because the status alone decides the call's outcome.
    """
    body = b""
    with trio.move_on_after(BODY_SECONDS), suppress(trio.BrokenResourceError, h11.ProtocolError):
        while len(body) <= MAX_RESPONSE_BYTES and isinstance(
            event := await _next_event(connection), h11.Data
        ):
            body += event.data
    return body[:KEPT_BYTES]
