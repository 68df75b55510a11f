"""An endpoint's URL, and the addresses at which it may be called."""

import string
from collections.abc import Sequence
from ipaddress import ip_address
from typing import NamedTuple, Self
from urllib.parse import quote, urlsplit

from waybill_engine.config.settings import Network
from waybill_engine.config.units import HostPort
from waybill_engine.mail.addresses import normal_host
from waybill_engine.net.address_filter import may_dial
from waybill_engine.net.resolver import Resolver
from waybill_engine.routing import mx


class Forbidden(Exception):
    pass


class Target(NamedTuple):
    secure: bool
    host: str
    port: int
    path: str

    @classmethod
    def parse(cls, url: str) -> Self:
        if not url.isprintable() or " " in url:
            raise ValueError("it holds a space or a control character")
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("it must start with https:// or http:// and a host")
        if parts.username is not None or parts.port == 0 or "%" in parts.hostname:
            raise ValueError("it must not hold a user name, a zone or port 0")
        host = (
            str(ip_address(parts.hostname))
            if ":" in parts.hostname
            else normal_host(parts.hostname)
        )
        path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        secure = parts.scheme == "https"
        return cls(
            secure, host, parts.port or (443 if secure else 80), quote(path, string.punctuation)
        )

    @property
    def authority(self) -> str:
        return str(HostPort(self.host, self.port)).removesuffix(":443" if self.secure else ":80")

    async def addresses(self, resolver: Resolver, allowed: Sequence[Network]) -> mx.Addresses:
        """Resolve the host, and return the addresses that may be called.

        The caller must dial exactly these, because a second look-up could return a forbidden
        address.
        """
        ips, failure, _ = await mx.locate(resolver, self.host)
        permitted = [ip for ip in ips if may_dial(ip, allowed)]
        if ips and not permitted:
            raise Forbidden(
                f"{self.host} is not at a public address, nor in webhooks.allow_networks"
            )
        return mx.Addresses(permitted, failure)
