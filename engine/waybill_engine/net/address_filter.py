"""Which addresses we are willing to dial."""

from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address

from waybill_engine.config.settings import Network

_NAT64 = IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = IPv6Network("2000::/3")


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
    return address.is_global and not address.is_multicast
