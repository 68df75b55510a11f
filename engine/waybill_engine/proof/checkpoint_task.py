"""Signing the chains that have grown."""

import structlog

from waybill_engine import metrics
from waybill_engine.proof.checkpointer import Broken, Notary
from waybill_storage.db.database import Database
from waybill_storage.db.notifications import Changes
from waybill_storage.ledger import checkpoints
from waybill_storage.ledger.chain import Tenant

log = structlog.get_logger()

SECONDS = 10


class Rounds:
    def __init__(self, database: Database, notary: Notary, changes: Changes) -> None:
        self._database = database
        self._notary = notary
        self._grown: set[int] | None = None  # None when any may have
        self._broken: set[int] = set()
        changes.subscribe("events", self._heard)

    def _heard(self, account: str | None) -> None:
        if account is None:
            self._grown = None
        elif self._grown is not None:
            self._grown.add(int(account))

    async def sign_grown(self) -> None:
        grown, self._grown = self._grown, set()
        if grown == set():
            return
        try:
            tenants = await checkpoints.tenants(self._database, list(grown) if grown else None)
            deleted = (grown or self._broken) - {tenant.number for tenant in tenants}
            self._broken -= deleted
            for tenant in tenants:
                await self._sign(tenant)
        except BaseException:
            self._grown = None
            raise
        finally:
            metrics.BROKEN_CHAINS.set(len(self._broken))

    async def _sign(self, tenant: Tenant) -> None:
        try:
            await self._notary.sign(tenant)
            self._broken.discard(tenant.number)
        except Broken as broken:
            if tenant.number not in self._broken:
                log.error("chain.broken", account=tenant.id, problem=broken.fault.problem)
            self._broken.add(tenant.number)
        except OSError as error:
            log.error("checkpoint.not_written", error=error.strerror)
            self._heard(str(tenant.number))
