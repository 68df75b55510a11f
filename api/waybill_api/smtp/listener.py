"""Accepting SMTP connections, within a limit, until the node drains."""

import socket
import ssl
from collections import Counter
from collections.abc import Callable
from ipaddress import IPv4Address, IPv6Address, ip_address

import structlog
import trio

from waybill_api.sockets import accept_until
from waybill_engine.concurrency.memory_budget import MemoryBudget
from waybill_engine.config.load import BadSetting
from waybill_engine.config.settings import Settings
from waybill_engine.net.stream import TcpStream
from waybill_engine.smtp.server import Handler, ServerConfig, ServerReply, ServerSession

log = structlog.get_logger()

MEMORY_BUDGET = 100 << 20

Client = IPv4Address | IPv6Address


def server_config(settings: Settings) -> ServerConfig:
    smtp, context = settings.smtp, None
    if smtp.tls_cert:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(smtp.tls_cert, smtp.tls_key, password="")
        except OSError:
            problem = "must be a readable PEM certificate, and smtp.tls_key must be its PEM key"
            raise BadSetting(f"smtp.tls_cert: {problem}") from None
    return ServerConfig(
        settings.hostname, smtp.max_size, smtp.idle_timeout, MemoryBudget(MEMORY_BUDGET), context
    )


class SmtpListener:
    """One SMTP port, with a limit on all its connections and another for each client address."""

    def __init__(
        self,
        config: ServerConfig,
        make_handler: Callable[[Client], Handler],
        max_connections: int,
        max_per_client: int,
    ) -> None:
        self._config = config
        self._make_handler = make_handler
        self._max_connections = max_connections
        self._max_per_client = max_per_client
        self._sessions: set[ServerSession] = set()
        self._clients = Counter[Client]()

    async def serve(self, listener: socket.socket, closing: trio.Event) -> None:
        """Serve until `closing` is set. `run_node` calls this once for each port.

        Idle sessions then end at once. A session that is receiving a message may finish it,
        within the time that `accept_until` allows. Cancellation drops every session without a
        reply, so a client may send again a message that was already committed.
        """
        async with accept_until(closing, listener, self._handle_connection):
            for session in self._sessions:
                session.wind_down()

    async def _handle_connection(self, stream: TcpStream) -> None:
        client = ip_address(stream.socket.getpeername()[0])
        # No lock is needed: nothing is awaited between passing this check and being counted.
        if (
            len(self._sessions) >= self._max_connections
            or self._clients[client] >= self._max_per_client
        ):
            await stream.send_all(bytes(ServerReply(421, "4.7.0 Too many connections")))
            return
        self._sessions.add(
            session := ServerSession(stream, self._config, self._make_handler(client))
        )
        self._clients[client] += 1
        try:
            await session.run()
        finally:
            self._sessions.remove(session)
            self._clients[client] -= 1
            if not self._clients[client]:
                del self._clients[client]
