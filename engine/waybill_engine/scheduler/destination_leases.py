"""Leasing destinations for this node, and reporting their health to the cluster."""

import math
import time
from collections.abc import Iterable, Mapping

import trio

from waybill_engine.lease import LeaseKeeper
from waybill_engine.scheduler.health import HealthTracker
from waybill_engine.scheduler.limits import Placement
from waybill_storage.db.database import Database
from waybill_storage.queue import destinations
from waybill_storage.queue.claims import Lane
from waybill_storage.queue.destinations import DestinationHealth, EgressPath

REPORT_SECONDS = 0.5
# A new destination is left to its preferred node for this long, which spreads the load.
PREFERRED_NODE_SECONDS = 0.2


class DestinationLeases:
    """Remembers which destinations this node holds, and which it was refused.

    Only the scheduler's task calls `take` and `report`, so leases are taken and given up in order.
    The other methods only change memory, and destinations call `leave` and `note` through the
    scheduler's callbacks. After a database error the scheduler calls `invalidate`.
    """

    def __init__(self, database: Database, lease: LeaseKeeper) -> None:
        self._database = database
        self._lease = lease
        self._held: dict[EgressPath, set[str]] = {}  # with the domains that are on record for each
        self._refused: dict[EgressPath, float] = {}
        self._leaving: set[EgressPath] = set()
        self._reported: dict[EgressPath, object] = {}
        self._unreported: dict[EgressPath, HealthTracker] = {}
        self._reported_at = -math.inf

    def holds(self, path: EgressPath) -> bool:
        return path in self._held

    def ask_again_at(self, path: EgressPath) -> float:
        return self._refused.get(path, trio.current_time() + PREFERRED_NODE_SECONDS)

    def invalidate(self) -> None:
        """Forget what is known of every lease, because a node may have died, even this one."""
        self._held.clear()
        self._refused.clear()
        self._reported.clear()

    async def take(self, lanes: Mapping[Lane, Placement]) -> None:
        """Try to lease these lanes' destinations, except those held or recently refused."""
        now = trio.current_time()
        to_ask = {
            lane: (path, placement)
            for lane, placement in lanes.items()
            if lane.domain
            not in self._held.get(path := EgressPath(placement.destination, lane.source), ())
            and self._refused.get(path, -math.inf) <= now
        }
        if not to_ask:
            return
        paths = {path: path in self._refused for path, _ in to_ask.values()}
        placements = {
            lane.domain: (p.destination, p.in_words, p.hosts) for lane, (_, p) in to_ask.items()
        }
        taken = await destinations.take(self._database, self._lease.current.node, paths, placements)
        self._leaving -= taken  # only now, because a destination may have retired meanwhile
        self._refused = {
            path: until
            for path, until in self._refused.items()
            if until > now - self._lease.seconds
        }
        for lane, (path, _) in to_ask.items():
            if path in taken:
                self._held.setdefault(path, set()).add(lane.domain)
                self._refused.pop(path, None)
            else:
                self._held.pop(path, None)
                self._refused[path] = now + (
                    self._lease.seconds / 2 if paths[path] else PREFERRED_NODE_SECONDS
                )

    def leave(self, path: EgressPath) -> None:
        for table in (self._held, self._reported, self._unreported):
            table.pop(path, None)
        self._leaving.add(path)

    def note(self, path: EgressPath, health: HealthTracker) -> None:
        self._unreported[path] = health

    @property
    def report_at(self) -> float:
        return self._reported_at + REPORT_SECONDS if self._unreported or self._leaving else math.inf

    async def report(self) -> None:
        """Give up retired destinations and store changes of health, if a report is due."""
        if trio.current_time() < self.report_at:
            return
        self._reported_at, node = trio.current_time(), self._lease.current.node
        unreported, self._unreported = self._unreported, {}
        if leaving := set(self._leaving):
            await destinations.leave(self._database, node, leaving)
            self._leaving -= leaving
        if changed := dict(self._changed(unreported)):
            await destinations.report(self._database, node, changed)

    def _changed(
        self, unreported: Mapping[EgressPath, HealthTracker]
    ) -> Iterable[tuple[EgressPath, DestinationHealth]]:
        for path, health in unreported.items():
            until = health.breaker.until if health.breaker.tripped else None
            report = DestinationHealth(
                health.width, health.window.ceiling, health.cause, until, health.last_error
            )
            if self._reported.get(path) != report:
                self._reported[path] = report
                if until is not None:
                    until = time.time() + max(until - trio.current_time(), 0)
                yield path, report._replace(suspended_until=until)
