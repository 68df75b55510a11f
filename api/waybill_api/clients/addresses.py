"""A client's address: reading it, finding it behind proxies, and grouping it with others."""

from collections.abc import Iterable, Sequence
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address

from waybill_engine.config.settings import Network

ClientAddress = IPv4Address | IPv6Address

MAX_HOPS = 20


def plain_address(written: str | bytes) -> ClientAddress:
    """Read an address from text or packed bytes, in one form for each host. Raises ValueError."""
    address = ip_address(written)
    if isinstance(address, IPv6Address):
        return address.ipv4_mapped or IPv6Address(address.packed)  # a zone can be any text
    return address


def is_within(address: ClientAddress, networks: Iterable[Network]) -> bool:
    return any(address in network.range for network in networks)


def client_group(address: ClientAddress) -> str:
    """Return the name under which an address is counted. One IPv6 subscriber has a whole /64."""
    if isinstance(address, IPv6Address):
        return str(IPv6Network((int(address), 64), strict=False))
    return str(address)


def forwarded_client(
    peer: ClientAddress, forwarded_for: Iterable[bytes], proxies: Sequence[Network]
) -> ClientAddress:
    """Return the rightmost hop that is not a trusted proxy, given each X-Forwarded-For field.

    Each proxy adds its own peer on the right, so all that is further left is the client's own
    claim. If a hop cannot be read, the proxy that wrote it counts as the client.
    """
    client = peer
    for hop in reversed(b",".join(forwarded_for).rsplit(b",", MAX_HOPS)[-MAX_HOPS:]):
        if not is_within(client, proxies):
            break
        try:
            client = plain_address(_without_port(hop.strip().decode("ascii")))
        except ValueError:
            break
    return client


def _without_port(hop: str) -> str:
    if hop.startswith("["):
        return hop[1:].partition("]")[0]
    return hop.partition(":")[0] if hop.count(":") == 1 else hop
