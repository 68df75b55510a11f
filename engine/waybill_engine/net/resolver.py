"""DNS look-ups, cached for their TTL, with one query in flight for each question."""

from collections import OrderedDict
from collections.abc import Sequence
from copy import copy
from typing import Any, NamedTuple, Self

import dns.exception
import trio
from dns.rcode import Rcode

from waybill_engine import own_faults
from waybill_engine.config.settings import DnsSettings
from waybill_engine.net.dns_client import DnsClient
from waybill_engine.net.dns_wire import Query

CACHED_QUESTIONS = 20_000
MAX_TTL = 3600
MIN_TTL = 1  # failures are cached this long, so that waiting mail shares one timeout


class DnsAnswer(NamedTuple):
    records: Sequence[Any] = ()
    exists: bool = True  # false for NXDOMAIN
    failure: str | None = None  # if this is set, ignore the other fields
    secure: bool = False  # the resolver validated it with DNSSEC
    ours: bool = False  # it failed because this machine ran short of something
    expires: float = 0.0  # on Trio's clock

    @property
    def texts(self) -> list[str]:
        return [b"".join(record.strings).decode(errors="replace") for record in self.records]

    @property
    def targets(self) -> list[str]:
        """The names that CNAME, NS or PTR records point to."""
        return [record.target.to_text(omit_final_dot=True).lower() for record in self.records]


class Resolver:
    """A caching DNS client that any task may use. A DNS failure is returned, never raised."""

    def __init__(self, settings: DnsSettings) -> None:
        self.is_the_systems = not settings.nameservers
        self._client = DnsClient(settings)
        self._cache: OrderedDict[tuple[str, str], DnsAnswer] = OrderedDict()
        self._asking: dict[tuple[str, str], trio.Event] = {}

    def fresh(self) -> Self:
        """Return a resolver that asks the same servers, and has an empty cache of its own."""
        other = copy(self)
        other._cache, other._asking = OrderedDict(), {}
        return other

    def cached(self, name: str, type: str) -> DnsAnswer | None:
        answer = self._cache.get((name, type))
        return answer if answer and answer.expires > trio.current_time() else None

    async def lookup(self, name: str, type: str) -> DnsAnswer:
        """Return the cached answer, or query DNS.

        Tasks that ask the same question wait for the first one's query. If that task is cancelled,
        one of the others makes the query again.
        """
        question = name, type
        while True:
            if answer := self.cached(name, type):
                return answer
            if question not in self._asking:
                break
            await self._asking[question].wait()
        self._asking[question] = trio.Event()
        try:
            return await self.ask(name, type)
        finally:
            self._asking.pop(question).set()

    async def ask(self, name: str, type: str) -> DnsAnswer:
        """Query DNS even if the answer is cached, and cache the new answer."""
        answer, ttl = await self._query(name, type)
        self._cache.pop((name, type), None)
        if len(self._cache) >= CACHED_QUESTIONS:
            self._cache.popitem(last=False)
        expires = trio.current_time() + min(max(ttl, MIN_TTL), MAX_TTL)
        self._cache[name, type] = answer = answer._replace(expires=expires)
        return answer

    async def _query(self, name: str, type: str) -> tuple[DnsAnswer, float]:
        failed = f"the {type} query for {name} failed"
        try:
            response = await self._client.ask(Query.new(name, type))
        except trio.TooSlowError:
            return DnsAnswer(failure=f"the {type} query for {name} timed out"), 0
        except dns.exception.DNSException:
            return DnsAnswer(failure=failed), 0
        except OSError as error:
            own_faults.note("asking DNS", error)
            return DnsAnswer(failure=failed, ours=True), 0
        if response.rcode == Rcode.NXDOMAIN:
            return DnsAnswer(exists=False, secure=response.secure), response.ttl
        if response.rcode == Rcode.NOERROR:
            return DnsAnswer(response.records, secure=response.secure), response.ttl
        why = " with SERVFAIL" if response.rcode == Rcode.SERVFAIL else ""
        return DnsAnswer(failure=failed + why), 0
