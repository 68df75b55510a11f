"""Looking up the source addresses in the operator's DNS blocklists (RFC 5782)."""

import re
from ipaddress import ip_address, ip_network

import structlog

from waybill_engine.admin.tenants import operators_account
from waybill_engine.config.settings import Settings
from waybill_engine.deliverability.sending_addresses import addresses_of
from waybill_engine.net.resolver import Resolver
from waybill_engine.routing.sources import Source, Sources
from waybill_storage.db.database import Database
from waybill_storage.ledger.chain import NewEvent, new_event
from waybill_storage.queue import listings
from waybill_storage.queue.listings import Listing

log = structlog.get_logger()

CHECK_SECONDS = 900

_LISTED = ip_network("127.0.0.0/8")
# With these, lists say that they refuse the query, as Spamhaus does from a public resolver.
_REFUSED = (ip_network("127.255.255.0/24"), ip_network("127.0.0.1/32"))


def without_key(text: str) -> str:
    """Paid lists have the customer's key in their name, and may repeat it in their answers."""
    return re.sub(r"[a-z0-9]{20,}", "KEY", text)


def interval(settings: Settings) -> float:
    return min(CHECK_SECONDS, settings.domains.check_every)


async def check_sources(database: Database, resolver: Resolver, settings: Settings) -> None:
    """Record each listing that has begun or ended. A failed look-up changes nothing."""
    sources, known = Sources(settings).by_name, await listings.every(database)
    zones = {without_key(zone): str(zone) for zone in settings.delivery.blocklists}
    for listing in known:
        if listing.source not in sources or listing.blocklist not in zones:
            await listings.remove(database, listing, [])
    for name, source in sources.items():
        if zones and await listings.claim_turn(database, name, interval(settings)):
            own = [listing for listing in known if listing.source == name]
            await _check(database, resolver.fresh(), source, zones, own)


async def _check(
    database: Database,
    resolver: Resolver,
    source: Source,
    zones: dict[str, str],
    own: list[Listing],
) -> None:
    ips = [address.ip for address in await addresses_of(resolver, [source])]
    for listing in own:
        if ips and listing.address not in ips:
            await listings.remove(database, listing, [])
    for ip in ips:
        for shown, zone in zones.items():
            listing = Listing(str(source.name), ip, shown, "")
            name = f"{ip_address(ip).reverse_pointer.rsplit('.', 2)[0]}.{zone}"
            answer = await resolver.lookup(name, "A")
            codes = [ip_address(record.address) for record in answer.records]
            is_refused = any(
                code not in _LISTED or any(code in network for network in _REFUSED)
                for code in codes
            )
            if answer.failure or is_refused:
                log.warning("blocklist.no_answer", blocklist=shown, codes=list(map(str, codes)))
            elif codes:
                words = [*map(str, sorted(codes)), *(await resolver.lookup(name, "TXT")).texts]
                reason = re.sub(r"[^ -~]", "?", without_key(" ".join(words))[:500])
                listing = listing._replace(reason=reason)
                if await listings.add(database, listing, await _event(database, "listed", listing)):
                    log.warning("source.listed", **listing._asdict())
            elif any(each[:3] == listing[:3] for each in own):
                await listings.remove(
                    database, listing, await _event(database, "delisted", listing)
                )


async def _event(database: Database, what: str, listing: Listing) -> list[NewEvent]:
    detail = {name: value for name, value in listing._asdict().items() if value}
    return [new_event((await operators_account(database)).ref, f"source.{what}", detail)]
