"""Finding a domain's zone, and the company that serves it."""

import re
from typing import NamedTuple

import trio

from waybill_engine.net.resolver import Resolver

SECONDS = 10
MAX_ZONES = 8

# By a pattern for the names of their name servers.
_HOSTS = {
    "Cloudflare": r"\.ns\.cloudflare\.com",
    "Amazon Route 53": r"\.awsdns-\d+\.[a-z.]+",
    "Google": r"\.googledomains\.com",
    "Azure DNS": r"\.azure-dns\.[a-z]+",
    "GoDaddy": r"\.domaincontrol\.com",
    "Namecheap": r"\.registrar-servers\.com",
    "DigitalOcean": r"\.digitalocean\.com",
    "DNSimple": r"\.dnsimple(-edge)?\.[a-z]+",
    "Gandi": r"\.gandi\.net",
    "Hetzner": r"\.(hetzner\.(com|de)|your-server\.de)",
    "IONOS": r"\.ui-dns\.[a-z]+",
    "NS1": r"\.nsone\.net",
    "OVHcloud": r"\.ovh\.(net|ca)",
    "Porkbun": r"\.porkbun\.com",
    "Vercel": r"\.vercel-dns\.com",
}


class DnsHost(NamedTuple):
    name: str | None
    zone: str
    nameservers: list[str]


async def find_host(resolver: Resolver, domain: str) -> DnsHost | None:
    """Return None if no zone is found, or DNS does not answer."""
    labels = domain.split(".")
    with trio.move_on_after(SECONDS):
        for start in range(max(0, len(labels) - MAX_ZONES), len(labels) - 1):
            zone = ".".join(labels[start:])
            if (await resolver.lookup(zone, "CNAME")).records:
                continue  # the name servers would be those of its target
            if (answer := await resolver.lookup(zone, "NS")).failure:
                return None
            if servers := sorted(answer.targets):
                known = (name for name, end in _HOSTS.items() if re.search(f"{end}$", servers[0]))
                return DnsHost(next(known, None), zone, servers)
    return None
