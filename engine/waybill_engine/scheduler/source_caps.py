"""Tracking which source addresses are disabled or have reached their daily cap."""

import math
import time

from waybill_engine.routing.sources import Sources
from waybill_storage.db.database import Database
from waybill_storage.queue import sources as stored
from waybill_storage.queue.claims import Lane
from waybill_storage.queue.sources import SourceState

_DAY = 86_400


class SourceCaps:
    def __init__(self, database: Database, sources: Sources) -> None:
        self._database = database
        self._sources = sources
        self._states: dict[str, SourceState] = {}
        self._day_ends = 0.0

    async def refresh(self) -> None:
        day_ends = (time.time() // _DAY + 1) * _DAY
        self._states, self._day_ends = await stored.states(self._database), day_ends

    def wait_for(self, name: str) -> float:
        """Return the seconds until a source may send: infinity if it is disabled or unknown."""
        source, state = self._sources.by_name.get(name), self._states.get(name, SourceState())
        if source is None or state.disabled:
            return math.inf
        spent = source.daily_cap is not None and state.sent_today >= source.daily_cap
        return max(self._day_ends - time.time(), 0) if spent else 0

    def is_spent(self, name: str) -> bool:
        return 0 < self.wait_for(name) < math.inf

    def waits_in_pool(self, lane: Lane) -> dict[str, float]:
        names = {lane.source, *self._sources.pool(lane.pool).sources}
        return {name: self.wait_for(name) for name in sorted(names)}
