"""The guard, which holds an account's mail before it spoils the addresses that all share."""

from datetime import timedelta

import structlog
import trio

from waybill_engine.config.settings import Guard
from waybill_engine.record.statistics import BOUNCE_LINE, COMPLAINT_LINE, summed
from waybill_storage.accounts import accounts, status
from waybill_storage.accounts.accounts import Account
from waybill_storage.db.database import Database, StorageError
from waybill_storage.db.notifications import Changes
from waybill_storage.ids import now, show_time
from waybill_storage.messages.rollups import Tally

log = structlog.get_logger()

ROUND_SECONDS = 1
REST = 10  # times as long as a round took, so that many busy accounts cannot load the database


def lines_passed(tally: Tally, min_messages: int) -> list[str]:
    settled = sum(tally) - tally.pending
    if settled < min_messages:
        return []
    lines = ("bounce", tally.bounced, BOUNCE_LINE), ("complaint", tally.complained, COMPLAINT_LINE)
    return [name for name, count, line in lines if 100 * count / settled > line]


class Watch:
    """Looks only at accounts whose chains have grown, so an idle node asks nothing."""

    def __init__(self, database: Database, changes: Changes, settings: Guard) -> None:
        self._database = database
        self._settings = settings
        self._stirred: set[int | None] = {None}  # None stands for every account
        changes.subscribe("events", lambda text: self._stirred.add(int(text) if text else None))

    async def make_round(self) -> None:
        if not self._stirred:
            return
        began = trio.current_time()
        stirred, self._stirred = self._stirred, set()
        try:
            for account in await accounts.every(self._database):
                if account.environment == "live" and stirred & {account.number, None}:
                    await self._judge(account)
        except StorageError:
            self._stirred |= stirred
            raise
        await trio.sleep(REST * min(trio.current_time() - began, 6))

    async def _judge(self, account: Account) -> None:
        database, moment = self._database, now()
        judged = await status.of(database, account.number)
        if judged.status != "active":
            return
        start = status.quarter_of(moment - timedelta(seconds=self._settings.window))
        start = max(start, judged.resumed_at or start)
        tally = summed(await status.tallies_since(database, account.number, start, moment))
        if passed := lines_passed(tally, self._settings.min_messages):
            figures = {
                "passed": passed,
                "since": show_time(start),
                "settled": sum(tally) - tally.pending,
                "bounced": tally.bounced,
                "complained": tally.complained,
            }
            if await status.hold(database, account.tenant, judged, figures):
                log.warning("account.held", account=account.tenant.id, **figures)
