"""DNS look-ups, cached for their TTL, with one query in flight for each question."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple

import dns.asyncbackend
import dns.asyncresolver
import dns.exception
import dns.flags
import dns.message
import dns.name
import dns.nameserver
import dns.rdatatype
import dns.resolver
import trio

from waybill_engine import own_faults
from waybill_engine.config.load import BadSetting
from waybill_engine.config.settings import DnsSettings
from waybill_engine.net.stream import is_local_shortage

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


class Resolver:
    """A caching DNS client that any task may use. A DNS failure is returned, never raised."""

    def __init__(self, settings: DnsSettings) -> None:
        self.is_the_systems = not settings.nameservers
        self._resolver = dns.asyncresolver.Resolver(configure=False)
        if settings.nameservers:
            self._resolver.nameservers = [
                dns.nameserver.Do53Nameserver(server.host, server.port)
                for server in settings.nameservers
            ]
        else:
            _read_system_settings(self._resolver)
        self._resolver.lifetime = settings.timeout
        self._resolver.use_edns(0, payload=1232)
        self._resolver.set_flags(dns.flags.RD | dns.flags.AD)  # RFC 6840 §5.7
        self._cache: OrderedDict[tuple[str, str], DnsAnswer] = OrderedDict()
        self._asking: dict[tuple[str, str], trio.Event] = {}

    async def lookup(self, name: str, type: str) -> DnsAnswer:
        """Return the cached answer, or query DNS.

        Tasks that ask the same question wait for the first one's query. If that task is cancelled,
        one of the others makes the query again.
        """
        question = name, type
        while True:
            answer = self._cache.get(question)
            if answer is not None and answer.expires > trio.current_time():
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
        try:
            found = await self._resolver.resolve(
                dns.name.from_text(name),  # absolute, so that no search domain is tried
                type,
                raise_on_no_answer=False,
                backend=dns.asyncbackend.get_backend("trio"),
            )
        except dns.resolver.NXDOMAIN as error:
            response = error.response(error.qnames()[0])  # type: ignore[no-untyped-call]
            return DnsAnswer(exists=False, secure=_is_secure(response)), _negative_ttl(response)
        except dns.exception.Timeout:
            return DnsAnswer(failure=f"the {type} query for {name} timed out"), 0
        except (dns.exception.DNSException, OSError) as error:
            _note_shortage(error)
            why = " with SERVFAIL" if "SERVFAIL" in str(error) else ""
            causes = [error, *(each[3] for each in getattr(error, "kwargs", {}).get("errors", ()))]
            ours = any(isinstance(cause, OSError) and is_local_shortage(cause) for cause in causes)
            return DnsAnswer(failure=f"the {type} query for {name} failed{why}", ours=ours), 0
        answer = DnsAnswer(tuple(found.rrset or ()), secure=_is_secure(found.response))
        ttl = found.chaining_result.minimum_ttl if found.rrset else _negative_ttl(found.response)
        return answer, ttl


def _read_system_settings(resolver: dns.asyncresolver.Resolver) -> None:
    try:
        resolver.read_resolv_conf("/etc/resolv.conf")
    except (dns.resolver.NoResolverConfiguration, ValueError):
        raise BadSetting(
            "dns.nameservers: it is not set, and /etc/resolv.conf is missing or names no usable "
            "name server"
        ) from None


def _note_shortage(error: Exception) -> None:
    # dnspython wraps what went wrong with each name server.
    tries = getattr(error, "kwargs", {}).get("errors", ())
    for cause in (error, *(each[3] for each in tries)):
        if isinstance(cause, OSError) and is_local_shortage(cause):
            own_faults.note("asking DNS", cause)


def _is_secure(response: dns.message.Message) -> bool:
    return bool(response.flags & dns.flags.AD)


def _negative_ttl(response: dns.message.Message) -> float:
    """Return how long an empty answer may be cached (RFC 2308 §5)."""
    zones = [rrset for rrset in response.authority if rrset.rdtype == dns.rdatatype.SOA]
    return min((min(rrset.ttl, rrset[0].minimum) for rrset in zones), default=0)
