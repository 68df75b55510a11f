"""Removing old content and old records, by the settings or by an account's own retention."""

import math
from collections.abc import Callable
from datetime import datetime, timedelta

import trio

from waybill_engine.concurrency.wakeup import Wakeup
from waybill_engine.config.settings import RetentionSettings
from waybill_engine.proof.checkpointer import Checkpointer
from waybill_engine.proof.pruning import prune_all
from waybill_engine.steady_clock import SteadyClock
from waybill_storage.db.database import Database
from waybill_storage.db.notifications import Notifications
from waybill_storage.ledger import retention
from waybill_storage.ledger.retention import OwnRetention

MAX_CONTENT_PAUSE = 60
MAX_RECORDS_PAUSE = 600


class RetentionJobs:
    """Each job first waits for a quarter of the shortest retention. Housekeeping repeats them."""

    def __init__(
        self,
        settings: RetentionSettings,
        database: Database,
        notifications: Notifications,
        checkpointer: Checkpointer,
        clock: SteadyClock,
    ) -> None:
        self._settings = settings
        self._database = database
        self._checkpointer = checkpointer
        self._clock = clock
        self._pruned_at: dict[int, float] = {}
        self._content_changed, self._records_changed = Wakeup(), Wakeup()
        notifications.subscribe("retention", lambda _: self._content_changed.set())
        notifications.subscribe("retention", lambda _: self._records_changed.set())

    async def remove_content(self) -> None:
        bodies = self._settings.bodies
        await self._pause(
            self._content_changed, lambda own: own.bodies or bodies, MAX_CONTENT_PAUSE
        )
        await retention.remove_content(self._database, await self._clock.read(), bodies)

    async def prune(self) -> None:
        def age(own: OwnRetention) -> float:
            return own.records or self._settings.records or math.inf

        await self._pause(self._records_changed, age, MAX_RECORDS_PAUSE)
        own, now = await retention.own_retentions(self._database), await self._clock.read()
        began = trio.current_time()

        def before(account: int) -> datetime | None:
            seconds = age(own.get(account, OwnRetention()))
            # Each account keeps its own pace, so that one short retention hurries no other.
            pause = min(seconds / 4, MAX_RECORDS_PAUSE)
            if seconds == math.inf or began < self._pruned_at.get(account, -math.inf) + pause:
                return None
            self._pruned_at[account] = began
            return now - timedelta(seconds=seconds)

        await prune_all(self._database, self._checkpointer, before)

    async def _pause(
        self, changed: Wakeup, age: Callable[[OwnRetention], float], longest: float
    ) -> None:
        changed.clear()
        own = await retention.own_retentions(self._database)
        with trio.move_on_after(
            min(longest, *(age(r) / 4 for r in [*own.values(), OwnRetention()]))
        ):
            await changed.wait()
