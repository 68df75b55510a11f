"""The guard, which holds a stream's mail before it harms the shared addresses' reputation."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

import structlog
import trio

from waybill_engine.config.settings import GuardSettings
from waybill_engine.record.statistics import BOUNCE_THRESHOLD, COMPLAINT_THRESHOLD, summed
from waybill_storage.accounts import accounts, status, streams
from waybill_storage.accounts.accounts import Account
from waybill_storage.db.database import Database
from waybill_storage.db.errors import StorageError
from waybill_storage.db.notifications import Notifications
from waybill_storage.ids import now, show_time
from waybill_storage.messages import rollups
from waybill_storage.messages.rollups import Tally

log = structlog.get_logger()

ROUND_SECONDS = 1
QUARTER = timedelta(minutes=15)  # the grain of the rollups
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


def streams_to_hold(tallies: Mapping[str, Tally], min_messages: int) -> dict[str, list[str]]:
    """Return the thresholds that each stream has passed, if it has passed any.

    Once the other streams have passed one together, each of them is judged however little it has
    sent. So bad mail cannot hide in many small streams. Transactional mail answers only for itself.
    """
    others = summed([tally for slug, tally in tallies.items() if slug != streams.DEFAULT])
    enough = 1 if thresholds_passed(others, min_messages) else min_messages
    verdicts = {
        slug: thresholds_passed(tally, min_messages if slug == streams.DEFAULT else enough)
        for slug, tally in tallies.items()
    }
    return {slug: passed for slug, passed in verdicts.items() if passed}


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
        if current.status == "suspended":
            return
        start = moment - timedelta(seconds=self._settings.window)
        start -= (start - datetime.fromtimestamp(0, UTC)) % QUARTER
        start = max(start, current.resumed_at or start)
        tallies = await rollups.by_stream(database, account.number, start)
        for slug, passed in streams_to_hold(tallies, self._settings.min_messages).items():
            tally = tallies[slug]
            figures = {
                "passed": passed,
                "since": show_time(start),
                "settled": sum(tally) - tally.pending,
                "bounced": tally.bounced,
                "complained": tally.complained,
            }
            if slug not in current.held_streams and await status.hold(
                database, account.ref, slug, current, figures
            ):
                log.warning("account.held", account=account.ref.id, stream=slug, **figures)
