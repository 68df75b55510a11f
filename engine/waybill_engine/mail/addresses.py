"""Addresses: reading them, and the one key by which they are compared."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

import idna

_ATOM = r"[A-Za-z0-9!#$%&'*+/=?^_`{|}~\-\u00a1-\U0010ffff]+"
_DOT_STRING = re.compile(rf"{_ATOM}(?:\.{_ATOM})*")
_QUOTED_STRING = re.compile(r'"((?:[^"\\]|\\[ -~])+)"')
_LABEL = re.compile(r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?")
_NAME_AND_ADDRESS = re.compile(r'(.*?)<((?:"(?:[^"\\]|\\.)*")?[^<>"]*)>')
_LIST_ITEM = re.compile(r'(?:"(?:[^"\\]|\\.)*"?|[^,;"]++)+')

MAX_MAILBOX_LENGTH = 600


class Address(NamedTuple):
    """The local part is as it was given, and the domain is in lower-case ASCII."""

    local: str
    domain: str

    def __str__(self) -> str:
        return f"{self.local}@{self.domain}"

    @property
    def key(self) -> str:
        local = self.local
        if local[0] == '"' and _DOT_STRING.fullmatch(bare := _unquote(local)):
            local = bare
        return f"{unicodedata.normalize('NFC', local.lower())}@{self.domain}"


class Mailbox(NamedTuple):
    name: str
    address: Address


@lru_cache(maxsize=4096)
def normal_host(text: str) -> str:
    """Return a host name in lower-case ASCII, without its final dot."""
    name = text.strip().lower()
    if not name.isascii():
        try:
            name = idna.encode(name, uts46=True).decode()
        except idna.IDNAError:
            raise ValueError("the domain is not a valid international name") from None
    name = name.removesuffix(".")
    if len(name) > 253 or not all(map(_LABEL.fullmatch, name.split("."))):
        raise ValueError("the domain is not a valid host name")
    return name


def normal_domain(text: str) -> str:
    """Normalise a domain, and check that it could receive mail on the Internet."""
    name = normal_host(text)
    if "." not in name or name.rpartition(".")[2].isdigit():
        raise ValueError("the domain must be a full name, like example.com")
    return name


def parse_address(text: str) -> Address:
    """Read a bare address (RFC 5321 §4.1.2, with the UTF-8 of RFC 6531)."""
    local, at, domain = text.strip().rpartition("@")
    if not at:
        raise ValueError("it has no @")
    if len(local) > 64 or len(local.encode(errors="replace")) > 64 or len(domain) > 255:
        raise ValueError("it is too long")
    well_formed = _DOT_STRING.fullmatch(local) or _QUOTED_STRING.fullmatch(local)
    if not well_formed or not local.isprintable() or domain != domain.lstrip():
        raise ValueError("the part before the @ is not valid")
    address = Address(local, normal_domain(domain))
    if len(str(address).encode()) > 254:
        raise ValueError("it is too long")
    return address


def parse_mailbox(text: str) -> Mailbox:
    """Read `address`, `<address>` or `Name <address>`, whether or not the name is quoted."""
    text = text.strip()
    if len(text) > MAX_MAILBOX_LENGTH:
        raise ValueError("it is too long")
    if not text.endswith(">") or not (match := _NAME_AND_ADDRESS.fullmatch(text)):
        return Mailbox("", parse_address(text))
    name = match[1].strip()
    if _QUOTED_STRING.fullmatch(name) or name == '""':
        name = _unquote(name)
    elif "<" in name or ("@" in name and ("," in name or ";" in name)):
        raise ValueError("it holds more than one address")
    if any(unicodedata.category(character) == "Cc" for character in name):
        raise ValueError("the name holds a control character")
    return Mailbox(name, parse_address(match[2]))


def split_mailboxes(text: str) -> list[str]:
    """Split at commas and semicolons, except those in a name, as in `Acme, Inc. <a@b.example>`."""
    if "," not in text and ";" not in text:
        return [text]
    mailboxes, start = [], None
    for item in _LIST_ITEM.finditer(text):
        if start is None and item[0].strip():
            start = item.start()
        if "@" in item[0]:
            mailboxes.append(text[start : item.end()])
            start = None
    return mailboxes if start is None else [*mailboxes, text[start:]]


def _unquote(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text[1:-1])
