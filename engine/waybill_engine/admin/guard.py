"""The guard, which holds an account's mail before it harms the shared addresses' reputation."""

from datetime import timedelta

import structlog
import trio

from waybill_engine.config.settings import GuardSettings
from waybill_engine.record.statistics import BOUNCE_THRESHOLD, COMPLAINT_THRESHOLD, summed
from waybill_storage.accounts import accounts, status
from waybill_storage.accounts.accounts import Account
from waybill_storage.db.database import Database
from waybill_storage.db.errors import StorageError
from waybill_storage.db.notifications import Notifications
from waybill_storage.ids import now, show_time
from waybill_storage.messages.rollups import Tally

log = structlog.get_logger()

ROUND_SECONDS = 1
# Pause this many times as long as a check took, so that checks cannot overload the database.
PAUSE_FACTOR = 10


def thresholds_passed(tally: Tally, min_messages: int) -> list[str]:
    settled = sum(tally) - tally.pending
    if settled < min_messages:
        return []
    thresholds = (
        ("bounce", tally.bounced, BOUNCE_THRESHOLD),
        ("complaint", tally.complained, COMPLAINT_THRESHOLD),
    )
    return [name for name, count, threshold in thresholds if 100 * count / settled > threshold]


class GuardTask:
    """Checks only the accounts whose chains have grown, so an idle node makes no queries."""

    def __init__(
        self, database: Database, notifications: Notifications, settings: GuardSettings
    ) -> None:
        self._database = database
        self._settings = settings
        self._active: set[int | None] = {None}  # None stands for every account
        notifications.subscribe(
            "events", lambda text: self._active.add(int(text) if text else None)
        )

    async def check_accounts(self) -> None:
        if not self._active:
            return
        began = trio.current_time()
        active, self._active = self._active, set()
        try:
            for account in await accounts.every(self._database):
                if account.environment == "live" and active & {account.number, None}:
                    await self._check_account(account)
        except StorageError:
            self._active |= active
            raise
        await trio.sleep(PAUSE_FACTOR * min(trio.current_time() - began, 6))

    async def _check_account(self, account: Account) -> None:
        database, moment = self._database, now()
        current = await status.of(database, account.number)
        if current.status != "active":
            return
        start = status.quarter_of(moment - timedelta(seconds=self._settings.window))
        start = max(start, current.resumed_at or start)
        tally = summed(await status.tallies_since(database, account.number, start, moment))
        if passed := thresholds_passed(tally, self._settings.min_messages):
            figures = {
                "passed": passed,
                "since": show_time(start),
                "settled": sum(tally) - tally.pending,
                "bounced": tally.bounced,
                "complained": tally.complained,
            }
            if await status.hold(database, account.ref, current, figures):
                log.warning("account.held", account=account.ref.id, **figures)
