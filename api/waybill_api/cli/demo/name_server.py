"""A DNS server that gives every domain an MX on loopback, and never asks another server."""

import socket
from contextlib import suppress

import dns.exception
import dns.message
import dns.rcode
import dns.reversename
import dns.rrset
import trio

from waybill_api.cli.demo import names
from waybill_engine.mail.addresses import is_within

TTL = 60
MAX_STRING = 255  # RFC 1035 §3.3

_OTHER_MX_DOMAIN = "hosting.example"


class DemoNameServer:
    def __init__(self) -> None:
        self._records: dict[tuple[str, str], str] = {}
        for host, ip in (
            (names.HOSTNAME, names.PUBLIC_ADDRESS),
            (names.NEW_SOURCE_HOSTNAME, "127.0.0.1"),
        ):
            self.publish(host, "A", ip)
            self.publish(dns.reversename.from_address(ip).to_text(True), "PTR", host)
        self.publish(names.HOSTNAME, "TXT", f"v=spf1 a a:{names.NEW_SOURCE_HOSTNAME} -all")
        self.publish(names.WEBHOOK_HOST, "A", "127.0.0.1")
        self._host_mail(f"mx.{_OTHER_MX_DOMAIN}", _OTHER_MX_DOMAIN)
        self._host_mail(names.HEALTHY_MX, *names.HEALTHY_DOMAINS)
        self._host_mail(names.THROTTLING_MX, *names.THROTTLING_DOMAINS)
        for domain in names.SMALL_DOMAINS:
            self._host_mail(f"mx.{domain}", domain)

    def publish(self, name: str, type: str, value: str) -> None:
        if type == "TXT":
            starts = range(0, len(value), MAX_STRING)
            value = " ".join(f'"{value[start : start + MAX_STRING]}"' for start in starts)
        elif type != "A":
            value += "."
        self._records[name, type] = value

    async def serve(self, bound: socket.socket) -> None:
        with trio.socket.from_stdlib_socket(bound) as server:
            while True:
                with suppress(dns.exception.DNSException, ConnectionError):
                    query, client = await server.recvfrom(4096)
                    await server.sendto(self._respond(query), client)

    def _host_mail(self, host: str, *domains: str) -> None:
        self.publish(host, "A", "127.0.0.1")
        for domain in domains:
            self.publish(domain, "MX", f"10 {host}")

    def _respond(self, wire: bytes) -> bytes:
        query = dns.message.from_wire(wire)
        response = dns.message.make_response(query, recursion_available=True)
        for question in query.question:
            name, type = question.name.to_text(True).lower(), question.rdtype.name
            if is_within(name, names.MISSING_DOMAIN):
                response.set_rcode(dns.rcode.NXDOMAIN)
            else:
                response.answer += self._answer(name, type)
        return response.to_wire()

    def _answer(self, name: str, type: str) -> list[dns.rrset.RRset]:
        if target := self._records.get((name, "CNAME")):
            alias = dns.rrset.from_text(f"{name}.", TTL, "IN", "CNAME", target)
            return [alias, *self._answer(target.removesuffix("."), type)]
        value = self._records.get((name, type))
        if value is None and type == "MX":
            value = self._records[_OTHER_MX_DOMAIN, "MX"]
        return [dns.rrset.from_text(f"{name}.", TTL, "IN", type, value)] if value else []
