"""Finding the TLSA records of an MX host (RFC 7672 §2.2)."""

import time
from typing import NamedTuple

from waybill_engine.net.resolver import Resolver
from waybill_engine.tls_policy.tlsa import Tlsa

MAX_CACHED_HOSTS = 10_000
ABSENCE_SECONDS = 60
FAILURE_SECONDS = 30  # less than the first retry's delay, so that the retry asks again
MAX_ALIASES = 8


class TlsaLookup(NamedTuple):
    records: frozenset[Tlsa] = frozenset()
    base: str = ""  # the name under which they were found
    absence: str = ""  # why there are none
    failure: str | None = None  # there may be some, so the host must not be used


class Dane:
    def __init__(self, resolver: Resolver, port: int) -> None:
        self._resolver = resolver
        self._port = port
        self._misses: dict[str, tuple[float, TlsaLookup]] = {}

    async def find(self, host: str) -> TlsaLookup:
        """Look up a host's TLSA records.

        Only absences and failures are cached here; the resolver caches records for their TTL.
        """
        until, lookup = self._misses.get(host, (0, None))
        if lookup is not None and until > time.monotonic():
            return lookup
        lookup = await self._search(host)
        if not lookup.records:
            if len(self._misses) >= MAX_CACHED_HOSTS:
                self._misses.clear()
            seconds = FAILURE_SECONDS if lookup.failure else ABSENCE_SECONDS
            self._misses[host] = time.monotonic() + seconds, lookup
        return lookup

    async def _search(self, host: str) -> TlsaLookup:
        addresses = await self._resolver.lookup(host, "A")
        if addresses.failure:
            addresses = await self._resolver.lookup(host, "AAAA")
        if addresses.failure:
            return TlsaLookup(failure=addresses.failure)
        if not addresses.secure:  # some servers of unsigned zones fail every TLSA query
            return TlsaLookup(absence=f"the addresses of {host} are not signed")
        target = host
        for _ in range(MAX_ALIASES + 1):
            alias = await self._resolver.lookup(target, "CNAME")
            if alias.failure:
                return TlsaLookup(failure=alias.failure)
            if not (alias.records and alias.secure):
                break
            target = alias.targets[0]
        else:
            return TlsaLookup(failure=f"{host} leads through more than {MAX_ALIASES} aliases")
        for base in dict.fromkeys([target, host]):
            answer = await self._resolver.lookup(f"_{self._port}._tcp.{base}", "TLSA")
            if answer.failure:
                return TlsaLookup(failure=answer.failure)
            if answer.records and answer.secure:
                records = (Tlsa(r.usage, r.selector, r.mtype, r.cert) for r in answer.records)
                return TlsaLookup(frozenset(records), base)
        return TlsaLookup(absence=f"{host} has no signed TLSA record")
