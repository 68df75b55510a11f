"""The gauges that come from the database, and so describe the whole cluster."""

import math
from contextlib import suppress

import trio
from prometheus_client.core import GaugeMetricFamily, Metric

from waybill_storage.db.database import Database
from waybill_storage.db.errors import StorageError
from waybill_storage.queue import gauges

TIMEOUT_SECONDS = 4  # well within the 10 that Prometheus gives a scrape
FRESH_SECONDS = 1  # anyone may scrape, so scrapes share a reading


class ClusterGauges:
    def __init__(self, database: Database) -> None:
        self._database = database.reserve()
        self._lock = trio.Lock()
        self._gauges: list[Metric] = []
        self._stale_at = -math.inf

    async def refresh(self) -> None:
        async with self._lock:
            if trio.current_time() >= self._stale_at:
                self._gauges = await self._read()
                self._stale_at = trio.current_time() + FRESH_SECONDS

    def collect(self) -> list[Metric]:
        return self._gauges

    async def _read(self) -> list[Metric]:
        """Read the gauges. One that cannot be read is left out, because zero would look healthy."""
        suspended = age = None
        with trio.move_on_after(TIMEOUT_SECONDS), suppress(StorageError):
            suspended = await gauges.suspended_destinations(self._database)
            age = await gauges.oldest_due(self._database)
        readings = [
            ("waybill_database_up", "Whether the database answers", int(suspended is not None)),
            ("waybill_destinations_suspended", "Suspended destinations, once a source", suspended),
            ("waybill_oldest_due_seconds", "How long the oldest due message has been due", age),
        ]
        return [GaugeMetricFamily(*reading) for reading in readings if reading[2] is not None]
