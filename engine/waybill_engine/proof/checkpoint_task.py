"""Signing the chains that have grown."""

import structlog

from waybill_engine import metrics, own_faults
from waybill_engine.proof.checkpointer import ChainBroken, Checkpointer
from waybill_storage.db.database import Database
from waybill_storage.db.notifications import Notifications
from waybill_storage.ledger import checkpoints
from waybill_storage.ledger.chain import AccountRef

log = structlog.get_logger()

INTERVAL_SECONDS = 10


class CheckpointTask:
    def __init__(
        self, database: Database, checkpointer: Checkpointer, notifications: Notifications
    ) -> None:
        self._database = database
        self._checkpointer = checkpointer
        self._grown: set[int] | None = None  # None means that any chain may have grown
        self._broken: set[int] = set()
        notifications.subscribe("events", self._on_notice)

    def _on_notice(self, account: str | None) -> None:
        if account is None:
            self._grown = None
        elif self._grown is not None:
            self._grown.add(int(account))

    async def sign_grown(self) -> None:
        grown, self._grown = self._grown, set()
        if grown == set():
            return
        try:
            account_refs = await checkpoints.account_refs(
                self._database, list(grown) if grown else None
            )
            deleted = (grown or self._broken) - {account_ref.number for account_ref in account_refs}
            self._broken -= deleted
            for account_ref in account_refs:
                await self._sign(account_ref)
        except BaseException:
            self._grown = None
            raise
        finally:
            metrics.BROKEN_CHAINS.set(len(self._broken))

    async def _sign(self, account_ref: AccountRef) -> None:
        try:
            await self._checkpointer.sign(account_ref)
            self._broken.discard(account_ref.number)
        except ChainBroken as broken:
            if account_ref.number not in self._broken:
                log.error("chain.broken", account=account_ref.id, problem=broken.fault.problem)
            self._broken.add(account_ref.number)
        except OSError as error:
            log.exception("checkpoint.not_written", error=error.strerror)
            own_faults.note("writing checkpoints", error)
            self._on_notice(str(account_ref.number))
