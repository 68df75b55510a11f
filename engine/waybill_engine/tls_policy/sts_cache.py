"""The MTA-STS policy in force for a domain: from memory, the database or its host (RFC 8461)."""

import time
from collections import OrderedDict
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NamedTuple

import structlog
import trio

from waybill_engine.concurrency.batcher import Batcher
from waybill_engine.config.settings import DeliverySettings
from waybill_engine.net.resolver import DnsAnswer, Resolver
from waybill_engine.tls_policy.sts_fetch import fetch
from waybill_engine.tls_policy.sts_parse import BadPolicy, announced_id
from waybill_storage.db.database import Database
from waybill_storage.db.errors import StorageError
from waybill_storage.queue import sts_policies
from waybill_storage.queue.sts_policies import CachedPolicy

log = structlog.get_logger()

MAX_CACHED_DOMAINS = 10_000
RECHECK_SECONDS = 60  # how long a missing policy or a failure is remembered
MIN_POLICY_SECONDS = 60  # or a max_age of 0 would cost a fetch for each message
REFRESH_AFTER = timedelta(days=1)


class PolicyCacheEntry(NamedTuple):
    policy: CachedPolicy | None
    problem: str | None  # why the domain's current policy could not be fetched
    until: float  # when it must be refreshed
    record: DnsAnswer | None = None  # if this is set, a new answer from DNS ends it sooner


class StsPolicies:
    """A cache of MTA-STS policies that all delivery sessions share.

    There is no background task: the first session that finds an entry stale refreshes it. Meanwhile
    other sessions use the old policy if it has not expired, and otherwise wait. If the refreshing
    session fails or is cancelled, the entry stays as it was and the next one tries.
    """

    def __init__(self, settings: DeliverySettings, resolver: Resolver, database: Database) -> None:
        self._settings = settings
        self._resolver = resolver
        self._database = database
        self._load = Batcher(partial(sts_policies.load, database))
        self._entries: OrderedDict[str, PolicyCacheEntry] = OrderedDict()
        self._refreshing: dict[str, trio.Event] = {}

    async def of(self, domain: str) -> PolicyCacheEntry:
        """Return the domain's entry.

        Raise `StorageError` if nothing is in memory and the database, which may hold a policy in
        force, cannot be read.
        """
        while True:
            known = self._entries.get(domain)
            if known and known.until > time.time():
                if known.record is None or known.record is await self._record(domain):
                    return known
                known = self._entries.get(domain)
            if domain not in self._refreshing:
                break
            if known and _unexpired(known.policy):
                return known  # a slow policy host holds up one message, not all
            await self._refreshing[domain].wait()
        self._refreshing[domain] = trio.Event()
        try:
            entry = await self._refresh(domain, known)
            self._entries.pop(domain, None)
            if len(self._entries) >= MAX_CACHED_DOMAINS:
                self._entries.popitem(last=False)
            self._entries[domain] = entry
            return entry
        finally:
            self._refreshing.pop(domain).set()

    async def _record(self, domain: str) -> DnsAnswer:
        return await self._resolver.lookup(f"_mta-sts.{domain}", "TXT")

    async def _refresh(self, domain: str, known: PolicyCacheEntry | None) -> PolicyCacheEntry:
        record = await self._record(domain)
        id = announced_id(record.texts)
        policy = known.policy if known else None
        if not (policy and _is_current(policy, id)):
            policy = await self._load_newest(domain, known)
        if id is None:  # a missing record withdraws nothing: anyone on the path can hide it
            return _fallback_entry(policy, record.failure)
        if not (policy and _is_current(policy, id)):
            try:
                policy = await self._fetch(domain, id)
            except BadPolicy as problem:
                return _fallback_entry(policy, str(problem))
        return PolicyCacheEntry(policy, None, _refresh_at(policy), record)

    async def _load_newest(
        self, domain: str, known: PolicyCacheEntry | None
    ) -> CachedPolicy | None:
        """Return the newer of the policy in memory and the one in the database."""
        try:
            stored = await self._load(domain)
        except StorageError:
            if known is None:
                raise
            return known.policy
        policies = filter(None, [stored, known and known.policy])
        return max(policies, key=lambda policy: policy.fetched_at, default=None)

    async def _fetch(self, domain: str, id: str) -> CachedPolicy:
        mode, mx, max_age = await fetch(domain, self._resolver, self._settings)
        now = datetime.now(UTC)
        life = timedelta(seconds=max(max_age, MIN_POLICY_SECONDS))
        policy = CachedPolicy(id, mode, mx, now, now + life)
        try:
            await sts_policies.save(self._database, domain, policy)
        except StorageError as error:
            log.warning("mta_sts.not_saved", domain=domain, error=str(error))
        return policy


def _unexpired(policy: CachedPolicy | None) -> CachedPolicy | None:
    return policy if policy and policy.expires_at.timestamp() > time.time() else None


def _refresh_at(policy: CachedPolicy) -> float:
    """Return when to fetch the policy again.

    That is well before it expires, so that one blocked fetch cannot end it (RFC 8461 §10.2).
    """
    half_life = (policy.expires_at - policy.fetched_at) / 2
    return (policy.fetched_at + min(half_life, REFRESH_AFTER)).timestamp()


def _is_current(policy: CachedPolicy, id: str | None) -> bool:
    return policy.id == id and _refresh_at(policy) > time.time()


def _fallback_entry(policy: CachedPolicy | None, problem: str | None) -> PolicyCacheEntry:
    until = time.time() + RECHECK_SECONDS
    if policy := _unexpired(policy):
        until = min(until, policy.expires_at.timestamp())
    return PolicyCacheEntry(policy, problem, until)
