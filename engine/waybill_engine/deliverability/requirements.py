"""What Google, Yahoo and Microsoft require of bulk senders, and whether a domain meets it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import trio

from waybill_engine.config.settings import Settings
from waybill_engine.deliverability import spf
from waybill_engine.deliverability.checks import CHECK_SECONDS
from waybill_engine.deliverability.sending_addresses import SendingAddress, reverse_dns
from waybill_engine.mail.addresses import is_within
from waybill_engine.net.resolver import Resolver
from waybill_storage.accounts.domains import Domain

MAX_COMPLAINT_RATE = 0.003
MIN_DELIVERED = 1000  # with fewer, a rate of 0.3% is three messages or less

RequirementName = Literal[
    "spf", "dkim", "dmarc", "alignment", "spf_alignment", "reverse_dns", "unsubscribe", "complaints"
]
Finding = tuple[bool | None, str]  # None if we cannot tell

PROVIDERS = ("Google", "Yahoo", "Microsoft")
_REQUIRED_BY: dict[RequirementName, Sequence[str]] = {
    "spf": PROVIDERS,
    "dkim": PROVIDERS,
    "dmarc": PROVIDERS,
    "alignment": PROVIDERS,
    "spf_alignment": (),
    "reverse_dns": PROVIDERS[:2],
    "unsubscribe": PROVIDERS[:2],
    "complaints": PROVIDERS[:2],
}
_NO_ADDRESS: Finding = None, "Cannot tell: the sending addresses are not known."


class Requirement(NamedTuple):
    name: RequirementName
    required_by: Sequence[str]
    met: bool | None
    detail: str


async def judge(
    resolver: Resolver,
    settings: Settings,
    domain: Domain,
    addresses: Sequence[SendingAddress],
    delivered: int,
    complained: int,
) -> list[Requirement]:
    envelope = domain.envelope_domain or settings.bounce_domain
    found: dict[RequirementName, Finding] = {
        "dkim": _as_checked(domain, "dkim"),
        "dmarc": _as_checked(domain, "dmarc"),
        "unsubscribe": _unsubscribe(settings),
        "complaints": _complaints(delivered, complained),
    }
    with trio.move_on_after(CHECK_SECONDS):
        found["spf"] = await _spf(resolver, envelope, addresses)
        found["reverse_dns"] = await _reverse_dns(resolver, addresses)
    late: Finding = None, "Cannot tell: DNS took too long."
    found["spf_alignment"] = _spf_alignment(domain, envelope, found.get("spf", late))
    found["alignment"] = found["spf_alignment"]
    if found["dkim"][0] is not False:
        found["alignment"] = found["dkim"][0], f"Mail is signed as {domain.name}, its own From."
    return [Requirement(name, by, *found.get(name, late)) for name, by in _REQUIRED_BY.items()]


def _as_checked(domain: Domain, kind: str) -> Finding:
    if not (check := next((each for each in domain.health.checks if each.record == kind), None)):
        return None, "The domain has not been checked yet."
    return (
        check.works if check.conclusive else kind in domain.health.working or None
    ), check.detail


async def _spf(resolver: Resolver, envelope: str, addresses: Sequence[SendingAddress]) -> Finding:
    for ip, helo in addresses:
        result, reason = await spf.evaluate(resolver, envelope, ip, helo)
        if result == "unknown":
            return None, f"Cannot tell: {reason}."
        if result != "pass":
            return False, f"SPF gives {result} for {ip} at {envelope}: {reason}."
    return (True, f"Envelopes use {envelope}, where SPF passes.") if addresses else _NO_ADDRESS


def _spf_alignment(domain: Domain, envelope: str, passes: Finding) -> Finding:
    if not is_within(envelope, domain.name):
        return False, f"Envelopes use {envelope}. Publish the return path to make SPF align."
    is_strict = any(
        c.record == "dmarc" and c.works and c.status == "warn" for c in domain.health.checks
    )
    if is_strict:
        return False, "The DMARC record has aspf=s, which a subdomain cannot meet."
    return passes


async def _reverse_dns(resolver: Resolver, addresses: Sequence[SendingAddress]) -> Finding:
    for address in addresses:
        _, confirmed, failure = await reverse_dns(resolver, address)
        if failure:
            return None, f"Cannot tell: {failure}."
        if not confirmed:
            return False, f"{address.ip} has no PTR that leads back to it. Ask the operator."
    return (True, "Each sending address has a PTR that leads back.") if addresses else _NO_ADDRESS


def _unsubscribe(settings: Settings) -> Finding:
    if (settings.public_url or "").lower().startswith("https:"):
        return True, "Mail on every stream but the default gets a one-click link."
    return None, "This server adds no HTTPS link, so marketing mail must bring a one-click link."


def _complaints(delivered: int, complained: int) -> Finding:
    counts = f"Complaints reported to us in 30 days: {complained:,}, of {delivered:,} deliveries."
    if delivered < MIN_DELIVERED:
        return None, f"{counts} That is too little mail to judge."
    return complained < MAX_COMPLAINT_RATE * delivered, f"{counts} The limit is 0.3%."
