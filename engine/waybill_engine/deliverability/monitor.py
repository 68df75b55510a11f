"""Checking every verified domain by itself: once for the cluster, and spread over time."""

import math
from collections.abc import Awaitable, Callable
from datetime import timedelta

import trio

from waybill_engine.accounts import domains as sending
from waybill_engine.deliverability.checker import DomainChecker
from waybill_storage.accounts import accounts, domain_health
from waybill_storage.accounts.domains import Domain
from waybill_storage.db.database import Database
from waybill_storage.db.keyring import Keyring
from waybill_storage.ids import now

CHECKS_AT_ONCE = 16
MIN_PAUSE = 0.05
MAX_PAUSE = 60.0
COUNT_SECONDS = 60


def pause_between(domains: int, check_every: float) -> float:
    """Go twice as fast as is needed, so that one node can catch up after an outage."""
    return min(max(check_every / (2 * max(domains, 6)), MIN_PAUSE), MAX_PAUSE)


class DomainMonitor:
    """Starts one check at a time. Claiming a domain in the database keeps other nodes from it.

    A check that is cancelled is not repeated before the domain's next turn.
    """

    def __init__(self, database: Database, keyring: Keyring, checker: DomainChecker) -> None:
        self._database = database
        self._keyring = keyring
        self._checker = checker
        self._places = trio.Semaphore(CHECKS_AT_ONCE)
        self._pause, self._counted_at = 1.0, -math.inf

    async def start_next(self, spawn: Callable[[Callable[[], Awaitable[None]]], None]) -> None:
        """Wait for the next turn, and hand the check of a due domain to `spawn`."""
        check_every = self._checker.settings.domains.check_every
        await trio.sleep(self._pause)
        if trio.current_time() >= self._counted_at + min(COUNT_SECONDS, check_every):
            count = await domain_health.count_monitored(self._database)
            self._pause, self._counted_at = pause_between(count, check_every), trio.current_time()
        async with self._places:  # only this task takes places, so one is then free
            domain = await domain_health.claim_due(self._database, check_every)
        if domain:
            self._places.acquire_nowait()
            spawn(lambda: self._check(domain))

    async def _check(self, domain: Domain) -> None:
        try:
            if not (account := await accounts.by_number(self._database, domain.account)):
                return
            await self._checker.check(account, domain, asked=False)
            age = self._checker.settings.domains.rotate_every
            is_due = age and now() >= domain.key_since + timedelta(seconds=age)
            if is_due and domain.key.selector in domain.delegated_names:
                await sending.rotate(self._database, self._keyring, account.ref, domain)
        finally:
            self._places.release()
