"""Putting one question to the name servers: over UDP, and over TCP if the answer is too long."""

import random
import socket
from collections import deque
from collections.abc import Sequence

import dns.resolver
import trio
from dns.rcode import Rcode

from waybill_engine.config.load import BadSetting
from waybill_engine.config.settings import DnsSettings
from waybill_engine.config.units import HostPort
from waybill_engine.net.dns_wire import Malformed, Query, Response
from waybill_engine.net.stream import connect, is_local_shortage

TRY_SECONDS = 2.0
MAX_DATAGRAM = 65_535


class DnsClient:
    """Each try has its own socket, so its port is as hard to guess as its id (RFC 5452 §9.2)."""

    def __init__(self, settings: DnsSettings) -> None:
        self._servers: Sequence[HostPort] = settings.nameservers
        self._seconds, self._try_seconds, self._rotate = settings.timeout, TRY_SECONDS, False
        if not self._servers:
            system = _read_resolv_conf()
            self._servers = [HostPort(str(server), 53) for server in system.nameservers]
            self._try_seconds, self._rotate = max(system.timeout, 1), system.rotate

    async def ask(self, query: Query) -> Response:
        """Return the first answer, or else the last refusal.

        A silent server is asked again after the others, and one that fails is not. Raise
        `trio.TooSlowError` when the time is up, and `OSError` if this machine runs short.
        """
        servers, refusal = deque(self._servers), Response(Rcode.REFUSED)
        if self._rotate:
            servers.rotate(random.randrange(len(servers)))
        deadline = trio.current_time() + self._seconds
        while servers:
            if (now := trio.current_time()) >= deadline:
                raise trio.TooSlowError
            server = servers.popleft()
            with trio.move_on_at(min(deadline, now + self._try_seconds)) as scope:
                try:
                    response = await _over_udp(query, server)
                    if response.truncated:
                        response = await _over_tcp(query, server)
                except (OSError, trio.BrokenResourceError, Malformed) as error:
                    if isinstance(error, OSError) and is_local_shortage(error):
                        raise
                    continue
                if response.rcode in (Rcode.NOERROR, Rcode.NXDOMAIN):
                    return response
                refusal = response
            if scope.cancelled_caught:
                servers.append(server)
        return refusal


async def _over_udp(query: Query, server: HostPort) -> Response:
    family = socket.AF_INET6 if ":" in server.host else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM) as sock:
        sock.setblocking(False)
        sock.connect((server.host, server.port))  # the kernel drops what anybody else sends
        sock.send(query.wire)
        try:
            while True:
                await trio.lowlevel.wait_readable(sock)
                try:
                    if response := query.read(sock.recv(MAX_DATAGRAM)):
                        return response
                except BlockingIOError:
                    pass
        finally:
            trio.lowlevel.notify_closing(sock)


async def _over_tcp(query: Query, server: HostPort) -> Response:
    async with await connect(server) as stream:
        await stream.send_all(len(query.wire).to_bytes(2) + query.wire)
        received = b""
        while len(received) < 2 or len(received) < 2 + int.from_bytes(received[:2]):
            if not (data := await stream.receive_some()):
                raise Malformed
            received += data
    if not (response := query.read(received[2:])) or response.truncated:
        raise Malformed
    return response


def _read_resolv_conf() -> dns.resolver.Resolver:
    try:
        return dns.resolver.Resolver("/etc/resolv.conf")
    except (dns.resolver.NoResolverConfiguration, ValueError):
        raise BadSetting(
            "dns.nameservers: it is not set, and /etc/resolv.conf is missing or names no usable "
            "name server"
        ) from None
