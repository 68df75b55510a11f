"""The header of HAProxy's PROXY protocol, versions 1 and 2, which names a proxy's client."""

import socket
from ipaddress import IPv4Address
from typing import NamedTuple

import trio

from waybill_api.clients.addresses import ClientAddress, plain_address
from waybill_engine.net.stream import TcpStream

HEADER_SECONDS = 10
MAX_V1_BYTES = 107
MAX_V2_BYTES = 4096

# Not the proxy's own address, which may be loopback or trusted, and would lend that to anyone.
UNKNOWN_CLIENT = IPv4Address(0)

_V1 = b"PROXY "
_V2 = b"\r\n\r\n\0\r\nQUIT\n"
_V2_FIXED_BYTES = 16
_V2_LOCAL, _V2_PROXY = 0x20, 0x21
_V2_ADDRESS_BYTES = {0x11: 4, 0x21: 16}  # TCP over IPv4, and over IPv6


class BadProxyHeader(Exception):
    """The message says what is wrong, and never quotes the input."""


class ProxyHeader(NamedTuple):
    client: ClientAddress
    length: int


def parse_proxy_header(data: bytes) -> ProxyHeader | None:
    """Read the header at the start of `data`. Return None if more input is needed."""
    if data.startswith(_V1):
        return _version_1(data)
    if data.startswith(_V2):
        return _version_2(data)
    if _V1.startswith(data) or _V2.startswith(data):
        return None
    raise BadProxyHeader("the connection did not begin with a PROXY header")


def _version_1(data: bytes) -> ProxyHeader | None:
    end = data.find(b"\r\n", 0, MAX_V1_BYTES)
    if end < 0:
        if len(data) >= MAX_V1_BYTES:
            raise BadProxyHeader("the header is too long")
        return None
    match data[:end].decode("latin-1").split(" "):
        case [_, "UNKNOWN", *_]:
            return ProxyHeader(UNKNOWN_CLIENT, end + 2)
        case [_, "TCP4" | "TCP6", source, _, _, _]:
            try:
                return ProxyHeader(plain_address(source), end + 2)
            except ValueError:
                pass
    raise BadProxyHeader("the header is malformed")


def _version_2(data: bytes) -> ProxyHeader | None:
    if len(data) < _V2_FIXED_BYTES:
        return None
    command, family = data[12:14]
    length = _V2_FIXED_BYTES + int.from_bytes(data[14:16])
    if command not in (_V2_LOCAL, _V2_PROXY):
        raise BadProxyHeader("the header has an unknown version or command")
    if length > MAX_V2_BYTES:
        raise BadProxyHeader("the header is too long")
    if len(data) < length:
        return None
    if command == _V2_LOCAL or (size := _V2_ADDRESS_BYTES.get(family)) is None:
        return ProxyHeader(UNKNOWN_CLIENT, length)
    if length < _V2_FIXED_BYTES + 2 * size + 4:  # two addresses and two ports
        raise BadProxyHeader("the header is too short for its addresses")
    return ProxyHeader(plain_address(data[_V2_FIXED_BYTES : _V2_FIXED_BYTES + size]), length)


async def read_proxy_header(stream: TcpStream) -> ClientAddress | None:
    """Take the header, and no more, from a new connection. Return None if the peer has left.

    After cancellation or an error, part of the header may be gone, so close the connection.
    """
    taken = b""
    with trio.move_on_after(HEADER_SECONDS):
        while True:
            await trio.lowlevel.wait_readable(stream.socket)
            try:
                if not (waiting := stream.socket.recv(MAX_V2_BYTES, socket.MSG_PEEK)):
                    return None
                if header := parse_proxy_header(taken + waiting):
                    stream.socket.recv(header.length - len(taken))
                    return header.client
                taken += stream.socket.recv(len(waiting))
            except BlockingIOError:
                pass
            except OSError:
                return None
    raise BadProxyHeader(f"no header came within {HEADER_SECONDS} seconds")
