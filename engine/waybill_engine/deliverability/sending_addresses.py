"""The addresses that mail leaves from, and whether their reverse DNS is in order."""

from collections.abc import Iterable
from ipaddress import ip_address
from typing import NamedTuple

from waybill_engine.net.resolver import Resolver
from waybill_engine.routing import mx
from waybill_engine.routing.sources import Source

MAX_NAMES = 10


class SendingAddress(NamedTuple):
    ip: str
    helo: str


async def addresses_of(resolver: Resolver, sources: Iterable[Source]) -> list[SendingAddress]:
    """Return the sources' configured addresses, or else those that their host names resolve to."""
    found = []
    for source in sources:
        ips = source.addresses or sorted((await mx.find_addresses(resolver, source.hostname)).ips)
        found += [SendingAddress(str(ip), str(source.hostname)) for ip in ips]
    return list(dict.fromkeys(found))


class ReverseDns(NamedTuple):
    names: list[str]
    confirmed: str | None = None  # the name that leads back to the address
    failure: str | None = None


async def reverse_dns(resolver: Resolver, sender: SendingAddress) -> ReverseDns:
    address = ip_address(sender.ip)
    answer = await resolver.lookup(address.reverse_pointer, "PTR")
    names = sorted(answer.targets)
    failure = answer.failure
    for name in sorted(names, key=lambda name: name != sender.helo)[:MAX_NAMES]:
        forward = await mx.find_addresses(resolver, name)
        if address in map(ip_address, forward.ips):
            return ReverseDns(names, name)
        failure = failure or forward.failure
    return ReverseDns(names, None, failure)
