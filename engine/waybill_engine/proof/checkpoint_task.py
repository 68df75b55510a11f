"""Signing the chains that have grown."""

import structlog
import trio

from waybill_engine import metrics, own_faults
from waybill_engine.proof.checkpointer import ChainBroken, Checkpointer
from waybill_storage.db.database import Database
from waybill_storage.db.notifications import Notifications
from waybill_storage.ledger import breaks, checkpoints
from waybill_storage.ledger.chain import AccountRef

log = structlog.get_logger()

INTERVAL_SECONDS = 10
REPLAY_REST = 19  # a replay works for a twentieth of the time


class CheckpointTask:
    def __init__(
        self, database: Database, checkpointer: Checkpointer, notifications: Notifications
    ) -> None:
        self._database = database
        self._checkpointer = checkpointer
        self._grown: set[int] | None = None  # None means that any chain may have grown
        notifications.subscribe("events", self._on_notice)

    def _on_notice(self, account: str | None) -> None:
        if account is None:
            self._grown = None
        elif self._grown is not None:
            self._grown.add(int(account))

    async def sign_grown(self) -> None:
        grown, self._grown = self._grown, set()
        broken = self._checkpointer.broken
        try:
            if grown is not None:  # a broken chain's account may have been deleted
                grown |= broken.keys()
            if grown == set():
                return
            account_refs = await checkpoints.account_refs(
                self._database, list(grown) if grown else None
            )
            for deleted in (grown or {*broken}) - {each.number for each in account_refs}:
                broken.pop(deleted, None)
            for account_ref in account_refs:
                await self._sign(account_ref)
        except BaseException:
            self._grown = None
            raise
        finally:
            metrics.BROKEN_CHAINS.set(len(broken))

    async def recheck_broken(self) -> None:
        if numbers := [*self._checkpointer.broken, *await breaks.every(self._database)]:
            for account_ref in await checkpoints.account_refs(self._database, numbers):
                await self._checkpointer.recheck(account_ref)
                self._on_notice(str(account_ref.number))

    async def replay_all(self) -> None:
        """Replay every chain, slowly enough that mail does not notice."""
        for account_ref in await checkpoints.account_refs(self._database):
            await self._checkpointer.verify(account_ref, REPLAY_REST)

    async def _sign(self, account_ref: AccountRef) -> None:
        try:
            # A long chain's first indexing goes on in the next round, after the other accounts.
            with trio.move_on_after(INTERVAL_SECONDS / 2):
                await self._checkpointer.sign(account_ref)
                return
            self._on_notice(str(account_ref.number))
        except ChainBroken:
            pass  # the checkpointer has reported it
        except OSError as error:
            log.exception("checkpoint.not_written", error=error.strerror)
            own_faults.note("writing checkpoints", error)
            self._on_notice(str(account_ref.number))
