"""Tracking which source addresses are disabled or have reached their daily cap."""

import math
import time

from waybill_engine.routing.sources import Sources
from waybill_storage.db.database import Database
from waybill_storage.queue import sources as stored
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

    def wait_for(self, name: str, *, urgent_only: bool = False) -> float:
        """Return the seconds until a source may send: infinity if it is disabled or unknown."""
        source, state = self._sources.by_name.get(name), self._states.get(name, SourceState())
        if source is None or state.disabled:
            return math.inf
        sent = state.urgent_today if urgent_only else state.sent_today
        spent = source.daily_cap is not None and sent >= source.daily_cap
        return max(self._day_ends - time.time(), 0) if spent else 0

    def is_spent(self, name: str) -> bool:
        return 0 < self.wait_for(name) < math.inf
