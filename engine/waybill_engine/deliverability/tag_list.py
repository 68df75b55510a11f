"""The `tag=value;` lists that DKIM and DMARC records are written in (RFC 6376 §3.2)."""

import re

from waybill_engine.errors import quoted

_TAG = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_VALUE = re.compile(r"[ -~\t\r\n]*")
_SPACE = " \t\r\n"


def parse_tags(text: str) -> dict[str, str]:
    """Return the tags in their order. `ValueError` says what is wrong with the list."""
    tags: dict[str, str] = {}
    for term in text.rstrip(_SPACE).removesuffix(";").split(";"):
        name, equals, value = (part.strip(_SPACE) for part in term.partition("="))
        if not (equals and _TAG.fullmatch(name) and _VALUE.fullmatch(value)):
            raise ValueError(f"{quoted(term.strip())} is not of the form tag=value")
        if name in tags:
            raise ValueError(f"it has {name}= twice")
        tags[name] = value
    return tags


def write_tags(tags: dict[str, str]) -> str:
    return "; ".join(f"{name}={value}" for name, value in tags.items())
