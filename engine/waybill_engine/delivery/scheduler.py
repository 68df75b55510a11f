"""The scheduler, which sleeps until a lane is due and then claims for its destination."""

from collections import defaultdict

import structlog
import trio

from waybill_engine.budget import Budget
from waybill_engine.delivery.destination import Destination, Dispatch
from waybill_engine.delivery.job import Depot, Job
from waybill_engine.delivery.limits import place
from waybill_engine.delivery.slots import Slots
from waybill_engine.delivery.turns import Timetable
from waybill_engine.lease import Lease, Term
from waybill_storage import queue
from waybill_storage.changes import Changes
from waybill_storage.database import StorageError
from waybill_storage.queue import Claim, Lane

log = structlog.get_logger()

CLAIM_ROWS = 1000
PREFETCH_BYTES = 32 << 20
LARGEST_PREFETCH = 256 << 10
CONTENDED_WAIT = 0.02  # a lane's due mail is locked by someone else
FAILURE_WAIT = 0.5
GRACE_SECONDS = 3.0


class Scheduler:
    """A lane is in the timetable, or waits for its domain's MX, or is due at a destination."""

    def __init__(self, depot: Depot, lease: Lease, changes: Changes) -> None:
        self._depot = depot
        self._database = depot.database.reserve()
        self._lease = lease
        self._slots = Slots(depot.settings.delivery.max_sessions)
        self._prefetch = Budget(PREFETCH_BYTES)
        self._timetable = Timetable()
        self._routing: dict[str, set[Lane]] = defaultdict(set)
        self._due: dict[Lane, Destination] = {}
        self._destinations: dict[str, Destination] = {}
        self._hungry: dict[Destination, None] = {}
        self._held: set[Job] = set()
        self._epoch = 0
        self._must_survey = True  # some lanes may be unknown to us
        self._must_release = False  # some of our claims may be unknown to us, or unwanted
        self._draining = False
        self._woken = trio.Event()
        changes.subscribe("lane", self._heard)
        lease.on_regained.append(self._start_over)

    def drain(self) -> None:
        """Make `run` finish what is in progress and return."""
        self._draining = True
        self._woken.set()

    async def run(self) -> None:
        async with trio.open_nursery() as self._errands:
            async with trio.open_nursery() as self._nursery:
                await self._schedule()
                self._errands.start_soon(self._wind_down)
            self._errands.cancel_scope.cancel()

    async def _schedule(self) -> None:
        while not self._draining:
            self._woken = trio.Event()
            try:
                await self._take_turn()
            except StorageError as error:
                log.debug("scheduler.turn_failed", error=str(error))
                self._must_release = self._must_survey = True
                await trio.sleep(FAILURE_WAIT)
            else:
                with trio.move_on_at(self._timetable.next_time):
                    await self._woken.wait()

    def _start_over(self) -> None:
        self._must_release = True  # which also tells a new identity's row our epoch
        self._heard(None)

    def _heard(self, notice: str | None) -> None:
        if notice is None:
            self._must_survey = True
        else:
            seconds, _, lane = notice.partition(" ")
            self._timetable.add(Lane.parse(lane), trio.current_time() + float(seconds))
        self._woken.set()

    async def _take_turn(self) -> None:
        if self._must_survey:
            self._must_survey = False
            for lane, seconds in (await queue.lanes(self._database)).items():
                self._timetable.add(lane, trio.current_time() + seconds)
            self._hungry = dict.fromkeys(self._destinations.values())
        if self._must_release:
            self._must_release = False
            self._epoch += 1
            held = [job.message.id for job in self._held]
            await self._depot.ledger.barrier()  # attempts that are no longer held must be on record
            await queue.release(self._database, self._lease.term.node, self._epoch, held)
        for lane in self._timetable.pop_due(trio.current_time()):
            if lane not in self._due:
                if lane.domain not in self._routing:
                    self._errands.start_soon(self._route, lane.domain)
                self._routing[lane.domain].add(lane)
        if self._lease.term.valid and (wanted := self._wanted()):
            await self._claim(wanted)

    async def _route(self, domain: str) -> None:
        placement = place(await self._depot.router.route(domain), self._depot.settings)
        if self._draining:
            return
        destination = self._destinations.get(placement.destination)
        if destination is None:
            tell = Dispatch(self._feed, self._retire, self._forget, self._give_back)
            destination = Destination(placement, self._depot, self._slots, tell)
            self._destinations[destination.name] = destination
            self._nursery.start_soon(destination.run)
        for lane in self._routing.pop(domain):
            self._due[lane] = destination
            destination.add_lane(lane, placement)

    def _retire(self, destination: Destination) -> None:
        del self._destinations[destination.name]

    def _wanted(self) -> dict[Lane, int]:
        wanted: dict[Lane, int] = {}
        rows = 0
        while self._hungry and rows < CLAIM_ROWS:
            del self._hungry[destination := next(iter(self._hungry))]
            wanted.update(portion := destination.wanted())
            rows += portion.total()
        if self._hungry:
            self._woken.set()
        return wanted

    async def _claim(self, wanted: dict[Lane, int]) -> None:
        term = self._lease.term
        claims, waits = await queue.claim(self._database, term.node, self._epoch, wanted)
        if claims:
            await self._load(claims, term)
        for claim in claims:
            wanted[claim.lane] -= 1
        for lane, seconds in waits.items():
            if seconds is not None and seconds <= 0 and not wanted[lane]:
                continue
            destination = self._due.pop(lane)
            destination.remove_lane(lane)
            self._feed(destination)  # its other lanes may have the places that this one left
            if seconds is not None:
                self._timetable.add(lane, trio.current_time() + max(seconds, CONTENDED_WAIT))

    async def _load(self, claims: list[Claim], term: Term) -> None:
        now = trio.current_time()
        prefetch = [c.size <= LARGEST_PREFETCH and self._prefetch.try_take(c.size) for c in claims]
        try:
            loaded = await queue.load(self._database, claims, prefetch)
        except StorageError:
            self._prefetch.give_back(
                sum(c.size for c, p in zip(claims, prefetch, strict=True) if p)
            )
            raise
        for claim, prefetched in zip(claims, prefetch, strict=True):
            if message := loaded.get(claim.id):
                job = Job(claim.lane, message, claim.size, now - claim.age, term, prefetched)
                self._held.add(job)
                self._due[claim.lane].accept(job)
            elif prefetched:
                self._prefetch.give_back(claim.size)

    def _feed(self, destination: Destination) -> None:
        self._hungry[destination] = None
        self._woken.set()

    def _forget(self, job: Job) -> None:
        self._held.remove(job)
        if job.prefetched:
            self._prefetch.give_back(job.size)

    def _give_back(self, job: Job) -> None:
        self._forget(job)
        self._must_release = True
        self._woken.set()

    async def _wind_down(self) -> None:
        """Sessions get a moment to finish. Those that await the reply to a dot get much longer."""
        limit = self._depot.settings.delivery.drain
        self._nursery.cancel_scope.relative_deadline = limit
        for destination in self._destinations.values():
            destination.drain()
        await trio.sleep(min(GRACE_SECONDS, limit / 2))
        for destination in self._destinations.values():
            destination.interrupt()
