"""A cheap DNS server for any number of domains, which answers at once, late or never by suffix.

Each domain under a zone's suffix has the MX host `mx.DOMAIN`, at the zone's address. It serves
UDP only, on one thread of its own process, and keeps nothing for a domain.
"""

import heapq
import select
import socket
import struct
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection

from bench import child

_A, _SOA, _MX, _TXT = 1, 6, 15, 16
_NXDOMAIN = 3
_RESPONSE = 0x8180  # with recursion desired and available
_HEADER_BYTES = 12
_ASKED_NAME = b"\xc0\x0c"  # a pointer to the question's name (RFC 1035 §4.1.4)
_TTL = 300
_QUERIES_IN_A_TURN = 100  # so that a flood does not hold back the late answers


@dataclass(frozen=True)
class Zone:
    address: str  # IPv4, of every MX host
    delay: float | None = 0  # seconds before each answer; None for no answer


class WildcardDns:
    """Has what `rig.node.Node` needs of a DNS stub."""

    def __init__(self, server: child.Child) -> None:
        self._server = server
        self.address = f"127.0.0.1:{server.greeting}"

    def set_txt(self, name: str, text: str) -> None:
        self._server.ask((name.lower().removesuffix("."), text))

    def queries(self, suffix: str) -> int:
        """How many queries a zone has had."""
        return int(self._server.ask()[suffix])


@contextmanager
def running(zones: Mapping[str, Zone]) -> Iterator[WildcardDns]:
    """`zones` is keyed by suffix, in lower case, such as "slow.example". The longest one wins."""
    with child.running(_serve, dict(zones)) as server:
        yield WildcardDns(server)


def _record(kind: int, data: bytes, name: bytes = _ASKED_NAME) -> bytes:
    return name + struct.pack("!HHIH", kind, 1, _TTL, len(data)) + data


_MX_RECORD = _record(_MX, b"\0\x0a\x02mx" + _ASKED_NAME)
# The root's SOA lets a client cache an empty answer (RFC 2308 §5).
_SOA_RECORD = _record(_SOA, b"\0\0" + struct.pack("!5I", 1, *[_TTL] * 4), name=b"\0")


def _question(query: bytes) -> tuple[list[str], int, int]:
    """The name's labels, the type, and the offset at which the question ends."""
    labels, at = [], _HEADER_BYTES
    while length := query[at]:
        labels.append(query[at + 1 : at + 1 + length].lower().decode("latin-1"))
        at += 1 + length
    kind, _ = struct.unpack_from("!HH", query, at + 1)
    return labels, kind, at + 5


class _Records:
    def __init__(self, zones: Mapping[str, Zone]) -> None:
        self.queries: Counter[str] = Counter()
        self._zones = zones
        self._texts: dict[str, bytes] = {}

    def set_txt(self, name: str, text: str) -> None:
        data = text.encode()
        strings = (data[start : start + 255] for start in range(0, len(data), 255))
        self._texts[name] = _record(_TXT, b"".join(bytes([len(s)]) + s for s in strings))

    def answer(self, query: bytes) -> tuple[bytes, float | None]:
        """The response and its delay."""
        labels, kind, end = _question(query)
        zone, text = self._zone(labels), self._texts.get(".".join(labels))
        record, code = None, 0
        if text:
            record = text if kind == _TXT else None
        elif zone is None or labels[0].startswith("_"):  # no MTA-STS, and no TLSA
            code = _NXDOMAIN
        elif labels[0] == "mx":
            record = _record(_A, socket.inet_aton(zone.address)) if kind == _A else None
        elif kind == _MX:
            record = _MX_RECORD
        header = struct.pack("!5H", _RESPONSE | code, 1, bool(record), not record, 0)
        response = query[:2] + header + query[_HEADER_BYTES:end] + (record or _SOA_RECORD)
        return response, zone.delay if zone else 0

    def _zone(self, labels: list[str]) -> Zone | None:
        for start in range(len(labels)):
            if zone := self._zones.get(suffix := ".".join(labels[start:])):
                self.queries[suffix] += 1
                return zone
        return None


def _serve(pipe: Connection, zones: Mapping[str, Zone]) -> None:
    records = _Records(zones)
    late: list[tuple[float, bytes, tuple[str, int]]] = []  # a heap, by when each is due
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8 << 20)
        sock.bind(("127.0.0.1", 0))
        pipe.send(sock.getsockname()[1])
        while True:
            wait = max(0, late[0][0] - time.monotonic()) if late else None
            if pipe in select.select([sock, pipe], [], [], wait)[0]:
                if txt := pipe.recv():
                    records.set_txt(*txt)
                pipe.send(records.queries)
            # IndexError and struct.error are a query that was cut short.
            with suppress(BlockingIOError, IndexError, struct.error):
                for _ in range(_QUERIES_IN_A_TURN):
                    query, client = sock.recvfrom(1500, socket.MSG_DONTWAIT)
                    response, delay = records.answer(query)
                    if delay == 0:
                        sock.sendto(response, client)
                    elif delay is not None:
                        heapq.heappush(late, (time.monotonic() + delay, response, client))
            while late and late[0][0] <= time.monotonic():
                sock.sendto(*heapq.heappop(late)[1:])
