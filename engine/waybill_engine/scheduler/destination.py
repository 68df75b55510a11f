"""One destination as it is served from one source: its lanes, its claimed mail and its limits.

It does no I/O and reads no clock. Only the scheduler's core changes it.
"""

import math
from bisect import insort_left, insort_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from waybill_engine.concurrency.fair_share import Share
from waybill_engine.config.settings import DeliverySettings
from waybill_engine.delivery.job import Job
from waybill_engine.routing.mx import Route
from waybill_engine.routing.sources import Source
from waybill_engine.scheduler.health import HealthTracker
from waybill_engine.scheduler.lanes import RoundRobin, share_of
from waybill_engine.scheduler.limits import DeliveryLimits, Placement
from waybill_engine.scheduler.sender_holds import SenderHolds
from waybill_engine.scheduler.shaping import RateLimiter
from waybill_storage.queue.claims import Lane
from waybill_storage.queue.destinations import DestinationHealth, EgressPath

MAX_UNUSED_DOMAINS = 200
READY_PER_SESSION = 2
READY_SECONDS = 0.25  # a domain with a rate limit claims this many seconds of mail ahead


class Routing(NamedTuple):
    """What a look-up found for a domain."""

    route: Route
    placement: Placement


@dataclass(slots=True, eq=False)
class DomainState:
    """One recipient domain within a destination."""

    destination: "Destination"
    routing: Routing
    rate_limiter: RateLimiter
    review: int  # the review during which it was placed here
    applied: DeliveryLimits  # those for which its rate limiter and its sessions were started
    routing_used: bool = False
    sessions: int = 0  # sessions whose current or last message is for this domain
    lanes: int = 0
    ready: int = 0

    @property
    def max_ready(self) -> int:
        connections, _, rate = self.routing.placement.domain_limits
        limit = connections * READY_PER_SESSION
        return (
            min(limit, math.ceil(READY_SECONDS * rate.count / rate.seconds) + 1) if rate else limit
        )

    def is_stale(self, now: float) -> bool:
        """A look-up serves at least one message, however slow it was and however short its TTL."""
        return self.routing_used and now >= self.routing.route.expires


@dataclass(slots=True, eq=False)
class Slot:
    """A session, as the scheduler counts it."""

    destination: "Destination"
    share: Share  # of its current or last message
    domain: DomainState | None = None
    messages: int = 0
    leaving: bool = False

    @property
    def limits(self) -> DeliveryLimits:
        assert self.domain is not None
        return self.domain.routing.placement.domain_limits


class Destination:
    def __init__(self, placement: Placement, source: Source, settings: DeliverySettings) -> None:
        self.path = EgressPath(placement.destination, source.name)
        self.source = source
        self.health = HealthTracker(placement.limits.connections, settings)
        self.holds = SenderHolds(settings)
        self.reported: DestinationHealth | None = None
        self.domains: dict[str, DomainState] = {}
        self.unused_domains: dict[str, None] = {}  # those with no mail, the longest unused first
        self.ready: list[Job] = []  # claimed and not started, the most urgent first
        self.slots: set[Slot] = set()
        self.idle: list[Slot] = []
        self._lanes: dict[int, RoundRobin] = defaultdict(RoundRobin)
        self._rate_limiter = RateLimiter(placement.limits.rate)
        self._limited_until = -math.inf
        self._limits = placement.limits
        self.has_old_settings = False

    def admit(self, name: str, routing: Routing, source: Source, review: int) -> bool:
        """Add a domain, or place it again. Return whether the open sessions follow old settings."""
        limits, own = routing.placement.limits, routing.placement.domain_limits
        changed = self.has_old_settings and (limits, source) != (self._limits, self.source)
        self.has_old_settings = False
        if changed:
            self._limits, self.source = limits, source
            self._rate_limiter = self._rate_limiter.changed_to(limits.rate)
            self.health.window.set_ceiling(limits.connections)
        self.health.window.raise_ceiling(limits.connections)
        if not (domain := self.domains.get(name)):
            domain = self.domains[name] = DomainState(
                self, routing, RateLimiter(own.rate), review, own
            )
        domain.review = review
        if domain.applied != own:
            domain.applied, domain.rate_limiter = own, domain.rate_limiter.changed_to(own.rate)
            changed = True
        if changed:
            limiters = (self._rate_limiter, *(each.rate_limiter for each in self.domains.values()))
            self._limited_until = max(limiter.ready_at for limiter in limiters)
        return changed

    @property
    def active_sessions(self) -> int:
        return sum(not slot.leaving for slot in self.slots)

    @property
    def has_lanes(self) -> bool:
        return any(self._lanes.values())

    @property
    def busy(self) -> bool:
        return bool(self.slots or self.ready) or self.has_lanes

    @property
    def limited_until(self) -> float:
        """Until when forgetting this destination could let mail pass a limit or a hold."""
        return max(self._limited_until, self.health.breaker.until, self.holds.last_until)

    def is_suspended(self, now: float) -> bool:
        return now < self.health.breaker.until

    @property
    def lanes(self) -> list[Lane]:
        return [lane for lanes in self._lanes.values() for lane in lanes]

    def spare_domains(self, now: float) -> list[str]:
        """Return unused domains beyond those worth keeping, if no limit needs them remembered."""
        extra = min(len(self.unused_domains) - MAX_UNUSED_DOMAINS, 10)
        spare = []
        for name in list(islice(self.unused_domains, max(extra, 0))):
            domain = self.domains[name]
            if domain.rate_limiter.ready_at <= now and not domain.sessions:
                spare.append(name)
            else:
                self.unused_domains[name] = self.unused_domains.pop(name)
        return spare

    def waiting_shares(self) -> set[Share]:
        shares = {share_of(job.lane) for job in self.ready}
        return shares | {Share(a, p) for p, lanes in self._lanes.items() for a in lanes.accounts}

    def add_lane(self, lane: Lane) -> None:
        self._lanes[lane.priority].add(lane)
        self._use(lane.domain, lanes=1)

    def remove_lane(self, lane: Lane) -> None:
        self._lanes[lane.priority].remove(lane)
        self._use(lane.domain, lanes=-1)

    def add_job(self, job: Job, *, first: bool = False) -> None:
        insort = insort_left if first else insort_right
        insort(self.ready, job, key=lambda job: job.lane.priority)
        self._use(job.lane.domain, ready=1)

    def remove_jobs(self, unwanted: Callable[[Job], bool] = lambda _: True) -> list[Job]:
        removed = [job for job in self.ready if unwanted(job)]
        for job in removed:
            self.ready.remove(job)
            self._use(job.lane.domain, ready=-1)
        return removed

    def _use(self, name: str, *, lanes: int = 0, ready: int = 0) -> None:
        domain = self.domains[name]
        domain.lanes += lanes
        domain.ready += ready
        if domain.lanes or domain.ready:
            self.unused_domains.pop(name, None)
        else:
            self.unused_domains[name] = None

    def wanted(self, free_slots: int, now: float) -> Counter[Lane]:
        """Return how many messages to claim from each lane, the most urgent lanes first.

        The total is only a little more than the sessions can start.
        """
        wanted: Counter[Lane] = Counter()
        if self.is_suspended(now):
            return wanted
        room = READY_PER_SESSION * min(self.health.width, max(len(self.slots) + free_slots, 1))
        for priority in sorted(self._lanes):
            if lanes := self._lanes[priority]:
                ahead = Counter(j.lane.domain for j in self.ready if j.lane.priority <= priority)
                for lane, count in wanted.items():
                    ahead[lane.domain] += count
                wanted.update(self._deal(lanes, room, ahead, now))
        if self.ready and not self.active_sessions:
            # What is ready may be of a share that can open no session. So each must have some.
            served = {share_of(lane) for lane in (*wanted, *(job.lane for job in self.ready))}
            others = {share_of(lane): lane for lane in self.lanes if share_of(lane) not in served}
            wanted.update(others.values())
        return wanted

    def _deal(self, lanes: RoundRobin, room: int, ahead: Counter[str], now: float) -> Counter[Lane]:
        def take(lane: Lane) -> bool:
            if ahead[lane.domain] >= self.domains[lane.domain].max_ready:
                return False
            ahead[lane.domain] += 1
            return True

        # Mail that waits for its own domain's rate must not keep other domains out.
        taken = sum(
            n for name, n in ahead.items() if self.domains[name].rate_limiter.ready_at <= now
        )
        return lanes.deal(room - taken, take)

    def startable(self, now: float, slot: Slot | None = None) -> Iterator[Job]:
        """Yield the ready mail that the limits let `slot`, or a new session, start now."""
        if now < self._rate_limiter.ready_at:
            return
        for job in self.ready:
            domain = self.domains[job.lane.domain]
            limit = domain.routing.placement.domain_limits.connections
            has_room = domain.sessions < limit or (slot is not None and slot.domain is domain)
            if has_room and domain.rate_limiter.ready_at <= now and not domain.is_stale(now):
                yield job

    def next_start(self, now: float) -> float:
        """Return the time at which a rate limit or a suspension next lets mail start."""
        if self.is_suspended(now):
            return self.health.breaker.until
        if self._limited_until <= now:
            return math.inf
        shared = self._rate_limiter.ready_at
        times = (max(shared, self.domains[j.lane.domain].rate_limiter.ready_at) for j in self.ready)
        return min((time for time in times if time > now), default=math.inf)

    def start(self, slot: Slot, job: Job, now: float) -> Route:
        self.ready.remove(job)
        self._use(job.lane.domain, ready=-1)
        domain = self.domains[job.lane.domain]
        self.move(slot, domain)
        domain.routing_used = True
        slot.messages += 1
        for rate_limiter in (self._rate_limiter, domain.rate_limiter):
            rate_limiter.spend(now)
            self._limited_until = max(self._limited_until, rate_limiter.ready_at)
        return domain.routing.route

    def move(self, slot: Slot, domain: DomainState | None) -> None:
        if slot.domain:
            slot.domain.sessions -= 1
        if domain:
            domain.sessions += 1
        slot.domain = domain
