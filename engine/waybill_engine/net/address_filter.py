"""Which addresses we are willing to dial."""

from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address, ip_network

from waybill_engine.config.settings import Network

_NAT64 = IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = IPv6Network("2000::/3")
# From IANA's special-purpose registries. `is_global` differs between patch releases of Python.
_NOT_PUBLIC = [
    ip_network(network)
    for network in """
    0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24
    192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24
    224.0.0.0/4 240.0.0.0/4 2001::/23 2001:db8::/32 3fff::/20
    """.split()
]


def may_dial(ip: str, allowed: Iterable[Network]) -> bool:
    """Return whether an address is public or in an allowed network.

    This stops a domain's owner from pointing us at the operator's private network.
    """
    address = ip_address(ip)
    if isinstance(address, IPv6Address):  # some IPv6 addresses stand for an IPv4 one
        translated = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    if any(address in network.range for network in allowed):
        return True
    if isinstance(address, IPv6Address) and address not in _GLOBAL_UNICAST:
        return False
    return not any(address in network for network in _NOT_PUBLIC)
