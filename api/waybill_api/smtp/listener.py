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
            problem = "it and smtp.tls_key must be a readable certificate and its key, in PEM"
            raise BadSetting(f"smtp.tls_cert: {problem}") from None
    return ServerConfig(
        settings.hostname, smtp.max_size, smtp.idle_timeout, MemoryBudget(MEMORY_BUDGET), context
    )


class SmtpListener:
    def __init__(
        self,
        config: ServerConfig,
        handler: Callable[[Client], Handler],
        most: int,
        max_per_client: int,
    ) -> None:
        self._config = config
        self._handler = handler
        self._most = most
        self._max_per_client = max_per_client
        self._sessions: set[ServerSession] = set()
        self._clients = Counter[Client]()

    async def serve(self, listener: socket.socket, closing: trio.Event) -> None:
        async with accept_until(closing, listener, self._converse):
            for session in self._sessions:
                session.wind_down()

    async def _converse(self, stream: TcpStream) -> None:
        client = ip_address(stream.socket.getpeername()[0])
        if len(self._sessions) >= self._most or self._clients[client] >= self._max_per_client:
            await stream.send_all(bytes(ServerReply(421, "4.7.0 Too many connections")))
            return
        self._sessions.add(session := ServerSession(stream, self._config, self._handler(client)))
        self._clients[client] += 1
        try:
            await session.run()
        finally:
            self._sessions.remove(session)
            self._clients[client] -= 1
            if not self._clients[client]:
                del self._clients[client]
