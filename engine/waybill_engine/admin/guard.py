"""The guard, which holds an account's mail before it spoils the addresses that all share."""

from datetime import timedelta

import structlog
import trio

from waybill_engine.config.settings import GuardSettings
from waybill_engine.record.statistics import BOUNCE_THRESHOLD, COMPLAINT_THRESHOLD, summed
from waybill_storage.accounts import accounts, status
from waybill_storage.accounts.accounts import Account
from waybill_storage.db.database import Database, StorageError
from waybill_storage.db.notifications import Notifications
from waybill_storage.ids import now, show_time
from waybill_storage.messages.rollups import Tally

log = structlog.get_logger()

ROUND_SECONDS = 1
PAUSE_FACTOR = (
    10  # times as long as a round took, so that many busy accounts cannot load the database
)


def thresholds_passed(tally: Tally, min_messages: int) -> list[str]:
    settled = sum(tally) - tally.pending
    if settled < min_messages:
        return []
    lines = (
        ("bounce", tally.bounced, BOUNCE_THRESHOLD),
        ("complaint", tally.complained, COMPLAINT_THRESHOLD),
    )
    return [name for name, count, line in lines if 100 * count / settled > line]


class GuardTask:
    """Looks only at accounts whose chains have grown, so an idle node asks nothing."""

    def __init__(
        self, database: Database, notifications: Notifications, settings: GuardSettings
    ) -> None:
        self._database = database
        self._settings = settings
        self._active: set[int | None] = {None}  # None stands for every account
        notifications.subscribe(
            "events", lambda text: self._active.add(int(text) if text else None)
        )

    async def make_round(self) -> None:
        if not self._active:
            return
        began = trio.current_time()
        active, self._active = self._active, set()
        try:
            for account in await accounts.every(self._database):
                if account.environment == "live" and active & {account.number, None}:
                    await self._judge(account)
        except StorageError:
            self._active |= active
            raise
        await trio.sleep(PAUSE_FACTOR * min(trio.current_time() - began, 6))

    async def _judge(self, account: Account) -> None:
        database, moment = self._database, now()
        judged = await status.of(database, account.number)
        if judged.status != "active":
            return
        start = status.quarter_of(moment - timedelta(seconds=self._settings.window))
        start = max(start, judged.resumed_at or start)
        tally = summed(await status.tallies_since(database, account.number, start, moment))
        if passed := thresholds_passed(tally, self._settings.min_messages):
            figures = {
                "passed": passed,
                "since": show_time(start),
                "settled": sum(tally) - tally.pending,
                "bounced": tally.bounced,
                "complained": tally.complained,
            }
            if await status.hold(database, account.ref, judged, figures):
                log.warning("account.held", account=account.ref.id, **figures)
