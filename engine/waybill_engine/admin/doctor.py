"""Checking this host's DNS and connectivity in the way that receiving servers will."""

from collections.abc import Awaitable
from ipaddress import ip_address
from typing import Literal, NamedTuple

import trio

from waybill_engine.config.settings import Settings
from waybill_engine.config.units import HostPort
from waybill_engine.deliverability import spf
from waybill_engine.deliverability.sending_addresses import (
    SendingAddress,
    addresses_of,
    reverse_dns,
)
from waybill_engine.mail.addresses import normal_domain
from waybill_engine.net import tls
from waybill_engine.net.address_filter import may_dial
from waybill_engine.net.resolver import Resolver
from waybill_engine.routing import mx
from waybill_engine.routing.mx import Exchanger, Route
from waybill_engine.routing.router import Router
from waybill_engine.routing.sources import Source, Sources
from waybill_engine.smtp.client import Result, SessionFailed
from waybill_engine.smtp.client_connection import ClientConnection, Peer
from waybill_engine.smtp.transcript import Transcript

GREETING_SECONDS = 20  # for each peer; somebody is waiting at a terminal
MAX_PEERS = 3

CheckStatus = Literal["pass", "warn", "fail"]
CheckOutcome = tuple[CheckStatus, str]


class CheckResult(NamedTuple):
    check: str
    subject: str
    status: CheckStatus
    detail: str


class HostRecord(NamedTuple):
    name: str
    type: str
    value: str


class Doctor:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._resolver = Resolver(settings.dns)
        # No real domain is routed to the simulator, so it need not run.
        self._router = Router(settings, self._resolver, HostPort("127.0.0.1", 0))
        self._sources = list(Sources(settings).by_name.values())
        default = settings.destinations.get("default")
        self._relayed = bool(default and default.smarthost in settings.smarthosts)

    async def run_checks(self, probe: str) -> list[CheckResult]:
        hostname, bounces = self._settings.hostname, self._settings.bounce_domain
        found = [
            CheckResult("hostname", hostname, *await self._as_sender(self._hostname())),
            CheckResult("mx", bounces, *await self._mx()),
        ]
        for source in self._sources:
            ips = await self._addresses(source)
            if not ips:
                unknown = f"Cannot check SPF or PTR without an address for {source.hostname}."
                found.append(CheckResult("source", source.name, "warn", unknown))
            for ip in ips:
                found.append(CheckResult("spf", ip, *await self._as_sender(self._spf(source, ip))))
                found.append(CheckResult("ptr", ip, *await self._as_sender(self._ptr(source, ip))))
        if self._settings.smtp.inbound:
            found.append(CheckResult("dmarc", bounces, *await self._takes_reports()))
        for route in await self._routes(probe):
            check = "smarthost" if route.smarthost else "port"
            for source in self._sources:
                subject = f"{route.domain} from {source.name}"
                found.append(CheckResult(check, subject, *await self._reach(route, source)))
        return found

    async def records(self) -> list[HostRecord]:
        """Return the DNS records that should be published, whether or not they are."""
        records, terms = [], []
        for source in self._sources:
            for ip in await self._addresses(source):
                address = ip_address(ip)
                records.append(
                    HostRecord(source.hostname, "A" if address.version == 4 else "AAAA", ip)
                )
                records.append(HostRecord(address.reverse_pointer, "PTR", f"{source.hostname}."))
            named = [f"ip{ip_address(ip).version}:{ip}" for ip in source.addresses]
            terms += named or [f"a:{source.hostname}"]
        bounces, policy = self._settings.bounce_domain, " ".join(dict.fromkeys(terms))
        records.append(HostRecord(bounces, "MX", f"10 {self._settings.hostname}."))
        records.append(HostRecord(bounces, "TXT", f"v=spf1 {policy} ~all"))
        if self._settings.smtp.inbound:
            records.append(HostRecord(f"*._report._dmarc.{bounces}", "TXT", "v=DMARC1"))
        return list(dict.fromkeys(records))

    async def _addresses(self, source: Source) -> list[str]:
        return [address.ip for address in await addresses_of(self._resolver, [source])]

    async def _as_sender(self, check: Awaitable[CheckOutcome]) -> CheckOutcome:
        status, detail = await check
        if status == "fail" and self._relayed:
            return "warn", f"{detail} This matters only for mail that bypasses the smarthost."
        return status, detail

    async def _hostname(self) -> CheckOutcome:
        name = self._settings.hostname
        try:
            normal_domain(name)
        except ValueError:
            return "fail", "Set `hostname` to a full name, like mta.example.com."
        ips, failure, _ = await mx.find_addresses(self._resolver, name)
        if not ips:
            return "fail", f"Cannot tell: {failure}." if failure else "It has no A or AAAA record."
        return "pass", f"It is at {', '.join(sorted(ips))}."

    async def _mx(self) -> CheckOutcome:
        name = self._settings.bounce_domain
        route = mx.route_from(name, await self._resolver.lookup(name, "MX"))
        if route.failure:
            return "fail", f"{route.failure}."
        for host in route.hosts:
            if (await mx.find_addresses(self._resolver, host)).ips:
                return "warn" if route.implicit else "pass", f"{route.note}."
        return "fail", f"{route.note}; but no address was found for {', '.join(route.hosts)}."

    async def _takes_reports(self) -> CheckOutcome:
        """Receivers send one domain's reports to another only if it agrees (RFC 7489 §7.1)."""
        name = f"_report._dmarc.{self._settings.bounce_domain}"
        answer = await self._resolver.lookup(f"example.com.{name}", "TXT")
        if any(text.startswith("v=DMARC1") for text in answer.texts):
            return "pass", "It agrees to take DMARC reports for every domain."
        return "warn", f"Without *.{name}, receivers send no DMARC reports for other domains."

    async def _spf(self, source: Source, ip: str) -> CheckOutcome:
        bounces = self._settings.bounce_domain
        result, reason = await spf.evaluate(self._resolver, bounces, ip, source.hostname)
        if result == "unknown":
            return "warn", f"Cannot tell: {reason}."
        return "pass" if result == "pass" else "fail", f"SPF gives {result}: {reason}."

    async def _ptr(self, source: Source, ip: str) -> CheckOutcome:
        if not may_dial(ip, self._settings.delivery.allow_networks):
            return "warn", "Cannot tell: it is not public, so receivers see another address."
        names, name, failure = await reverse_dns(
            self._resolver, SendingAddress(ip, source.hostname)
        )
        if name == source.hostname:
            return "pass", f"Its PTR is {name}, which leads back to it."
        if name:
            return "warn", f"Its PTR is {name}, but it says EHLO {source.hostname}."
        if failure:
            return "fail", f"Cannot tell: {failure}."
        if not names:
            return "fail", "It has no PTR record; whoever provides the address can set one."
        return "fail", f"Its PTR is {', '.join(names)}, which does not lead back to it."

    async def _routes(self, probe: str) -> list[Route]:
        """Return the routes to test: the probe domain's if it is direct, and every smarthost."""
        route = await self._router.route(probe)
        return ([] if route.smarthost else [route]) + [
            Route(name, (Exchanger(0, relay.address.host.removesuffix(".")),), smarthost=relay)
            for name, relay in self._settings.smarthosts.items()
            if relay.address
        ]

    async def _reach(self, route: Route, source: Source) -> CheckOutcome:
        if not source.is_here():
            return "warn", "This machine lacks the source's address; run this where it is."
        problem: Result | str | None = route.failure
        peers: list[Peer] = []
        for host in route.hosts:
            found = await self._router.peers(route, host)
            if isinstance(found, Result):
                problem = problem or found
            else:
                peers += [peer for peer in found if source.reaches(peer.endpoint.host)]
        ours = {ip for each in self._sources for ip in await self._addresses(each)}
        advice = "" if route.smarthost else " To try somebody else's MX, give --probe DOMAIN."
        for peer in peers[:MAX_PEERS]:
            if problem := await self._greet(route, source, peer):
                continue
            if not route.smarthost and peer.endpoint.host in ours:
                return "warn", f"{peer} greets us, but it is our own host.{advice}"
            return "pass", f"{peer} greets us."
        why = str(problem or "It has no address of the source's family")
        return "fail", f"{why.rstrip('.')}.{advice}"

    async def _greet(self, route: Route, source: Source, peer: Peer) -> Result | str | None:
        """Open a session as delivery would, send no mail, and say what went wrong."""
        relay, delivery = route.smarthost, self._settings.delivery
        policy = login = None
        if relay and relay.tls != "none":
            policy = tls.verified(peer.host, delivery.ca_file)
            policy = policy._replace(implicit=relay.tls == "implicit")
            login = (relay.username, relay.password or "") if relay.username else None
        address = source.address_for(peer.endpoint.host)
        try:
            with trio.fail_after(GREETING_SECONDS):
                connection = await ClientConnection.dial(
                    peer, delivery.timeouts, Transcript(), address
                )
                try:
                    await connection.greet(source.hostname, policy, login)
                finally:
                    await connection.close()
        except trio.TooSlowError:
            return f"No greeting from {peer} within {GREETING_SECONDS}s: the port may be blocked"
        except SessionFailed as broken:
            return f"{peer} says {broken.result}" if broken.result.reply else broken.result
        return None
