"""Accepting SMTP connections, within a limit, until the node drains."""

import socket
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

import trio

from waybill_api.certificates import ServedCertificate
from waybill_api.clients.addresses import ClientAddress, client_group, is_within
from waybill_api.clients.connections import AcceptedConnection, ConnectionTable
from waybill_api.clients.logs import LimitedLog
from waybill_api.clients.proxy_protocol import BadProxyHeader, read_proxy_header
from waybill_api.sockets import accept_until
from waybill_engine.concurrency.memory_budget import MemoryBudget
from waybill_engine.config.settings import Network, Settings
from waybill_engine.smtp.server import Handler, ServerConfig, ServerReply, ServerSession

MEMORY_BUDGET = 100 << 20

_NO_ROOM = bytes(ServerReply(421, "4.7.0 Too many connections"))


def server_config(settings: Settings) -> ServerConfig:
    smtp = settings.smtp
    return ServerConfig(
        settings.hostname, smtp.max_size, smtp.idle_timeout, MemoryBudget(MEMORY_BUDGET)
    )


class SmtpListener:
    """One SMTP port, with a limit on all its connections and another for each client address."""

    def __init__(
        self,
        config: ServerConfig,
        make_handler: Callable[[ClientAddress, AcceptedConnection], Handler],
        *,
        certificate: ServedCertificate | None,
        max_connections: int,
        proxies: Sequence[Network],
        max_per_client: int | None = None,
        implicit_tls: bool = False,  # RFC 8314 §3.3
    ) -> None:
        self._certificate = certificate
        self._implicit_tls = implicit_tls
        self._config = config
        self._make_handler = make_handler
        self._table = ConnectionTable(max_connections)
        self._proxies = proxies
        self._max_per_client = max_per_client
        self._sessions: set[ServerSession] = set()
        self._closing = False
        self._clients = Counter[str]()
        self._log_bad_header = LimitedLog("smtp.bad_proxy_header", 10)
        self._log_tls_failed = LimitedLog("smtp.tls_failed", 10)

    async def serve(self, listener: socket.socket, closing: trio.Event) -> None:
        """Serve until `closing` is set. `run_node` calls this once for each port.

        Idle sessions then end at once. A session that is receiving a message may finish it,
        within the time that `accept_until` allows. Cancellation drops every session without a
        reply, so a client may send again a message that was already committed.
        """
        no_room = b"" if self._implicit_tls else _NO_ROOM
        async with accept_until(closing, listener, self._table, self._handle_connection, no_room):
            self._closing = True
            for session in self._sessions:
                session.wind_down()

    async def _handle_connection(self, connection: AcceptedConnection) -> None:
        if (client := await self._client_of(connection)) is None:
            return
        tls = self._certificate.context if self._certificate else None
        if tls and self._implicit_tls and (reason := await connection.start_tls(tls)):
            self._log_tls_failed.write(listener="submissions", client=str(client), reason=reason)
            return
        group = client_group(client)
        # No lock is needed: nothing is awaited between passing this check and being counted.
        if self._max_per_client and self._clients[group] >= self._max_per_client:
            with suppress(trio.BrokenResourceError):
                await connection.stream.send_all(_NO_ROOM)
            return
        handler = self._make_handler(client, connection)
        self._sessions.add(
            session := ServerSession(connection.stream, self._config._replace(tls=tls), handler)
        )
        self._clients[group] += 1
        if self._closing:  # the drain began while the proxy's header was awaited
            session.wind_down()
        try:
            await session.run()
        finally:
            self._sessions.remove(session)
            self._clients[group] -= 1
            if not self._clients[group]:
                del self._clients[group]

    async def _client_of(self, connection: AcceptedConnection) -> ClientAddress | None:
        """A trusted proxy must name its client. If it does not, the connection is not served."""
        if not is_within(connection.peer, self._proxies):
            return connection.peer
        try:
            return await read_proxy_header(connection.tcp)
        except BadProxyHeader as error:
            self._log_bad_header.write(proxy=str(connection.peer), reason=str(error))
            return None
