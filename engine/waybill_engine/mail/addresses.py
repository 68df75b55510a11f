"""Addresses: reading them, and the one key by which they are compared."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

import idna

MAX_GIVEN_HOST_LENGTH = 1000

_ATEXT = r"A-Za-z0-9!#$%&'*+/=?^_`{|}~\-\u00a1-\U0010ffff"
_ATOMS_AND_DOTS = re.compile(rf"\.*[{_ATEXT}][.{_ATEXT}]*")
_QUOTED_STRING = re.compile(r'"((?:[^"\\]|\\[ -~])+)"')
_LABEL = re.compile(r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?")


class Address(NamedTuple):
    """The local part is as it was given, and the domain is in lower-case ASCII."""

    local: str
    domain: str

    def __str__(self) -> str:
        return f"{self.local}@{self.domain}"

    @property
    def key(self) -> str:
        local = self.local
        if local[0] == '"' and _ATOMS_AND_DOTS.fullmatch(bare := unquote(local)):
            local = bare
        return on_the_wire(f"{unicodedata.normalize('NFC', local.lower())}@{self.domain}")


@lru_cache(maxsize=4096)
def normal_host(text: str) -> str:
    """Return a host name in lower-case ASCII, without its final dot."""
    name = text.strip().lower()
    if len(text) > MAX_GIVEN_HOST_LENGTH:  # some checks of IDNA take quadratic time
        raise ValueError("the domain is not a valid host name")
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


def is_within(name: str, domain: str) -> bool:
    """Tell whether a name is the domain, or lies under it."""
    return f".{name}".endswith(f".{domain}")


def parse_address(text: str) -> Address:
    """Read a bare address (RFC 5321 §4.1.2, with the UTF-8 of RFC 6531)."""
    local, at, domain = text.strip().rpartition("@")
    if not at:
        raise ValueError("it has no @")
    if len(local) > 64 or len(local.encode(errors="replace")) > 64 or len(domain) > 255:
        raise ValueError("it is too long")
    well_formed = _ATOMS_AND_DOTS.fullmatch(local) or _QUOTED_STRING.fullmatch(local)
    if not well_formed or not local.isprintable() or domain != domain.lstrip():
        raise ValueError("the part before the @ is not valid")
    address = Address(local, normal_domain(domain))
    if len(str(address).encode()) > 254:
        raise ValueError("it is too long")
    return address


def on_the_wire(address: str) -> str:
    """Return an address as SMTP and header fields need it.

    Some carriers issue local parts with a stray dot, such as `ann..lee`, which must be quoted.
    """
    local, _, domain = address.rpartition("@")
    has_stray_dot = ".." in local or local.startswith(".") or local.endswith(".")
    return f'"{local}"@{domain}' if has_stray_dot and local[0] != '"' else address


def unquote(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text[1:-1])


def may_hold_an_address(text: str) -> bool:
    """Tell whether a tag should be kept from someone who may see no addresses."""
    return "@" in text or "%40" in text
