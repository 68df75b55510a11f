"""The scheduler, which sleeps until a lane is due and then claims for its destination."""

import math
from collections import defaultdict

import structlog
import trio

from waybill_engine.concurrency.memory_budget import MemoryBudget
from waybill_engine.concurrency.wakeup import Wakeup
from waybill_engine.delivery.job import DeliveryContext, Job
from waybill_engine.lease import LeaseKeeper, NodeLease
from waybill_engine.routing.router import SIMULATOR
from waybill_engine.routing.sources import Source
from waybill_engine.scheduler.destination import Destination, SchedulerCallbacks
from waybill_engine.scheduler.destination_leases import DestinationLeases
from waybill_engine.scheduler.lanes import Timetable
from waybill_engine.scheduler.limits import Placement, place
from waybill_engine.scheduler.sender_holds import SenderHold
from waybill_engine.scheduler.session_slots import SessionSlots
from waybill_engine.scheduler.source_caps import SourceCaps
from waybill_storage.db.errors import StorageError, Unavailable
from waybill_storage.db.notifications import Notifications
from waybill_storage.queue import claims
from waybill_storage.queue.claims import Claim, Lane
from waybill_storage.queue.destinations import EgressPath

log = structlog.get_logger()

CLAIM_ROWS = 1000
PREFETCH_BYTES = 32 << 20
MAX_PREFETCH_BYTES = 256 << 10
CONTENDED_WAIT = 0.02  # a lane's due mail is locked by someone else
FAILURE_WAIT = 0.5
GRACE_SECONDS = 3.0


class Scheduler:
    """Finds due lanes, claims their mail, and hands it to destinations.

    A known lane is in one of three places: in `_timetable` until it is due, in `_routing` while its
    MX is looked up, or in `_due` while a destination serves it.

    The node runs one `run` task, and only that task makes the scheduler's queries. Notifications
    and destinations call back without blocking: they note what has changed and wake the task. So
    `_due` does not change while that task waits for a query. After a database error it releases
    unused claims and scans the queue again.

    Call `drain` to stop. Cancelling `run` cuts every session at once, and leaves the claims to be
    recovered when the lease ends.
    """

    def __init__(
        self, context: DeliveryContext, lease: LeaseKeeper, notifications: Notifications
    ) -> None:
        self._context = context
        self._database = context.database.reserve()
        self._lease = lease
        self._slots = SessionSlots(context.settings.delivery.max_sessions)
        self._prefetch = MemoryBudget(PREFETCH_BYTES)
        self._timetable = Timetable()
        self._routing: dict[str, set[Lane]] = defaultdict(set)
        self._due: dict[Lane, Destination] = {}
        self._routed: dict[str, Placement] = {}
        self._destinations: dict[EgressPath, Destination] = {}
        self._destination_leases = DestinationLeases(self._database, lease)
        self._source_caps = SourceCaps(self._database, context.sources)
        self._suspended: set[Destination] = set()
        self._rerouted: set[Lane] = set()
        self._to_set_aside: set[Lane] = set()
        self._to_postpone: dict[tuple[Lane, str | None], tuple[float, str]] = {}
        self._needing_mail: dict[Destination, None] = {}
        self._held: set[Job] = set()
        self._epoch = 0
        self._must_rescan = True  # some lanes may be unknown to us
        self._must_release = False  # some of our claims may be unknown to us, or unwanted
        self._draining = False
        self._woken = Wakeup()
        notifications.subscribe("lane", self._on_lane_notice)
        notifications.subscribe("review", self._review)
        lease.on_regained.append(self._start_over)

    def drain(self) -> None:
        """Make `run` finish what is in progress and return."""
        self._draining = True
        self._woken.set()

    async def run(self) -> None:
        async with trio.open_nursery() as self._background:
            async with trio.open_nursery() as self._nursery:
                await self._schedule()
                self._background.start_soon(self._wind_down)
            self._background.cancel_scope.cancel()

    async def _schedule(self) -> None:
        while not self._draining:
            self._woken.clear()
            try:
                await self._step()
            except StorageError as error:
                if not isinstance(error, Unavailable):  # the ledger and the listener report those
                    log.error("scheduler.turn_failed", error=str(error))
                self._must_release = self._must_rescan = True
                await trio.sleep(FAILURE_WAIT)
            else:
                with trio.move_on_at(
                    min(self._timetable.next_time, self._destination_leases.report_at)
                ):
                    await self._woken.wait()

    def _start_over(self) -> None:
        self._must_release = True  # releasing also stores our epoch in a new identity's row
        self._review(None)

    def _review(self, notice: str | None) -> None:
        """Scan the queue again.

        The notice `flush NAME` also ends the suspension of that destination, and `flush` alone ends
        all suspensions.
        """
        verb, _, name = (notice or "").partition(" ")
        for path, destination in self._destinations.items():
            if verb == "flush" and name in ("", path.destination):
                destination.health.breaker.until = -math.inf
                destination.holds.end_waits()
        self._must_rescan = True
        self._woken.set()

    def _on_lane_notice(self, notice: str | None) -> None:
        if notice is not None:
            seconds, _, lane = notice.partition(" ")
            self._wake_in(Lane.parse(lane), float(seconds))
            self._woken.set()

    def _wake_in(self, lane: Lane, seconds: float | None) -> None:
        if seconds is not None:
            self._timetable.add(lane, trio.current_time() + seconds)

    async def _step(self) -> None:
        if self._must_rescan:
            await self._rescan()
        if self._must_release:
            await self._release()
        while self._suspended:
            destination = self._suspended.pop()
            for lane in destination.lanes:
                self._detach(lane)
                self._timetable.add(lane, destination.health.breaker.until)
        while self._rerouted:
            if (lane := self._rerouted.pop()) in self._due:
                self._needs_mail(self._detach(lane))
                self._wake_in(lane, 0)
        for lane in self._timetable.pop_due(trio.current_time()):
            if lane not in self._due:
                if lane.domain not in self._routing:
                    self._background.start_soon(self._route, lane.domain)
                self._routing[lane.domain].add(lane)
        if self._lease.current.valid:
            if self._routed:
                await self._place()
            for cap, wanted in self._wanted():
                await self._claim(wanted, cap)
        await self._destination_leases.report()

    async def _rescan(self) -> None:
        """Give back mail that no session has started, and read all lanes from the queue again."""
        self._must_rescan = False
        self._destination_leases.invalidate()
        for lane in list(self._due):
            self._detach(lane)
        for destination in self._destinations.values():
            destination.recall()
        await self._source_caps.refresh()
        for lane, seconds in (await claims.lanes(self._database)).items():
            self._wake_in(lane, seconds)

    async def _release(self) -> None:
        """Release every claim of this node in the database, except those of jobs it still holds."""
        self._must_release = False
        self._epoch += 1
        held = [job.message.id for job in self._held]
        await self._context.ledger.barrier()  # attempts that are no longer held must be on record
        await claims.release(self._database, self._lease.current.node, self._epoch, held)
        while self._to_set_aside:
            await claims.set_aside(self._database, self._to_set_aside.pop())
        while self._to_postpone:
            (lane, domain), (until, reason) = self._to_postpone.popitem()
            await claims.postpone(self._database, lane, domain, until - trio.current_time(), reason)

    async def _route(self, domain: str) -> None:
        self._routed[domain] = place(
            await self._context.router.route(domain), self._context.settings
        )
        self._woken.set()

    async def _place(self) -> None:
        """Give routed lanes to their destinations, if this node is the one to serve them."""
        routed, self._routed = self._routed, {}
        lanes = {lane: p for domain, p in routed.items() for lane in self._routing.pop(domain)}
        if any(self._source_caps.is_spent(lane.source) for lane in lanes):
            await self._source_caps.refresh()  # claims that were given back no longer count
        sources = {lane: source for lane in lanes if (source := await self._source_of(lane))}
        await self._destination_leases.take({x: lanes[x] for x in sources if x.domain != SIMULATOR})
        for lane, source in sources.items():
            path = EgressPath(lanes[lane].destination, source.name)
            if lane.domain != SIMULATOR and not self._destination_leases.holds(path):
                self._timetable.add(lane, self._destination_leases.ask_again_at(path))
                continue
            destination = self._destinations.get(path) or self._open(lanes[lane], source)
            if destination.suspended:
                self._timetable.add(lane, destination.health.breaker.until)
            else:
                self._due[lane] = destination
                destination.add_lane(lane, lanes[lane])

    async def _source_of(self, lane: Lane) -> Source | None:
        """Return the source from which this node can send the lane's mail now.

        Return None if the lane must wait, move to another source, or be left to another node.
        """
        if lane.domain == SIMULATOR:
            return self._context.sources.unbound
        waits = self._source_caps.waits_in_pool(lane)
        if not waits[lane.source]:
            if (source := self._context.sources.by_name[lane.source]).is_here():
                return source
            self._wake_in(lane, self._lease.seconds)
        elif others := [name for name, wait in waits.items() if not wait]:
            if (seconds := await claims.move(self._database, lane, others)) is not None:
                self._wake_in(lane, max(seconds, CONTENDED_WAIT))
        else:
            self._wake_in(lane, min(waits.values()))
        return None

    def _open(self, placement: Placement, source: Source) -> Destination:
        callbacks = SchedulerCallbacks(
            self._needs_mail,
            self._suspend,
            self._retire,
            self._forget,
            self._give_back,
            self._postpone,
            self._reroute,
        )
        destination = Destination(placement, source, self._context, self._slots, callbacks)
        self._destinations[destination.path] = destination
        self._nursery.start_soon(destination.run)
        return destination

    def _detach(self, lane: Lane) -> Destination:
        (destination := self._due.pop(lane)).remove_lane(lane)
        return destination

    def _suspend(self, destination: Destination) -> None:
        self._suspended.add(destination)
        self._woken.set()

    def _reroute(self, lane: Lane) -> None:
        self._rerouted.add(lane)
        self._woken.set()

    def _retire(self, destination: Destination) -> None:
        del self._destinations[destination.path]
        self._destination_leases.leave(destination.path)
        self._woken.set()

    def _wanted(self) -> list[tuple[int | None, dict[Lane, int]]]:
        """Return the claims to make, as pairs of a daily cap and the counts for each lane.

        Each source with a cap gets its own claim, and all other sources share one.
        """
        portions: dict[Source | None, dict[Lane, int]] = defaultdict(dict)
        rows = 0
        while self._needing_mail and rows < CLAIM_ROWS:
            del self._needing_mail[destination := next(iter(self._needing_mail))]
            if portion := destination.wanted():
                source = destination.source
                portions[source if source.daily_cap else None].update(portion)
                rows += portion.total()
        if self._needing_mail:
            self._woken.set()
        return [(source.daily_cap if source else None, lanes) for source, lanes in portions.items()]

    async def _claim(self, wanted: dict[Lane, int], cap: int | None) -> None:
        lease = self._lease.current
        claimed, waits = await claims.claim(self._database, lease.node, self._epoch, wanted, cap)
        if claimed:
            await self._load(claimed, lease)
        if cap and len(claimed) < sum(wanted.values()):
            await self._source_caps.refresh()
        for claim in claimed:
            wanted[claim.lane] -= 1
        for lane, seconds in waits.items():
            if seconds is None or seconds > 0 or wanted[lane]:
                # The destination's other lanes may use the room that this one left.
                self._needs_mail(self._detach(lane))
                self._wake_in(lane, None if seconds is None else max(seconds, CONTENDED_WAIT))

    async def _load(self, claimed: list[Claim], lease: NodeLease) -> None:
        now = trio.current_time()
        prefetch = [
            c.size <= MAX_PREFETCH_BYTES and self._prefetch.try_take(c.size) for c in claimed
        ]
        try:
            loaded = await claims.load(self._database, claimed, prefetch)
        except StorageError:
            self._prefetch.give_back(
                sum(c.size for c, p in zip(claimed, prefetch, strict=True) if p)
            )
            raise
        for claim, prefetched in zip(claimed, prefetch, strict=True):
            if message := loaded.get(claim.id):
                job = Job(claim.lane, message, claim.size, now - claim.age, lease, prefetched)
                self._held.add(job)
                if message.held:
                    self._to_set_aside.add(claim.lane)
                    self._give_back(job)
                    self._needs_mail(self._due[claim.lane])
                else:
                    self._due[claim.lane].accept(job)
            elif prefetched:
                self._prefetch.give_back(claim.size)

    def _needs_mail(self, destination: Destination) -> None:
        self._needing_mail[destination] = None
        self._destination_leases.note(destination.path, destination.health)
        self._woken.set()

    def _forget(self, job: Job) -> None:
        self._held.remove(job)
        if job.prefetched:
            self._prefetch.give_back(job.size)

    def _give_back(self, job: Job) -> None:
        self._forget(job)
        self._must_release = True
        self._woken.set()

    def _postpone(self, job: Job, hold: SenderHold, destination: str) -> None:
        reason = f"{destination}, because {hold.trouble.value}"
        self._to_postpone[job.lane, hold.domain] = hold.until, reason
        self._give_back(job)

    async def _wind_down(self) -> None:
        """Stop the sessions, after a short time in which they may finish.

        A session that waits for the reply to its final dot gets until `delivery.drain`.
        """
        limit = self._context.settings.delivery.drain
        self._nursery.cancel_scope.relative_deadline = limit
        for destination in self._destinations.values():
            destination.drain()
        await trio.sleep(min(GRACE_SECONDS, limit / 2))
        for destination in self._destinations.values():
            destination.interrupt()
