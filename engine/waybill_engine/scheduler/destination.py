"""Running the SMTP sessions of one destination, and handing claimed mail to them."""

import math
from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import structlog
import trio

from waybill_engine import metrics
from waybill_engine.concurrency.memory_budget import MemoryBudget
from waybill_engine.concurrency.wakeup import Wakeup
from waybill_engine.config.refusals import Category, Scope
from waybill_engine.delivery import ledger_entries
from waybill_engine.delivery.attempt import Attempt
from waybill_engine.delivery.job import DeliveryContext, Job
from waybill_engine.delivery.session import Session
from waybill_engine.failures.classify import Diagnosis
from waybill_engine.failures.outcomes import trouble_in
from waybill_engine.routing.router import SIMULATOR
from waybill_engine.routing.sources import Source
from waybill_engine.scheduler.health import HealthTracker
from waybill_engine.scheduler.lanes import RoundRobin
from waybill_engine.scheduler.limits import DeliveryLimits, Placement, place
from waybill_engine.scheduler.sender_holds import Origin, SenderHold, SenderHolds
from waybill_engine.scheduler.session_slots import SessionSlots
from waybill_engine.scheduler.shaping import RateLimiter
from waybill_engine.smtp.client import Result, Stage
from waybill_engine.smtp.client_connection import Peer
from waybill_storage.queue.claims import Lane
from waybill_storage.queue.destinations import EgressPath

log = structlog.get_logger()

READY_PER_SESSION = 2
READY_SECONDS = 0.25  # a domain with a rate limit claims this many seconds of mail ahead
OPENING_SECONDS = 10.0  # how long a refused connection waits to see if the others succeed
IDLE_SECONDS = 60.0  # how long an unused destination remembers what it has learnt


class SchedulerCallbacks(NamedTuple):
    """How a destination reports to its scheduler. None of these may block."""

    needs_mail: Callable[["Destination"], None]
    suspended: Callable[["Destination"], None]
    retired: Callable[["Destination"], None]
    done: Callable[[Job], None]  # its outcome was submitted to the ledger
    released: Callable[[Job], None]  # it was not attempted, so its claim must be given back
    postponed: Callable[[Job, SenderHold, str], None]  # released, to wait with others like it
    rerouted: Callable[[Lane], None]  # its domain now belongs to another destination


@dataclass(slots=True, eq=False)
class _DomainState:
    """The limits and usage of one recipient domain within a destination."""

    limits: DeliveryLimits
    rate_limiter: RateLimiter
    sessions: int = 0  # sessions whose current or last message is for this domain

    @property
    def max_ready(self) -> int:
        limit, rate = self.limits.connections * READY_PER_SESSION, self.limits.rate
        return (
            min(limit, math.ceil(READY_SECONDS * rate.count / rate.seconds) + 1) if rate else limit
        )

    @property
    def rate_limited(self) -> bool:
        return trio.current_time() < self.rate_limiter.ready_at


@dataclass(slots=True, eq=False)
class _SessionState:
    """A session as its destination sees it."""

    session: Session
    job: Job | None = None
    domain: _DomainState | None = None
    attempt: Attempt | None = None
    leaving: bool = False
    woken: Wakeup = field(default_factory=Wakeup)
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)


class Destination:
    """Sends mail to one destination from one source address, within its limits.

    The scheduler starts `run`, and calls the other public methods, none of which blocks. `run`
    starts a task for each session. Every job given to `accept` is reported back through `done` or
    `released`, unless `run` is cancelled while the job still waits for a session. Cancelling `run`
    cancels every session, even one that has sent its final dot; `drain` and then `interrupt` is the
    safe way to stop.
    """

    def __init__(
        self,
        placement: Placement,
        source: Source,
        context: DeliveryContext,
        slots: SessionSlots,
        callbacks: SchedulerCallbacks,
    ) -> None:
        self.path = EgressPath(placement.destination, source.name)
        self.health = HealthTracker(placement.limits.connections, context.settings.delivery)
        self.holds = SenderHolds(context.settings.delivery)
        self.source = source
        self._context = context
        self._slots = slots
        self._callbacks = callbacks
        self._rate_limiter = RateLimiter(placement.limits.rate)
        # Only a share of the node's budget, so that one slow server cannot use all of it.
        self._memory = MemoryBudget(context.memory.size // 4)
        self._domains: dict[str, _DomainState] = {}
        self._lanes: dict[int, RoundRobin] = defaultdict(RoundRobin)
        self._ready: list[Job] = []
        self._sessions: set[_SessionState] = set()
        self._idle: list[_SessionState] = []
        self._changed = Wakeup()
        self._dispatched_at = -math.inf
        self._draining = False

    @property
    def suspended(self) -> bool:
        return trio.current_time() < self.health.breaker.until

    @property
    def lanes(self) -> list[Lane]:
        return [lane for lanes in self._lanes.values() for lane in lanes]

    def add_lane(self, lane: Lane, placement: Placement) -> None:
        if lane.domain not in self._domains:
            limits = placement.domain_limits
            self._domains[lane.domain] = _DomainState(limits, RateLimiter(limits.rate))
        self.health.window.raise_ceiling(placement.limits.connections)
        self._lanes[lane.priority].add(lane)
        self._callbacks.needs_mail(self)

    def remove_lane(self, lane: Lane) -> None:
        self._lanes[lane.priority].remove(lane)
        self._changed.set()

    def wanted(self) -> Counter[Lane]:
        """Return how many messages to claim from each lane, the most urgent lanes first.

        The total is only a little more than the sessions can start.
        """
        if self.suspended:
            return Counter()
        width = min(self.health.width, max(len(self._sessions) + self._slots.free, 1))
        wanted: Counter[Lane] = Counter()
        for priority in sorted(self._lanes):
            ahead = Counter(job.lane.domain for job in self._ready if job.lane.priority <= priority)
            for lane, count in wanted.items():
                ahead[lane.domain] += count
            wanted += self._deal(self._lanes[priority], width * READY_PER_SESSION, ahead)
        return wanted

    def _deal(self, lanes: RoundRobin, room: int, ahead: Counter[str]) -> Counter[Lane]:
        def take(lane: Lane) -> bool:
            if ahead[lane.domain] >= self._domains[lane.domain].max_ready:
                return False
            ahead[lane.domain] += 1
            return True

        # Mail that waits for its own domain's rate must not keep other domains out.
        taken = sum(count for name, count in ahead.items() if not self._domains[name].rate_limited)
        return lanes.deal(room - taken, take)

    def accept(self, job: Job) -> None:
        """Queue a claimed message for a session, or release it if delivery is suspended."""
        if self.suspended:
            self._callbacks.released(job)
        elif hold := self.holds.hold_on(_origin(job), trio.current_time()):
            self._callbacks.postponed(job, hold, self.path.destination)
            self._callbacks.needs_mail(self)
        else:
            insort(self._ready, job, key=lambda job: job.lane.priority)
            self._changed.set()
            if self._domains[job.lane.domain].rate_limited:
                self._callbacks.needs_mail(self)

    def recall(self) -> None:
        """Give back the mail that no session has started."""
        while self._ready:
            self._callbacks.released(self._ready.pop())
        self._changed.set()

    def drain(self) -> None:
        """Start no more attempts, and let `run` return when the sessions have ended."""
        self._draining = True
        self._stop_starting()

    def _stop_starting(self) -> None:
        self.recall()
        for state in self._idle:
            state.woken.set()

    def interrupt(self) -> None:
        """Stop every session that can stop without risking a duplicate."""
        for state in self._sessions:
            if not (state.attempt and state.attempt.past_the_dot):
                state.scope.cancel()

    async def run(self) -> None:
        """Start sessions and give them mail, until drained or idle for a long time."""
        async with trio.open_nursery() as sessions:
            while not self._draining:
                self._changed.clear()
                await self._dispatch(sessions)
                busy = self._busy
                with trio.move_on_at(self._next_start() if busy else self._retire_at()) as wait:
                    await self._changed.wait()
                if wait.cancelled_caught and not busy and not self._busy:
                    self._callbacks.retired(self)
                    return

    @property
    def _busy(self) -> bool:
        return bool(self._sessions or self._ready or any(self._lanes.values()))

    def _retire_at(self) -> float:
        limiters = [self._rate_limiter, *(domain.rate_limiter for domain in self._domains.values())]
        idle_from = max(trio.current_time(), self.health.breaker.until, self.holds.last_until)
        return max(idle_from + IDLE_SECONDS, *(rate_limiter.ready_at for rate_limiter in limiters))

    def _next_start(self) -> float:
        """Return the time at which a rate limit next allows a waiting message to start."""
        times = (self._start_time(job) for job in self._ready)
        return min((time for time in times if time > self._dispatched_at), default=math.inf)

    def _start_time(self, job: Job) -> float:
        return max(
            self._rate_limiter.ready_at, self._domains[job.lane.domain].rate_limiter.ready_at
        )

    async def _dispatch(self, sessions: trio.Nursery) -> None:
        self._dispatched_at = trio.current_time()
        for state in reversed(self._idle[:]):
            if self._ready and self._assign(state):
                self._idle.remove(state)
                state.woken.set()
        while len(self._sessions) < self.health.width and self._next_for(None):
            await self._slots.acquire()
            if self._assign(state := _SessionState(Session(self._context, self.source))):
                self._sessions.add(state)
                sessions.start_soon(self._serve, state)
            else:
                self._slots.release()

    def _next_for(self, current_domain: _DomainState | None) -> Job | None:
        now = trio.current_time()
        for job in self._ready:
            domain = self._domains[job.lane.domain]
            has_room = domain is current_domain or domain.sessions < domain.limits.connections
            if has_room and self._start_time(job) <= now:
                return job
        return None

    def _assign(self, state: _SessionState) -> bool:
        state.job = job = self._next_for(state.domain)
        if job is None:
            return False
        self._ready.remove(job)
        self._set_domain(state, domain := self._domains[job.lane.domain])
        self._rate_limiter.spend(now := trio.current_time())
        domain.rate_limiter.spend(now)
        self._callbacks.needs_mail(self)
        return True

    def _set_domain(self, state: _SessionState, domain: _DomainState | None) -> None:
        if state.domain is domain:
            return
        if state.domain:
            state.domain.sessions -= 1
            self._changed.set()
        if domain:
            domain.sessions += 1
        state.domain = domain

    async def _serve(self, state: _SessionState) -> None:
        """Deliver for as long as the connection lasts and there is mail for it."""
        try:
            with state.scope, metrics.SESSIONS.track_inprogress():
                try:
                    while state.job:
                        await self._deliver(state, state.job)
                        state.job = state.attempt = None
                        if self._can_reuse(state) and not self._assign(state):
                            await self._wait_idle(state)
                finally:
                    state.leaving = True
                    state.session.connect_finished.set()
                    await state.session.hang_up()
        finally:
            if state.job:
                self._callbacks.released(state.job)
            self._set_domain(state, None)
            self._sessions.remove(state)
            self._slots.release()

    async def _deliver(self, state: _SessionState, job: Job) -> None:
        message = job.message
        if await self._is_rerouted(job.lane) or not job.lease.valid:
            self._callbacks.released(job)
            return
        if message.suppression:
            detail = {"reason": "suppressed", "suppression": message.suppression}
            entry = ledger_entries.withdrawn(message.account_ref, message.id, "rejected", detail)
            await self._context.ledger.submit(entry).wait()
        else:
            state.attempt = attempt = Attempt(job, self._context, self._memory)
            result = await state.session.deliver(attempt)
            if await self._hit_connection_limit(attempt, result):
                self.health.record_connection_limit(result, self._active_sessions)
                self.accept(job)
                return
            classifier = self._context.classifier
            diagnosis = None if result.delivered else classifier.diagnose(result, attempt.provider)
            held_back = self._update_health(attempt, result, diagnosis)
            await attempt.close(result, diagnosis, held_back=held_back)
            if diagnosis and diagnosis.category is Category.TLS:
                await state.session.hang_up()  # the next connection may manage STARTTLS
        self._callbacks.done(job)

    async def _is_rerouted(self, lane: Lane) -> bool:
        """Return whether the lane now belongs to another destination, and if so report it.

        An MX record may change, or start to resolve, while its lane is served here.
        """
        route = await self._context.router.route(lane.domain)
        if (
            route.failure
            or place(route, self._context.settings).destination == self.path.destination
        ):
            return False
        self._callbacks.rerouted(lane)
        return True

    async def _hit_connection_limit(self, attempt: Attempt, result: Result) -> bool:
        """Return whether this connection failed while another to the same host works.

        That does not count as an attempt: the message waits for a working connection.
        """
        if attempt.opened or attempt.peer is None or result.stage is Stage.TLS or result.ours:
            return False
        # A refusal arrives faster than a greeting, so wait for the connections still opening.
        with trio.move_on_after(OPENING_SECONDS):
            for state in list(self._sessions):
                if not self._is_connected_to(attempt.peer):
                    await state.session.connect_finished.wait()
        return self._is_connected_to(attempt.peer) and not self._draining

    def _is_connected_to(self, peer: Peer) -> bool:
        working = (state.session.connection for state in self._sessions if not state.leaving)
        return any(c and c.greeted and c.peer.endpoint == peer.endpoint for c in working)

    def _update_health(self, attempt: Attempt, result: Result, diagnosis: Diagnosis | None) -> bool:
        """Update the destination's health from a result.

        Return True if the refusal is part of a block on the source or the sending domain, so that
        the message is deferred instead of bounced.
        """
        job = attempt.job
        if job.lane.domain == SIMULATOR:
            return False
        health, width, now = self.health, self.health.width, trio.current_time()
        trouble = None
        if diagnosis is None:
            self.holds.record_delivery(_origin(job), now)
        elif diagnosis.scope is not Scope.OURSELVES:
            trouble = trouble_in(result, diagnosis, at_provider=attempt.provider is not None)
            health.last_error = str(result)
        if trouble is None or not trouble.concerns_the_source:
            health.observe(result, now)
        elif health.record_failure(trouble, job.message.id, self._active_sessions, now):
            log.warning("destination.suspended", **self.path._asdict(), cause=trouble.value)
            self._stop_starting()  # an idle connection would be a second probe
            self._callbacks.suspended(self)
        if health.width > width:
            self._changed.set()
        self._callbacks.needs_mail(self)
        if trouble is None or trouble.concerns_the_source:
            return trouble is not None and health.breaker.tripped
        if self.holds.record_refusal(trouble, origin := _origin(job), job.message.id, now):
            account = job.message.account_ref.id
            log.warning("sender.held", **self.path._asdict(), account=account, cause=trouble.value)
            waiting, self._ready = self._ready, []
            for each in waiting:
                self.accept(each)
        return trouble.spares_the_message and self.holds.is_established(trouble, origin)

    @property
    def _active_sessions(self) -> int:
        return sum(not state.leaving for state in self._sessions)

    def _can_reuse(self, state: _SessionState) -> bool:
        assert state.domain is not None
        connection = state.session.connection
        return (
            not (self._draining or self.suspended)
            and (
                len(self._sessions) <= self.health.width
                or self._active_sessions <= self.health.width
            )
            and connection is not None
            and connection.reusable
            and connection.transactions < state.domain.limits.messages_per_connection
        )

    async def _wait_idle(self, state: _SessionState) -> None:
        state.woken.clear()
        self._idle.append(state)
        if self._ready:  # a limit delays the waiting mail, so `run` must set a timer for it
            self._changed.set()
        try:
            await self._slots.idle(state.woken, self._context.settings.delivery.keep_idle)
        finally:
            if state.job is None:
                self._idle.remove(state)


def _origin(job: Job) -> Origin:
    return Origin(job.lane.account, job.lane.priority, job.message.sending_domain)
