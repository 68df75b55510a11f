"""A DNS server whose records and faults can be changed while it runs."""

import socket
import socketserver
import threading
from enum import Enum, auto
from typing import Self

import dns.exception
import dns.flags
import dns.message
import dns.name
import dns.rcode
import dns.rdatatype
import dns.rrset


class _Fault(Enum):
    SERVFAIL = auto()
    SILENCE = auto()


def _key(name: str) -> str:
    return dns.name.from_text(name).to_text(omit_final_dot=True).lower()


class DnsStub:
    """Answers over UDP and TCP at `address`.

    A name with no records at all is NXDOMAIN; a name with records of other types gives an
    empty answer. `queries` lists every (name, type) asked.
    """

    def __init__(self) -> None:
        self.queries: list[tuple[str, str]] = []
        self._records: dict[str, dict[str, dns.rrset.RRset]] = {}
        self._faults: dict[tuple[str, str | None], _Fault] = {}
        self._secure: set[str] = set()
        self._servers = _bind(self)
        self.port: int = self._servers[0].socket.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"

    def __enter__(self) -> Self:
        for server in self._servers:
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def set(self, name: str, rdtype: str, *values: str, ttl: int = 300) -> None:
        """Replace one record set, in zone-file syntax. With no values the name still exists."""
        rrset = dns.rrset.from_text(f"{_key(name)}.", ttl, "IN", rdtype, *values)
        self._records.setdefault(_key(name), {})[rdtype] = rrset

    def set_txt(self, name: str, *texts: str, ttl: int = 300) -> None:
        """Publish TXT records, split into strings of 255 characters as a DNS host would."""
        values = [
            " ".join(f'"{text[start : start + 255]}"' for start in range(0, len(text), 255))
            for text in texts
        ]
        self.set(name, "TXT", *values, ttl=ttl)

    def route(self, domain: str, *addresses: str, ttl: int = 300) -> None:
        """Give a domain the MX hosts mx1, mx2… at these addresses, in order of preference."""
        exchanges = []
        for number, address in enumerate(addresses, 1):
            self.set(f"mx{number}.{domain}", "AAAA" if ":" in address else "A", address, ttl=ttl)
            exchanges.append(f"{number * 10} mx{number}.{_key(domain)}.")
        self.set(domain, "MX", *exchanges, ttl=ttl)

    def remove(self, name: str) -> None:
        self._records.pop(_key(name), None)

    def fail(self, name: str, rdtype: str | None = None) -> None:
        """Answer SERVFAIL, for one type or for all."""
        self._faults[_key(name), rdtype] = _Fault.SERVFAIL

    def silence(self, name: str, rdtype: str | None = None) -> None:
        """Do not answer, for one type or for all."""
        self._faults[_key(name), rdtype] = _Fault.SILENCE

    def heal(self, name: str, rdtype: str | None = None) -> None:
        del self._faults[_key(name), rdtype]

    def secure(self, name: str) -> None:
        """Set the AD flag on this name's answers, as a validating resolver would."""
        self._secure.add(_key(name))

    def txt(self, name: str) -> bytes | None:
        """The first TXT record of a name, joined, as a DKIM verifier wants it."""
        rrset = self._records.get(_key(name), {}).get("TXT")
        return b"".join(rrset[0].strings) if rrset else None

    def answer(self, wire: bytes, *, datagram: bool) -> bytes | None:
        try:
            query = dns.message.from_wire(wire)
            (question,) = query.question
        except (dns.exception.DNSException, ValueError):
            return None
        name, rdtype = _key(question.name.to_text()), dns.rdatatype.to_text(question.rdtype)
        self.queries.append((name, rdtype))

        fault = self._faults.get((name, rdtype)) or self._faults.get((name, None))
        if fault is _Fault.SILENCE:
            return None
        response = dns.message.make_response(query, recursion_available=True)
        if fault is _Fault.SERVFAIL:
            response.set_rcode(dns.rcode.SERVFAIL)
        else:
            self._fill(response, name, rdtype)
            if name in self._secure:
                response.flags |= dns.flags.AD
        limit = max(query.payload, 512) if datagram else 65_535
        return response.to_wire(max_size=limit, prefer_truncation=True)

    def _fill(self, response: dns.message.Message, name: str, rdtype: str) -> None:
        records = self._records.get(name)
        if records and (alias := records.get("CNAME")) and rdtype != "CNAME":
            response.answer.append(alias)
            records = self._records.get(_key(alias[0].target.to_text()))
        if records is None:
            response.set_rcode(dns.rcode.NXDOMAIN)
        elif rrset := records.get(rdtype):
            response.answer.append(rrset)


def _bind(stub: DnsStub) -> tuple[socketserver.TCPServer, socketserver.TCPServer]:
    class Datagram(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            wire, sock = self.request
            if reply := stub.answer(wire, datagram=True):
                sock.sendto(reply, self.client_address)

    class Stream(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            while len(prefix := self.rfile.read(2)) == 2:
                if reply := stub.answer(self.rfile.read(int.from_bytes(prefix)), datagram=False):
                    self.wfile.write(len(reply).to_bytes(2) + reply)

    class StreamServer(socketserver.ThreadingTCPServer):
        daemon_threads = True
        request_queue_size = socket.SOMAXCONN

    # A port that is free for TCP may be taken for UDP.
    for _ in range(20):
        tcp = StreamServer(("127.0.0.1", 0), Stream)
        try:
            return tcp, socketserver.UDPServer(tcp.server_address, Datagram)
        except OSError:
            tcp.server_close()
    raise OSError("found no port that is free for both TCP and UDP")
