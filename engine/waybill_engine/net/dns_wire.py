"""The frame of a DNS query and of its response (RFC 1035 §4.1), without I/O.

dnspython reads the records that were asked for. Its whole message objects cost ten times as much,
and mail to a new domain needs four queries.
"""

import secrets
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import dns.exception
import dns.name
import dns.rdata
from dns.rcode import Rcode
from dns.rdataclass import IN
from dns.rdatatype import CNAME, OPT, SOA, RdataType

UDP_BYTES = 1232  # fits in one packet on any path
MAX_ALIASES = 16
MAX_NAME_STEPS = 255  # labels and pointers

_HEADER = struct.Struct("!6H")
_RECORD = struct.Struct("!HHIH")
_RESPONSE, _TRUNCATED, _RECURSE, _AUTHENTIC, _RCODE = 0x8000, 0x0200, 0x0100, 0x0020, 0x000F
_EDNS = b"\0" + _RECORD.pack(OPT, UDP_BYTES, 0, 0)  # RFC 6891 §6.1.2


class Malformed(Exception):
    """The bytes answer our question, but cannot be read."""


class Response(NamedTuple):
    rcode: int
    records: tuple[Any, ...] = ()
    ttl: int = 0
    secure: bool = False
    truncated: bool = False


class _Record(NamedTuple):
    owner: bytes
    type: int
    ttl: int
    start: int
    end: int


class Query(NamedTuple):
    id: int
    name: bytes  # as on the wire, in lower case
    type: RdataType

    @classmethod
    def new(cls, name: str, type: str) -> Self:
        """Raise `dns.exception.DNSException` if `name` cannot be a name in DNS."""
        return cls(secrets.randbits(16), dns.name.from_text(name).to_digestable(), RdataType[type])

    @property
    def wire(self) -> bytes:
        # AD asks the resolver to say whether it validated the answer (RFC 6840 §5.7).
        header = _HEADER.pack(self.id, _RECURSE | _AUTHENTIC, 1, 0, 0, 1)
        return header + self.name + self._type_and_class + _EDNS

    @property
    def _type_and_class(self) -> bytes:
        return struct.pack("!HH", self.type, IN)

    def read(self, wire: bytes) -> Response | None:
        """Return None if these bytes are not the response to this query (RFC 5452 §9.1)."""
        if len(wire) < _HEADER.size:
            return None
        id, flags, questions, answers, authorities, _ = _HEADER.unpack_from(wire)
        if id != self.id or not flags & _RESPONSE:
            return None
        rcode, end = flags & _RCODE, _HEADER.size + len(self.name)
        failed = rcode not in (Rcode.NOERROR, Rcode.NXDOMAIN)
        if failed and not questions:  # a server that refuses need not repeat the question
            return Response(rcode)
        asked = questions, wire[_HEADER.size : end].lower(), wire[end : end + 4]
        if asked != (1, self.name, self._type_and_class):
            return None
        if failed or flags & _TRUNCATED:
            return Response(rcode, truncated=bool(flags & _TRUNCATED))
        try:
            found = list(_records(wire, end + 4, answers + authorities))
            records, ttl = self._answer(wire, found[:answers], found[answers:])
        except (IndexError, struct.error, dns.exception.DNSException):
            raise Malformed from None
        return Response(rcode, records, ttl, secure=bool(flags & _AUTHENTIC))

    def _answer(
        self, wire: bytes, answers: list[_Record], authorities: list[_Record]
    ) -> tuple[tuple[Any, ...], int]:
        """Follow the aliases to the records, and tell how long the result may be cached."""
        name = self.name
        ttls: list[int] = []
        for _ in range(MAX_ALIASES):
            owned = [record for record in answers if record.owner == name]
            if wanted := [record for record in owned if record.type == self.type]:
                records = tuple(_data(wire, record) for record in wanted)
                return records, min(ttls + [record.ttl for record in wanted])
            if not (alias := next((record for record in owned if record.type == CNAME), None)):
                zones = (  # RFC 2308 §5: the SOA's last field is the time for an empty answer
                    min(record.ttl, int.from_bytes(wire[record.end - 4 : record.end]))
                    for record in authorities
                    if record.type == SOA
                )
                return (), min([*ttls, min(zones, default=0)])
            name, _ = _name_at(wire, alias.start)
            ttls.append(alias.ttl)
        raise Malformed


def _records(wire: bytes, at: int, count: int) -> Iterator[_Record]:
    for _ in range(count):
        owner, at = _name_at(wire, at)
        type, _, ttl, length = _RECORD.unpack_from(wire, at)
        start = at + _RECORD.size
        if (at := start + length) > len(wire):
            raise Malformed
        yield _Record(owner, type, ttl if ttl < 1 << 31 else 0, start, at)  # RFC 2181 §8


def _data(wire: bytes, record: _Record) -> Any:
    type = RdataType(record.type)
    return dns.rdata.from_wire(IN, type, wire, record.start, record.end - record.start)


def _name_at(wire: bytes, at: int) -> tuple[bytes, int]:
    """Return a name without its compression (RFC 1035 §4.1.4), and where it ends."""
    labels, end = [], 0
    for _ in range(MAX_NAME_STEPS):
        if (length := wire[at]) >= 0xC0:
            end, at = end or at + 2, (length & 0x3F) << 8 | wire[at + 1]
            continue
        labels.append(wire[at : (at := at + 1 + length)])
        if not length:
            return b"".join(labels).lower(), end or at
    raise Malformed
