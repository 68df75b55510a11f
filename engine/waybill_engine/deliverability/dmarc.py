"""Reading DMARC records, and finding the one that applies to a domain.

Parents are found by walking up the DNS tree as far as the organizational domain (RFC 7489 §3.2).
"""

import re
from functools import cache
from typing import NamedTuple

from publicsuffixlist import PublicSuffixList

from waybill_engine.deliverability.tag_list import parse_tags, write_tags
from waybill_engine.errors import quoted
from waybill_engine.net.resolver import Resolver

MAX_PARENTS = 7

_VERSION = re.compile(r"[vV][ \t]*=[ \t]*DMARC1[ \t]*(;|$)")
_POLICY = "none|quarantine|reject"
_URI = r"[a-z][a-z0-9+.-]*:[^\s,]+"
_VALUES = {
    **dict.fromkeys(("p", "sp", "np"), (_POLICY, "none, quarantine or reject")),
    **dict.fromkeys(("adkim", "aspf"), ("r|s", "r or s")),
    **dict.fromkeys(("rua", "ruf"), (rf"{_URI}(\s*,\s*{_URI})*", "URIs like mailto:a@example.com")),
    "pct": ("100|[0-9]{1,2}", "a number from 0 to 100"),
    "ri": ("[0-9]{1,10}", "a number of seconds"),
    "fo": (r"[01ds](\s*:\s*[01ds])*", "0, 1, d or s, with colons between them"),
}


class LookupFailed(Exception):
    """DNS gave no answer, so nothing is known."""


class DmarcRecord(NamedTuple):
    """What stands at `_dmarc` of one domain."""

    domain: str
    texts: list[str]
    tags: dict[str, str]  # those that are valid
    problem: str | None

    @property
    def name(self) -> str:
        return f"_dmarc.{self.domain}"

    def policy_for(self, domain: str) -> str:
        own = self.tags.get("p", "none")
        return (own if domain == self.domain else self.tags.get("sp", own)).lower()

    def mended(self, report_to: str | None) -> str:
        """Return the record with its valid tags as they are, and with our address for reports."""
        tags = {"v": "DMARC1", "p": "none", **self.tags}
        uris = [uri.strip() for uri in tags.get("rua", "").split(",") if uri.strip()]
        if report_to and not self.reports_to(report_to):
            tags["rua"] = ",".join([*uris, f"mailto:{report_to}"])
        return write_tags(tags)

    def reports_to(self, address: str) -> bool:
        return f"mailto:{address}" in self.tags.get("rua", "").lower()


def read(domain: str, texts: list[str]) -> DmarcRecord | None:
    """Return None unless some text is meant as a DMARC record."""
    valid = [text for text in texts if _VERSION.match(text)]
    meant = valid or [text for text in texts if re.search(r"(?i)v\s*[=:]\s*dmarc", text)]
    if not meant:
        return None
    tags, problems = dict[str, str](), []
    if not valid:
        problems.append("it must start with exactly v=DMARC1;")
    if len(valid) > 1:
        problems.append(f"there are {len(valid)} records, and receivers then use none")
    try:
        parse_tags(meant[0])
    except ValueError as error:
        problems.append(str(error))
    # Tag by tag, so that a mended record keeps what was meant.
    for text in meant:
        for term in re.split(r";|[\s,](?=(?:s?p|rua|ruf|pct|fo|adkim|aspf)\s*=)", text.strip('"')):
            name, _, value = (part.strip() for part in term.partition("="))
            if (name := name.lower()) == "v" or not re.fullmatch("[a-z][a-z0-9]*", name):
                continue
            if not _is_valid(name, value):
                problems.append(f"{name} must be {_rule(name)[1]}, and is {quoted(value)}")
                value = _as_meant(name, value)
            # Receivers have been ignoring both of two records, so the stricter one is untried.
            if value and (name not in tags or (name == "p" and _is_stricter(tags["p"], value))):
                tags[name] = value
    if "p" not in tags:
        problems.append("it has no p= tag")
    elif not problems and {name.lower() for name in parse_tags(meant[0])} != {"v", *tags}:
        problems.append("a semicolon is missing between two tags")
    return DmarcRecord(domain, meant, tags, next(iter(problems), None))


def _rule(name: str) -> tuple[str, str]:
    return _VALUES.get(name, ("[!-~]+", "one word"))


def _is_valid(name: str, value: str) -> bool:
    return (
        value.isascii() and value.isprintable() and bool(re.fullmatch(_rule(name)[0], value, re.I))
    )


def _as_meant(name: str, value: str) -> str:
    """Return a valid value in place of a mistyped one, or an empty string."""
    if name in ("rua", "ruf"):
        given = re.findall(r"[^\s,]+@[^\s,]+", value)
        uris = (uri if ":" in uri else f"mailto:{uri}" for uri in given)
        return ",".join(uri for uri in uris if _is_valid(name, uri))
    if _is_valid(name, value := value.strip(".,% ")):
        return value
    return "none" if name in ("sp", "np") else ""  # without them, the stricter `p` would apply


def _is_stricter(policy: str, other: str) -> bool:
    return _POLICY.index(policy.lower()) > _POLICY.index(other.lower())


async def at(resolver: Resolver, domain: str) -> DmarcRecord | None:
    answer = await resolver.lookup(f"_dmarc.{domain}", "TXT")
    if answer.failure:
        raise LookupFailed(answer.failure)
    return read(domain, answer.texts)


async def inherited(resolver: Resolver, domain: str) -> DmarcRecord | None:
    """Return the record of the highest parent that has one, below any public suffix."""
    labels = domain.split(".")
    top = len(labels) - len((_public_suffixes().privatesuffix(domain) or domain).split("."))
    for start in range(top, max(top - MAX_PARENTS, 0), -1):
        if record := await at(resolver, ".".join(labels[start:])):
            return record
    return None


@cache
def _public_suffixes() -> PublicSuffixList:
    return PublicSuffixList()
