"""The gauges that come from the database, and so describe the whole cluster."""

import math
from contextlib import suppress

import trio
from prometheus_client.core import GaugeMetricFamily, Metric

from waybill_storage.accounts import domain_health
from waybill_storage.db.database import Database
from waybill_storage.db.errors import StorageError
from waybill_storage.queue import gauges, listings

TIMEOUT_SECONDS = 4  # well within the 10 that Prometheus gives a scrape
FRESH_SECONDS = 1  # anyone may scrape, so scrapes share a reading
DEPTH_PAUSE_FACTOR = 50  # a count of the queue is kept for this many times as long as it took


class ClusterGauges:
    def __init__(self, database: Database) -> None:
        self._database = database.reserve()
        self._lock = trio.Lock()
        self._gauges: list[Metric] = []
        self._depth: GaugeMetricFamily | None = None
        self._stale_at = self._depth_stale_at = -math.inf

    async def refresh(self) -> None:
        async with self._lock:
            if trio.current_time() >= self._stale_at:
                self._gauges = await self._read()
                self._stale_at = trio.current_time() + FRESH_SECONDS

    def collect(self) -> list[Metric]:
        return self._gauges

    async def _read(self) -> list[Metric]:
        """Read the gauges. One that cannot be read is left out, because zero would look healthy."""
        suspended = age = held = failing = degraded = listed = None
        depth = []
        with trio.move_on_after(TIMEOUT_SECONDS), suppress(StorageError):
            suspended = await gauges.suspended_destinations(self._database)
            age = await gauges.oldest_due(self._database)
            held, failing = await gauges.troubled(self._database)
            degraded = await domain_health.count_degraded(self._database)
            listed = len(await listings.every(self._database))
            depth.append(await self._read_depth())
        readings = [
            ("waybill_database_up", "Whether the database answers", int(suspended is not None)),
            ("waybill_destinations_suspended", "Suspended destinations, once a source", suspended),
            ("waybill_oldest_due_seconds", "How long the oldest due message has been due", age),
            ("waybill_accounts_held", "Accounts with a stream that the guard holds", held),
            ("waybill_webhooks_failing", "Active endpoints whose last call failed", failing),
            ("waybill_domains_degraded", "Verified domains that have lost a record", degraded),
            ("waybill_source_listings", "Listings of source addresses on blocklists", listed),
        ]
        return [*(GaugeMetricFamily(*each) for each in readings if each[2] is not None), *depth]

    async def _read_depth(self) -> Metric:
        began = trio.current_time()
        if self._depth is None or began >= self._depth_stale_at:
            transactional, other = await gauges.depth(self._database)
            self._depth = GaugeMetricFamily(
                "waybill_queue_messages", "Messages in the queue", labels=["stream"]
            )
            self._depth.add_metric(["transactional"], transactional)
            self._depth.add_metric(["other"], other)
            self._depth_stale_at = began + DEPTH_PAUSE_FACTOR * (trio.current_time() - began)
        return self._depth
