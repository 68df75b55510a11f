"""Settling with the cluster which node serves each lane, and from which source."""

import math
import time
from itertools import chain, islice
from uuid import UUID

import trio

from waybill_engine.lease import LeaseKeeper
from waybill_engine.routing.router import SIMULATOR
from waybill_engine.routing.sources import Source, Sources
from waybill_engine.scheduler.core import CONTENDED_WAIT, SchedulerCore
from waybill_engine.scheduler.destination import Destination
from waybill_engine.scheduler.lanes import share_of
from waybill_engine.scheduler.source_caps import SourceCaps
from waybill_engine.scheduler.warm_up import WarmUps
from waybill_storage.db.database import Database
from waybill_storage.queue import claims, destinations, peers
from waybill_storage.queue.claims import Lane
from waybill_storage.queue.destinations import DestinationHealth, EgressPath

REPORT_SECONDS = 0.5
CHECK_SECONDS = 0.1
CHECKS_AT_ONCE = 500
STEALS_AT_ONCE = 50


class Placer:
    """Takes and gives up the leases of destinations. Only the queue worker's task calls it.

    So leases are taken and given up in order. `note_peers` is the exception, and only takes a note.
    """

    def __init__(
        self, core: SchedulerCore, database: Database, sources: Sources, lease: LeaseKeeper
    ) -> None:
        self.source_caps = SourceCaps(database, sources)
        self.warm_ups = WarmUps(database, sources)
        self._core = core
        self._database = database
        self._sources = sources
        self._lease = lease
        self._sources_in_use: set[Source] = set()
        self._announced: tuple[UUID, bool] | None = None
        self._peers_changed = False
        self._leaving_peers: set[str] = set()
        self._reported_at = self._checked_at = self._sources_checked_at = -math.inf

    @property
    def next_time(self) -> float:
        core, times = self._core, [math.inf]
        if core.draining:
            return math.inf
        if core.unreported or core.retired:
            times.append(self._reported_at + REPORT_SECONDS)
        if self._lease.current.valid:
            times.append(max(core.left_to_others.next_time, self._checked_at + CHECK_SECONDS))
        return min(times)

    def note_peers(self, notice: str | None) -> None:
        verb, _, node = (notice or "").partition(" ")
        if verb == "leaving":
            self._leaving_peers.add(node)
        self._peers_changed = True

    async def keep_peers_informed(self) -> None:
        """Say when this node joins or begins to drain, and learn who else is there."""
        state = node, draining = self._lease.current.node, self._core.draining
        if state != self._announced:
            await peers.announce(self._database, node, leaving=draining)
            self._announced = state
        if self._peers_changed:
            await self._read_peers()

    async def refresh(self) -> None:
        self._sources_in_use.clear()
        await self.source_caps.refresh()
        await self.warm_ups.refresh()
        await self._read_peers()

    async def _read_peers(self) -> None:
        self._peers_changed = False
        living = await peers.living(self._database)
        self._leaving_peers &= set(map(str, living))
        staying = [node for node in living if str(node) not in self._leaving_peers]
        self._core.ownership.set_nodes(self._lease.current.node, staying)

    def has_lost_a_source(self) -> bool:
        """Return whether a source's address has moved to another machine."""
        if trio.current_time() < self._sources_checked_at + 1:
            return False
        self._sources_checked_at = trio.current_time()
        return not all(source.is_here() for source in self._sources_in_use)

    async def place(self) -> None:
        """Give looked-up lanes to their destinations, if this node is the one to serve them."""
        core = self._core
        await self._check_on_others()
        unplaced, core.unplaced = core.unplaced, {}
        if any(self.source_caps.is_spent(lane.source) for lane in unplaced):
            await self.source_caps.refresh()  # claims that were given back no longer count
        providers = {lane: routing.route.provider for lane, routing in unplaced.items()}
        if any(self.warm_ups.wait_for(lane.source, name, lane) for lane, name in providers.items()):
            await self.warm_ups.refresh()
        sources = {
            lane: source
            for lane, provider in providers.items()
            if (source := await self._source_of(lane, provider))
        }
        placements = {
            lane: unplaced[lane].placement for lane in sources if lane.domain != SIMULATOR
        }
        paths = {lane: EgressPath(p.destination, lane.source) for lane, p in placements.items()}
        taken: set[EgressPath] = set()
        if paths:
            rows = {
                lane.domain: (p.destination, p.in_words, p.hosts) for lane, p in placements.items()
            }
            node = self._lease.current.node
            taken = await destinations.take(self._database, node, set(paths.values()), rows)
        refused = {lane: path for lane, path in paths.items() if path not in taken}
        for lane, source in sources.items():
            if lane in refused:
                core.cede(lane, trio.current_time())
            else:
                core.leased(lane, unplaced[lane], source, trio.current_time())
        if refused:
            await peers.offer_to_holders(self._database, refused)

    async def _source_of(self, lane: Lane, provider: str | None) -> Source | None:
        """Return the source from which this node can send the lane's mail now.

        Return None if the lane must wait, move to another source, or be left to another node.
        """
        if lane.domain == SIMULATOR:
            return self._sources.unbound._replace(name=lane.source)
        in_pool, in_overflow = self._waits(lane, provider)
        if not in_pool[lane.source]:
            source = self._sources.by_name[lane.source]
            if source in self._sources_in_use or source.is_here():
                self._sources_in_use.add(source)
                return source
            self._wake_in(lane, self._lease.seconds)
            if self._core.ownership.hashes_here(lane):
                await peers.offer_to_others(self._database, self._lease.current.node, lane)
            return None
        for waits in (in_pool, in_overflow):
            if others := [name for name, wait in waits.items() if not wait]:
                if (seconds := await claims.move(self._database, lane, others)) is not None:
                    self._wake_in(lane, max(seconds, CONTENDED_WAIT))
                return None
        self._wake_in(lane, min([*in_pool.values(), *in_overflow.values()]))
        return None

    def _waits(self, lane: Lane, provider: str | None) -> tuple[dict[str, float], dict[str, float]]:
        """Return how long each source that could take the lane must wait, in two groups."""
        if not self._wait(lane.source, lane, provider):
            return {lane.source: 0}, {}
        urgent_only = self.passes_other_mail(lane, provider)
        in_pool, in_overflow = (
            {name: self._wait(name, lane, provider, urgent_only) for name in names}
            for names in self._choices(lane)
        )
        return in_pool, in_overflow

    def passes_other_mail(self, lane: Lane, provider: str | None) -> bool:
        """Return whether the lane is transactional, and no source has room for it.

        Other mail then does not count against a daily cap, so that it cannot stop a reset.
        """
        names = chain(*self._choices(lane))
        return lane.priority == 0 and all(self._wait(name, lane, provider) for name in names)

    def _choices(self, lane: Lane) -> tuple[list[str], list[str]]:
        """Return the sources of the lane's pool, and those that its enabled ones overflow into."""
        in_pool = sorted({lane.source, *self._sources.pool(lane.pool).sources})
        enabled = (name for name in in_pool if self.source_caps.wait_for(name) < math.inf)
        return in_pool, [other for name in enabled for other in self._sources.overflow_of(name)]

    def _wait(
        self, name: str, lane: Lane, provider: str | None, urgent_only: bool = False
    ) -> float:
        return max(
            self.source_caps.wait_for(name, urgent_only=urgent_only),
            self.warm_ups.wait_for(name, provider, lane),
        )

    def _wake_in(self, lane: Lane, seconds: float) -> None:
        now = trio.current_time()
        self._core.lane_due(lane, now + seconds, now)

    async def _check_on_others(self) -> None:
        """Take up lanes that were left to another node, if they still have mail and nobody has
        them.
        """
        core, now = self._core, trio.current_time()
        if now < self._checked_at + CHECK_SECONDS:
            return
        if not (lanes := list(islice(core.left_to_others.pop_due(now), CHECKS_AT_ONCE))):
            return
        self._checked_at = now
        busy = {share for share in map(share_of, lanes) if core.lookups.has_waiting(share)}
        steals = 0
        for lane, seconds, holder in await peers.waiting_lanes(self._database, lanes):
            if seconds > 0:
                self._wake_in(lane, seconds)
            elif holder == self._lease.current.node or (
                holder is None and core.ownership.hashes_here(lane)
            ):
                core.adopt(lane, now)
            elif holder is None and share_of(lane) not in busy and steals < STEALS_AT_ONCE:
                core.adopt(lane, now)
                steals += 1
            else:
                core.left_to_others.add(lane, now + self._lease.seconds / (2 if holder else 10))

    async def report(self) -> None:
        """Give up retired destinations and store changes of health, if a report is due."""
        core, node = self._core, self._lease.current.node
        if not (core.unreported or core.retired) or (
            trio.current_time() < self._reported_at + REPORT_SECONDS
        ):
            return
        self._reported_at = trio.current_time()
        if leaving := set(core.retired):
            await destinations.leave(self._database, node, leaving)
            core.retired -= leaving
        unreported, core.unreported = core.unreported, {}
        reports = {path: _health_of(destination) for path, destination in unreported.items()}
        changed = {p: r for p, r in reports.items() if r != unreported[p].reported}
        if changed:
            await destinations.report(
                self._database, node, {path: _on_the_wall_clock(r) for path, r in changed.items()}
            )
            for path, report in changed.items():
                unreported[path].reported = report


def _health_of(destination: Destination) -> DestinationHealth:
    health = destination.health
    until = health.breaker.until if health.breaker.tripped else None
    return DestinationHealth(
        health.width, health.window.ceiling, health.cause, until, health.last_error
    )


def _on_the_wall_clock(report: DestinationHealth) -> DestinationHealth:
    if report.suspended_until is None:
        return report
    left = max(report.suspended_until - trio.current_time(), 0)
    return report._replace(suspended_until=time.time() + left)
