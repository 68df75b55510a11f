"""Checking an address against a domain's SPF record (RFC 7208)."""

import re
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import NamedTuple

from waybill_engine.deliverability.sending_addresses import SendingAddress, reverse_dns
from waybill_engine.errors import quoted
from waybill_engine.mail.addresses import is_within
from waybill_engine.net.resolver import DnsAnswer, Resolver

MAX_LOOKUPS = 10  # these three are from §4.6.4
MAX_VOID_LOOKUPS = 2
MAX_EXCHANGERS = 10

_RESULTS = {"": "pass", "+": "pass", "-": "fail", "~": "softfail", "?": "neutral"}
_MODIFIER = re.compile(r"([a-z][a-z0-9_.-]*)=([!-~]*)")
_MECHANISM = re.compile(r"([-+~?]?)([a-z0-9]+)(?::([!-~]+?))??(?:/([0-9]+))?(?://([0-9]+))?")
_MACRO = re.compile(r"%\{([slodiphv])([1-9][0-9]{0,2})?(r?)([-.+,/_=]*)\}|%[%_-]")
_TOP_LABEL = re.compile(r"(?![0-9]+$)[a-z0-9-]+")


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


async def evaluate(resolver: Resolver, domain: str, ip: str, helo: str = "unknown") -> SpfResult:
    try:
        return await _Evaluation(resolver, ip_address(ip), domain, helo).of(domain)
    except _Stop as stop:
        return SpfResult(*stop.args)


def records_among(texts: Sequence[str]) -> list[str]:
    return [text for text in texts if text.lower().partition(" ")[0] == "v=spf1"]


def merged(records: Sequence[str], addresses: Sequence[SendingAddress]) -> str | None:
    """Return one record with our addresses and the terms of these.

    Ours come first and cost no look-up, so they pass however long the rest is. Return None if a
    term is not valid: only its owner knows which sender it stands for.
    """
    terms, endings = [f"ip{ip_address(ip).version}:{ip}" for ip, _ in addresses], []
    for text in records:
        own = text.split()[1:]
        if not all(_is_valid(term.lower()) for term in own):
            return None
        end = next((n for n, term in enumerate(own) if term.lower().lstrip("+-~?") == "all"), None)
        redirects = [term for term in own if term.lower().startswith("redirect=")]
        endings += redirects if end is None else [own[end]]
        terms += [term for term in own[:end] if not _MODIFIER.fullmatch(term.lower())]
    if len(records) > 1:  # a record can have only one redirect
        terms += [f"include:{each[9:]}" for each in endings if "=" in each]
        endings = [each for each in endings if "=" not in each]
    return " ".join(["v=spf1", *dict.fromkeys(terms), *(endings[:1] or ["~all"])])


def _is_valid(term: str) -> bool:
    try:
        _parse("", f"v=spf1 {term}")
    except _Stop:
        return False
    return True


def _is_name(text: str) -> bool:
    """A name ends in a macro, or in a dot and a top-level label (§7.1)."""
    plain = _MACRO.sub("\0", text).removesuffix(".")
    rest, _, last = plain.rpartition(".")
    return "%" not in plain and (plain.endswith("\0") or bool(rest and _TOP_LABEL.fullmatch(last)))


def _mechanism(term: str) -> _Mechanism:
    if not (match := _MECHANISM.fullmatch(term)):
        raise ValueError
    qualifier, kind, target, first, second = match.groups()
    if kind in ("ip4", "ip6") and not second:
        target = f"{target}/{first}" if first else target or ""
        target, first = str((IPv4Network if kind == "ip4" else IPv6Network)(target, False)), None
    elif target and not _is_name(target):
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
                if modifier[1] in modifiers or not _is_name(modifier[2]):
                    raise ValueError
                modifiers[modifier[1]] = modifier[2]
        except ValueError:
            raise _Stop("permerror", f"{quoted(term)} at {domain} is not valid SPF") from None
    return mechanisms, modifiers.get("redirect")


class _Evaluation:
    def __init__(
        self, resolver: Resolver, ip: IPv4Address | IPv6Address, sender: str, helo: str
    ) -> None:
        self._sender, self._helo = sender, helo
        self._resolver = resolver
        self._ip = ip
        self._lookups = self._void_lookups = 0

    async def of(self, domain: str) -> SpfResult:
        records = records_among((await self._ask(domain, "TXT")).texts)
        if not records:
            return SpfResult("none", f"{domain} has no SPF record")
        if len(records) > 1:
            raise _Stop("permerror", f"{domain} has {len(records)} SPF records; merge them")
        mechanisms, redirect = _parse(domain, records[0].lower())
        for mechanism in mechanisms:
            if await self._matches(mechanism, domain):
                return SpfResult(mechanism.result, f"it matches {mechanism.text} at {domain}")
        if redirect:
            self._count_lookup()
            return await self._follow(self._expanded(redirect, domain))
        return SpfResult("neutral", f"it matches nothing at {domain}")

    async def _matches(self, mechanism: _Mechanism, domain: str) -> bool:
        kind, target = mechanism.kind, mechanism.target or domain
        if kind == "all":
            return True
        if kind in ("ip4", "ip6"):
            return self._ip in ip_network(target)
        self._count_lookup()
        target = self._expanded(target, domain)
        if kind == "ptr":
            name = (
                await reverse_dns(self._resolver, SendingAddress(str(self._ip), target))
            ).confirmed
            return name is not None and is_within(name, target)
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

    def _count_lookup(self) -> None:
        self._lookups += 1
        if self._lookups > MAX_LOOKUPS:
            raise _Stop("permerror", f"it takes more than {MAX_LOOKUPS} look-ups")

    def _expanded(self, text: str, domain: str) -> str:
        """Expand the macros of §7. Each real envelope has a local part of its own."""
        ip, is_v4 = self._ip, self._ip.version == 4
        values = {
            "s": f"postmaster@{self._sender}",
            "l": "postmaster",
            "o": self._sender,
            "d": domain,
            "i": str(ip) if is_v4 else ".".join(ip.packed.hex()),
            "p": self._helo,
            "h": self._helo,
            "v": "in-addr" if is_v4 else "ip6",
        }

        def expand(macro: re.Match[str]) -> str:
            letter, count, reverse, delimiters = macro.groups()
            if not letter:
                return {"%%": "%", "%_": " ", "%-": "%20"}[macro[0]]
            parts = re.split(f"[{re.escape(delimiters or '.')}]", values[letter])
            return ".".join((parts[::-1] if reverse else parts)[-int(count or len(parts)) :])

        name = _MACRO.sub(expand, text[:1000]).removesuffix(".")
        return name if len(name) <= 253 else name[-254:].partition(".")[2]

    async def _ask(self, name: str, type: str) -> DnsAnswer:
        answer = await self._resolver.lookup(name, type)
        if answer.failure:
            raise _Stop("unknown", answer.failure)
        return answer


def _within(answer: DnsAnswer, network: IPv4Network | IPv6Network) -> bool:
    return any(ip_address(record.address) in network for record in answer.records)
