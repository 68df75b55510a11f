"""What a domain publishes for MTA-STS: a TXT record and a policy file (RFC 8461 §3)."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from waybill_engine.mail.addresses import normal_host

MAX_POLICY_SECONDS = 31_557_600

_VERSION = re.compile(r"v=STSv1[ \t]*;")
_ID = re.compile(r"id=([A-Za-z0-9]{1,32})")


class BadPolicy(Exception):
    """A policy cannot be fetched or parsed.

    The text goes into transcripts, so it never quotes the server.
    """


class Policy(NamedTuple):
    mode: str
    mx: list[str]
    max_age: int


def announced_id(texts: Iterable[str]) -> str | None:
    """Return the policy id in the TXT records, or None unless there is exactly one STS record."""
    records = [text for text in texts if _VERSION.match(text)]
    if len(records) != 1:
        return None
    matches = (_ID.fullmatch(field.strip()) for field in records[0].split(";"))
    return next((match[1] for match in matches if match), None)


def parse(body: bytes) -> Policy:
    fields: dict[str, str] = {}
    patterns = []
    for line in body.decode("utf-8-sig", errors="replace").split("\n"):
        name, _, value = (part.strip().lower() for part in line.partition(":"))
        if name == "mx":
            patterns.append(_pattern(value))
        else:
            fields.setdefault(name, value)  # the first counts, and unknown ones are ignored
    if fields.get("version") != "stsv1":
        raise BadPolicy("its version is not STSv1")
    if (mode := fields.get("mode")) not in ("enforce", "testing", "none"):
        raise BadPolicy("its mode is not enforce, testing or none")
    if not re.fullmatch(r"[0-9]{1,10}", max_age := fields.get("max_age", "")):
        raise BadPolicy("its max_age is not a number of seconds")
    if not patterns and mode != "none":
        raise BadPolicy("it lists no mx")
    return Policy(mode, patterns, min(int(max_age), MAX_POLICY_SECONDS))


def _pattern(text: str) -> str:
    wildcard = "*." if text.startswith("*.") else ""
    try:
        return wildcard + normal_host(text.removeprefix(wildcard))
    except ValueError:
        raise BadPolicy("an mx in it is not a host name") from None


def matches_mx(patterns: Collection[str], host: str) -> bool:
    """Return whether a host matches a pattern. A wildcard is one label (RFC 8461 §4.1)."""
    return host in patterns or f"*.{host.partition('.')[2]}" in patterns
