"""Checking an address against a domain's SPF record (RFC 7208), without macros or `ptr`."""

import re
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import NamedTuple

from waybill_engine.net.resolver import DnsAnswer, Resolver

MAX_LOOKUPS = 10  # these three are from §4.6.4
MAX_VOID_LOOKUPS = 2
MAX_EXCHANGERS = 10

_RESULTS = {"": "pass", "+": "pass", "-": "fail", "~": "softfail", "?": "neutral"}
_MODIFIER = re.compile(r"([a-z][a-z0-9_.-]*)=([!-~]*)")
_MECHANISM = re.compile(r"([-+~?]?)([a-z0-9]+)(?::([!-~]+?))??(?:/([0-9]+))?(?://([0-9]+))?")
_NAME = re.compile(r".*%.*|.+\.(?![0-9]+\.?$)[a-z0-9-]+\.?")


class SpfResult(NamedTuple):
    result: str  # as §2.6 has them, with "unknown" for what we cannot tell
    reason: str


class _Stop(Exception):
    """Ends the evaluation early. Its arguments are those of `SpfResult`."""


class _Mechanism(NamedTuple):
    text: str
    result: str
    kind: str
    target: str | None
    prefixes: dict[int, int]  # by IP version


async def evaluate(resolver: Resolver, domain: str, ip: str) -> SpfResult:
    try:
        return await _Evaluation(resolver, ip_address(ip)).of(domain)
    except _Stop as stop:
        return SpfResult(*stop.args)


def _mechanism(term: str) -> _Mechanism:
    if not (match := _MECHANISM.fullmatch(term)):
        raise ValueError
    qualifier, kind, target, first, second = match.groups()
    if kind in ("ip4", "ip6") and not second:
        target = f"{target}/{first}" if first else target or ""
        target, first = str((IPv4Network if kind == "ip4" else IPv6Network)(target, False)), None
    elif target and not _NAME.fullmatch(target):
        raise ValueError
    prefixes = {4: int(first or 32), 6: int(second or 128)}
    bare = not (first or second)
    well_formed = {
        "all": bare and not target,
        **dict.fromkeys(("a", "mx"), prefixes[4] <= 32 and prefixes[6] <= 128),
        **dict.fromkeys(("include", "exists", "ip4", "ip6"), bare and bool(target)),
        "ptr": bare,
    }
    if not well_formed.get(kind):
        raise ValueError
    return _Mechanism(term, _RESULTS[qualifier], kind, target, prefixes)


def _parse(domain: str, record: str) -> tuple[list[_Mechanism], str | None]:
    """Return the mechanisms and the redirect.

    An error anywhere makes the record invalid, even after a term that would match (§4.6).
    """
    mechanisms, modifiers = [], dict[str, str]()
    for term in filter(None, record.split(" ")[1:]):
        try:
            if not (modifier := _MODIFIER.fullmatch(term)):
                mechanisms.append(_mechanism(term))
            elif modifier[1] in ("redirect", "exp"):
                if modifier[1] in modifiers or not _NAME.fullmatch(modifier[2]):
                    raise ValueError
                modifiers[modifier[1]] = modifier[2]
        except ValueError:
            raise _Stop("permerror", f"{term!r} at {domain} is not valid SPF") from None
    return mechanisms, modifiers.get("redirect")


class _Evaluation:
    def __init__(self, resolver: Resolver, ip: IPv4Address | IPv6Address) -> None:
        self._resolver = resolver
        self._ip = ip
        self._lookups = self._void_lookups = 0

    async def of(self, domain: str) -> SpfResult:
        texts = [text.lower() for text in (await self._ask(domain, "TXT")).texts]
        records = [text for text in texts if text.partition(" ")[0] == "v=spf1"]
        if not records:
            return SpfResult("none", f"{domain} has no SPF record")
        if len(records) > 1:
            raise _Stop("permerror", f"{domain} has {len(records)} SPF records; merge them")
        mechanisms, redirect = _parse(domain, records[0])
        for mechanism in mechanisms:
            if await self._matches(mechanism, domain):
                return SpfResult(mechanism.result, f"it matches {mechanism.text} at {domain}")
        if redirect:
            self._count_lookup(f"redirect={redirect}")
            return await self._follow(redirect)
        return SpfResult("neutral", f"it matches nothing at {domain}")

    async def _matches(self, mechanism: _Mechanism, domain: str) -> bool:
        kind, target = mechanism.kind, mechanism.target or domain
        if kind == "all":
            return True
        if kind in ("ip4", "ip6"):
            return self._ip in ip_network(target)
        self._count_lookup(mechanism.text)
        if kind == "ptr":
            raise _Stop("unknown", f"{mechanism.text} at {domain} is not evaluated")
        if kind == "include":
            return (await self._follow(target)).result == "pass"
        family = "A" if self._ip.version == 4 else "AAAA"
        answer = await self._ask(target, {"exists": "A", "a": family, "mx": "MX"}[kind])
        self._void_lookups += not answer.records
        if self._void_lookups > MAX_VOID_LOOKUPS:
            raise _Stop("permerror", f"more than {MAX_VOID_LOOKUPS} look-ups found nothing")
        if kind == "exists":
            return bool(answer.records)
        near = ip_network((self._ip, mechanism.prefixes[self._ip.version]), strict=False)
        if kind == "a":
            return _within(answer, near)
        if len(answer.records) > MAX_EXCHANGERS:
            raise _Stop("permerror", f"{target} has more than {MAX_EXCHANGERS} MX records")
        for record in answer.records:
            if _within(await self._ask(record.exchange.to_text(), family), near):
                return True
        return False

    async def _follow(self, domain: str) -> SpfResult:
        verdict = await self.of(domain)
        if verdict.result == "none":
            raise _Stop("permerror", verdict.reason)
        return verdict

    def _count_lookup(self, term: str) -> None:
        self._lookups += 1
        if self._lookups > MAX_LOOKUPS:
            raise _Stop("permerror", f"it takes more than {MAX_LOOKUPS} look-ups")
        if "%" in term:
            raise _Stop("unknown", f"the macro in {term} is not evaluated")

    async def _ask(self, name: str, type: str) -> DnsAnswer:
        answer = await self._resolver.lookup(name, type)
        if answer.failure:
            raise _Stop("unknown", answer.failure)
        return answer


def _within(answer: DnsAnswer, network: IPv4Network | IPv6Network) -> bool:
    return any(ip_address(record.address) in network for record in answer.records)
