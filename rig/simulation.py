"""The scheduler's core on a mock clock, with a queue, DNS and receivers that exist only as delays.

It checks every limit each time that something starts.
"""

import heapq
import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from itertools import count
from typing import NamedTuple
from uuid import UUID

from waybill_engine.concurrency.fair_share import FairShare
from waybill_engine.config.settings import Settings
from waybill_engine.delivery.job import Job
from waybill_engine.failures.classify import Classifier
from waybill_engine.lease import NodeLease
from waybill_engine.routing.mx import Exchanger, Route
from waybill_engine.routing.sources import Source
from waybill_engine.scheduler.core import Assignment, SchedulerCore
from waybill_engine.scheduler.destination import Routing, Slot
from waybill_engine.scheduler.limits import place
from waybill_engine.scheduler.slots import Stall
from waybill_engine.smtp.client import Result, Stage
from waybill_engine.smtp.replies import Reply
from waybill_storage.ledger.chain import AccountRef
from waybill_storage.queue.claims import Claimed, Lane

TURN_SECONDS = 0.001
QUERY_SECONDS = 0.005
SILENT_SECONDS = 300.0

_SOURCE = Source("default", "mta.example.com")
_LEASE = NodeLease(UUID(int=0), math.inf)
_DELIVERED = Result(Stage.MESSAGE, Reply(250, (b"Ok",)))
_SILENCE = Result(Stage.GREETING, error="timed out")


class World(NamedTuple):
    """How each domain behaves."""

    dns_seconds: Callable[[str], float] = lambda _: 0.01
    reply_seconds: Callable[[str], float] = lambda _: 0.05  # SILENT_SECONDS never greets
    provider: Callable[[str], str | None] = lambda _: None


class Simulation:
    def __init__(self, world: World, settings: Settings, max_lookups: int = 500) -> None:
        self.now = 0.0
        self.core = SchedulerCore(settings.delivery, max_lookups, settings.delivery.max_sessions)
        self.waits: dict[UUID, float] = {}  # from when a message was sent until its attempt ended
        self.starts: dict[str, list[float]] = defaultdict(list)
        self.lookups = Counter[str]()
        self.peak_destinations = self.yields = 0
        self._world, self._settings, self._max_lookups = world, settings, max_lookups
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._numbers = count()
        self._queue: dict[Lane, deque[UUID]] = defaultdict(deque)
        self._sent_at: dict[UUID, float] = {}
        self._busy: dict[Slot, tuple[Assignment, float]] = {}
        self._open: set[Slot] = set()
        self._connections = Counter[str]()
        self._looking_up = 0
        self._querying = False

    def send(self, lane: Lane, at: float = 0.0) -> UUID:
        id = UUID(int=next(self._numbers))

        def accept() -> None:
            self._sent_at[id] = self.now
            self._queue[lane].append(id)
            self.core.lane_due(lane, self.now, self.now)

        self._after(at - self.now, accept)
        return id

    def run(self, until: float = math.inf) -> None:
        """Run until nothing more can happen, or until the clock passes `until`."""
        check_at = self.now
        while self.now < until:
            while self._events and self._events[0][0] <= self.now:
                heapq.heappop(self._events)[2]()
            if self.now >= check_at:
                check_at = self.now + 0.25
                self._take_back()
            next_at = self._decide()
            next_at = min(next_at, self._events[0][0] if self._events else math.inf)
            if next_at == math.inf:
                return
            self.now = max(
                min(next_at, check_at if self._busy else math.inf), self.now + TURN_SECONDS
            )

    def _after(self, seconds: float, event: Callable[[], None]) -> None:
        heapq.heappush(self._events, (self.now + seconds, next(self._numbers), event))

    def _decide(self) -> float:
        core = self.core
        decisions = core.decide(self.now)
        for domain in decisions.look_up:
            self._look_up(domain)
        for assignment in decisions.start:
            self._start(assignment)
        for slot in decisions.close:
            self._close(slot)
        if not self._querying and (core.unplaced or core.needs_mail or core.returned):
            self._querying = True
            self._after(QUERY_SECONDS, self._query)
        self.peak_destinations = max(self.peak_destinations, len(core.destinations))
        return self.now if decisions.close else decisions.next_at

    def _look_up(self, domain: str) -> None:
        self._looking_up += 1
        self.lookups[domain] += 1
        assert self._looking_up <= self._max_lookups

        def answer() -> None:
            self._looking_up -= 1
            hosts, provider = (Exchanger(0, f"mx.{domain}"),), self._world.provider(domain)
            route = Route(domain, hosts, provider=provider, expires=self.now + 3600)
            self.core.looked_up(domain, Routing(route, place(route, self._settings)), self.now)

        self._after(self._world.dns_seconds(domain), answer)

    def _query(self) -> None:
        core, self._querying = self.core, False
        core.retired.clear()
        core.unreported.clear()
        while core.returned:
            job = core.returned.pop().job
            self._queue[job.lane].appendleft(job.message.id)
            core.lane_due(job.lane, self.now, self.now)
        while core.unplaced:
            core.leased(*core.unplaced.popitem(), _SOURCE, self.now)
        for _, wanted in core.claims_wanted(self.now):
            for lane, most in wanted.items():
                for _ in range(min(most, len(self._queue[lane]))):
                    core.claimed(_job(lane, self._queue[lane].popleft()), self.now)
            core.claim_ended({x: 0 if self._queue[x] else None for x in wanted}, set(), self.now)

    def _start(self, assignment: Assignment) -> None:
        slot, job, route = assignment
        name, limits, _, _ = place(route, self._settings)
        self._connections[name] += slot not in self._open
        self._open.add(slot)
        assert slot not in self._busy and self._connections[name] <= limits.connections
        assert len(self._open) <= self._settings.delivery.max_sessions
        assert slot.messages <= limits.messages_per_connection
        self.starts[name].append(self.now)
        self._busy[slot] = assignment, self.now
        seconds = self._world.reply_seconds(job.lane.domain)
        self._after(seconds, lambda: self._end(assignment, seconds < SILENT_SECONDS))

    def _end(self, assignment: Assignment, delivered: bool) -> None:
        slot, job, _ = assignment
        if self._busy.pop(slot, None) is None:  # it was taken back
            return
        assert job.message.id not in self.waits
        self.waits[job.message.id] = self.now - self._sent_at[job.message.id]
        result = _DELIVERED if delivered else _SILENCE
        diagnosis = None if delivered else Classifier().diagnose(result)
        self.core.attempt_ended(assignment, result, diagnosis, self.now)
        if following := self.core.next_for(slot, slot.messages if delivered else None, self.now):
            self._start(following)
        elif slot.leaving:
            self._close(slot)

    def _close(self, slot: Slot) -> None:
        self._open.remove(slot)
        self._connections[slot.destination.path.destination] -= 1
        self.core.session_closed(slot)

    def _take_back(self) -> None:
        if not self.core.slots.is_short:
            return
        waiting = ((slot, self.now - began) for slot, (_, began) in self._busy.items())
        stalls = [Stall(slot, seconds, False, 0) for slot, seconds in waiting if seconds >= 0.5]
        for slot in self.core.take_back(stalls, FairShare(1)):
            self.yields += 1
            self.core.give_back(self._busy.pop(slot)[0].job)
            self._close(slot)


def _job(lane: Lane, id: UUID) -> Job:
    address, account = f"a@{lane.domain}", AccountRef(lane.account, "acc")
    message = Claimed(
        id, account, id, address, address, "example.com", 0, False, False, None, False, None, None
    )
    return Job(lane, message, 1000, 0.0, _LEASE, False)
