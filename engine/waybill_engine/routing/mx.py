"""From a recipient's domain to the hosts and addresses that take its mail (RFC 5321 §5.1)."""

import math
import random
from contextlib import suppress
from ipaddress import ip_address
from itertools import chain, zip_longest
from typing import NamedTuple

import trio

from waybill_engine.config.settings import Shortcut, Smarthost
from waybill_engine.net.resolver import DnsAnswer, Resolver
from waybill_engine.smtp.client import Result, Stage
from waybill_engine.smtp.replies import Reply

MAX_HOSTS = 10


class Exchanger(NamedTuple):
    preference: int
    host: str


class Route(NamedTuple):
    """Where a domain's mail goes. If there are no exchangers, `failure` says why."""

    domain: str
    exchangers: tuple[Exchanger, ...] = ()
    failure: Result | None = None
    implicit: bool = False  # there is no MX record, so the domain stands for itself
    note: str = ""  # how it was found, for the transcript
    secure: bool = False  # DNSSEC vouches for the MX answer
    provider: str | None = None
    smarthost: Smarthost | None = None
    require_tls: bool = False
    verify_tls: bool = False
    shortcuts: tuple[Shortcut, ...] = tuple(Shortcut)  # those that the settings allow
    expires: float = math.inf  # on Trio's clock

    @property
    def hosts(self) -> list[str]:
        return [exchanger.host for exchanger in self.exchangers]

    def in_trial_order(self) -> list[str]:
        """Return the hosts by preference, in random order where preferences are equal."""
        shuffled = sorted(self.exchangers, key=lambda mx: (mx.preference, random.random()))
        return [exchanger.host for exchanger in shuffled]


class Addresses(NamedTuple):
    ips: list[str]
    failure: str | None
    ours: bool = False


def no_such_domain(problem: str) -> Result:
    return Result(Stage.DNS, Reply(550, (f"5.1.2 {problem}".encode(),)))


def route_from(domain: str, answer: DnsAnswer) -> Route:
    if answer.failure:
        return Route(
            domain, failure=Result(Stage.DNS, error=f"No route: {answer.failure}", ours=answer.ours)
        )
    if not answer.exists:
        return Route(domain, failure=no_such_domain(f"The domain {domain} does not exist"))
    if not answer.records:
        note = f"{domain} has no MX, so its own address is used"
        return Route(
            domain, (Exchanger(0, domain),), implicit=True, note=note, secure=answer.secure
        )
    exchangers = sorted(
        Exchanger(record.preference, record.exchange.to_text(omit_final_dot=True).lower())
        for record in answer.records
        if len(record.exchange) > 1
    )
    if not exchangers:  # RFC 7505 §4.1
        text = f"5.1.10 The domain {domain} has a null MX: it takes no mail"
        return Route(domain, failure=Result(Stage.DNS, Reply(556, (text.encode(),))))
    del exchangers[MAX_HOSTS:]
    listed = ", ".join(f"{preference} {host}" for preference, host in exchangers)
    return Route(domain, tuple(exchangers), note=f"MX of {domain}: {listed}", secure=answer.secure)


async def find_addresses(resolver: Resolver, host: str) -> Addresses:
    """Return a host's addresses, IPv4 and IPv6 in turn, so that a dead family costs one try."""
    answers = {type: known for type in ("A", "AAAA") if (known := resolver.cached(host, type))}

    async def look_up(type: str) -> None:
        answers[type] = await resolver.lookup(host, type)

    if len(answers) < 2:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(look_up, "AAAA")
            await look_up("A")
    # IPv4 leads: receivers are stricter over IPv6, and few hosts have a PTR record for it.
    families = [[record.address for record in answers[type].records] for type in ("A", "AAAA")]
    for family in families:
        random.shuffle(family)
    return Addresses(
        [ip for ip in chain.from_iterable(zip_longest(*families)) if ip],
        answers["A"].failure or answers["AAAA"].failure,
        answers["A"].ours or answers["AAAA"].ours,
    )


async def locate(resolver: Resolver, host: str) -> Addresses:
    """Resolve a configured host, which may be an IP address or a name known only locally."""
    with suppress(ValueError):
        return Addresses([str(ip_address(host))], None)
    if host.rpartition(".")[2] == "localhost":  # RFC 6761 §6.3
        return Addresses(["127.0.0.1", "::1"], None)
    if not resolver.is_the_systems:
        return await find_addresses(resolver, host)
    try:
        found = await trio.socket.getaddrinfo(host, None, type=trio.socket.SOCK_STREAM)
    except OSError as error:
        return Addresses([], f"{host} cannot be resolved: {error.strerror}")
    return Addresses([str(entry[4][0]) for entry in found], None)
