"""DNS for the traffic's domains: unbound, in front of the bench's own name server."""

from collections.abc import Iterator
from contextlib import contextmanager

from bench import wildcard_dns
from bench.internet.traffic import Traffic
from rig import unbound


class Names:
    """Has what `rig.node.Node` and `rig.opendkim` need of a DNS stub."""

    def __init__(self, server: wildcard_dns.WildcardDns, resolver: unbound.Unbound) -> None:
        self.resolver = resolver
        self.address = f"{resolver.host}:{resolver.port}"
        self._server = server
        self._texts: dict[str, bytes] = {}

    def set_txt(self, name: str, text: str) -> None:
        self._server.set_txt(name, text)
        self._texts[name.lower().removesuffix(".")] = text.encode()

    def txt(self, name: str) -> bytes | None:
        return self._texts.get(name.lower().removesuffix("."))


@contextmanager
def running(traffic: Traffic) -> Iterator[Names]:
    """The resolver starts with an empty cache."""
    zones = {
        domain.name: wildcard_dns.Zone(domain.address, traffic.round_trip)
        for domain in traffic.domains
    }
    with wildcard_dns.running(zones) as server, unbound.resolver(server.address) as resolver:
        yield Names(server, resolver)
