"""Checking a domain and acting on the result, for its owner and for the monitor alike."""

import msgspec
import trio

from waybill_engine.concurrency.shared_budget import SharedBudget
from waybill_engine.concurrency.workers import share_of
from waybill_engine.config.settings import Settings
from waybill_engine.deliverability import requirements, verdict
from waybill_engine.deliverability.checks import CHECK_SECONDS, DomainChecks
from waybill_engine.deliverability.records import report_address
from waybill_engine.deliverability.requirements import Requirement
from waybill_engine.deliverability.sending_addresses import SendingAddress, addresses_of
from waybill_engine.net.resolver import Resolver
from waybill_engine.routing.sources import Sources
from waybill_storage.accounts import domain_health, domains, streams
from waybill_storage.accounts.accounts import Account
from waybill_storage.accounts.domains import Domain
from waybill_storage.accounts.health_document import DomainHealth, RecordCheck
from waybill_storage.db.database import Database
from waybill_storage.db.keyring import Keyring
from waybill_storage.ids import now
from waybill_storage.messages import rollups

FIRST_LOOK_SECONDS = 2  # somebody is waiting for a new domain's records


class DomainChecker:
    """Any task may call it. Each check has a cache of its own, so it sees DNS as it is now, and
    takes no room in the cache that delivery uses.
    """

    def __init__(
        self, database: Database, keyring: Keyring, resolver: Resolver, settings: Settings
    ) -> None:
        self.settings = settings
        self._database = database
        self._keyring = keyring
        self._resolver = resolver
        self._places = SharedBudget(48, reserve=16)

    def reconfigure(self, settings: Settings) -> None:
        self.settings = settings

    async def first_look(self, account: Account, domain: Domain) -> Domain:
        """Find a new domain's DMARC policy, so that the advised record does not weaken it."""
        checks = self._checks(self._resolver.fresh(), domain, [])
        async with self._places.holding(share_of(account.number, bulk=True)):
            health = DomainHealth(await checks.only_dmarc(FIRST_LOOK_SECONDS))
        await domain_health.store_first(self._database, domain, health)
        return domain._replace(health=health)

    async def check(
        self, account: Account, domain: Domain, *, asked: bool = True
    ) -> list[RecordCheck]:
        """Check the domain, complete a rotation if the next key is published, and store the result.

        The monitor must see the next key twice, so that it has reached every name server.
        """
        resolver = self._resolver.fresh()
        async with self._places.holding(share_of(account.number, bulk=True)):
            addresses = await self.addresses(account, resolver)
            checks = await self._checks(resolver, domain, addresses).run()
        seen = {check.name for check in domain.health.checks if check.works}
        if domain.next_key and checks[1].works and (asked or checks[1].name in seen):
            await domains.finish_rotation(self._database, account.ref, domain, domain.next_key)
            domain = domain._replace(key=domain.next_key, next_key=None)
            checks[:2] = [msgspec.structs.replace(checks[1], required=True, importance="required")]
        decided = verdict.decide(domain, checks, now(), self.settings.domains.grace)
        await domain_health.store(self._database, account.ref, domain, decided)
        return checks

    async def requirements(self, account: Account, domain: Domain) -> list[Requirement]:
        """Judge by the last check of the domain's own records, and by ours as they are now."""
        outcomes = await rollups.recent_outcomes(self._database, account.number, domain.id)
        async with self._places.holding(share_of(account.number, bulk=True)):
            resolver = self._resolver.fresh()
            addresses = await self.addresses(account, resolver)
            return await requirements.judge(resolver, self.settings, domain, addresses, *outcomes)

    async def addresses(
        self, account: Account, resolver: Resolver | None = None
    ) -> list[SendingAddress]:
        """Return the addresses that the account's mail can leave from."""
        sources = Sources(self.settings)
        own = await streams.every(self._database, account.number)
        names = {
            name
            for pool in {sources.pool_for(account, stream.slug) for stream in own}
            for name in sources.with_overflow(pool)
        }
        with trio.move_on_after(CHECK_SECONDS / 2):
            used = [source for name, source in sources.by_name.items() if name in names]
            return await addresses_of(resolver or self._resolver, used)
        return []

    def _checks(
        self, resolver: Resolver, domain: Domain, addresses: list[SendingAddress]
    ) -> DomainChecks:
        report_to = report_address(self.settings, self._keyring, domain)
        return DomainChecks(resolver, self.settings, domain, addresses, report_to)
