"""The scheduler's core. It is told what has happened, and says what to do next.

It does no I/O, reads no clock and never blocks, so any task may call it at any point. Work flows
one way:

    timetable → look-up → lease → destination → claim → ready → session

A lane leaves the timetable when it is due, and stays with its destination until a claim finds it
empty. Each step takes on work only when the next has room, so a backlog stays in the database.
"""

import math
from collections import OrderedDict, defaultdict
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from waybill_engine.concurrency.fair_share import FairShare
from waybill_engine.config.refusals import Scope
from waybill_engine.config.settings import DeliverySettings
from waybill_engine.delivery.job import Job
from waybill_engine.failures.classify import Diagnosis
from waybill_engine.failures.outcomes import Trouble, trouble_in
from waybill_engine.routing.mx import Route
from waybill_engine.routing.router import SIMULATOR
from waybill_engine.routing.sources import Source
from waybill_engine.scheduler.destination import Destination, DomainState, Routing, Slot
from waybill_engine.scheduler.lanes import Timetable, share_of
from waybill_engine.scheduler.lookups import Lookups
from waybill_engine.scheduler.ownership import Ownership
from waybill_engine.scheduler.pacer import StartPacer
from waybill_engine.scheduler.sender_holds import Origin, SenderHold
from waybill_engine.scheduler.slots import Slots, Stall, holding_needed_bytes
from waybill_engine.smtp.client import Result
from waybill_storage.queue.claims import Lane
from waybill_storage.queue.destinations import EgressPath

LANES_PER_TURN = 1000
CLAIM_ROWS = 500
MAX_WAITING_FOR_THE_DATABASE = 256

CONTENDED_WAIT = 0.02  # a lane's due mail is locked by someone else
OWNER_SECONDS = 2.0  # how long a lane is left to the node that its domain hashes to
REMEMBER_SECONDS = 3600.0  # how long an unused destination remembers its failures
MAX_REMEMBERED = 5000


class Assignment(NamedTuple):
    slot: Slot
    job: Job
    route: Route


class Decisions(NamedTuple):
    look_up: list[str]
    start: list[Assignment]  # on a new session, or on one that is idle
    close: list[Slot]  # idle sessions
    next_at: float  # when to ask again, unless something happens first


class Returned(NamedTuple):
    """Claimed mail that goes back to the queue without an attempt."""

    job: Job
    hold: SenderHold | None = None  # what it must wait for, with other mail like it
    destination: str = ""


class Effect(NamedTuple):
    held_back: bool = False  # a 5xx is part of a block, so its message is deferred
    began: Trouble | None = None  # a suspension or a hold begins


class SchedulerCore:
    def __init__(self, settings: DeliverySettings, max_lookups: int, max_sessions: int) -> None:
        self.ownership = Ownership()
        self.lookups = Lookups(max_lookups)
        self.slots = Slots(max_sessions, settings.keep_idle)
        self.destinations: dict[EgressPath, Destination] = {}
        self.draining = False
        # Work for the database. Whoever does it takes it out.
        self.unplaced: dict[Lane, Routing] = {}
        self.returned: list[Returned] = []
        self.retired: set[EgressPath] = set()
        self.unreported: dict[EgressPath, Destination] = {}
        self.left_to_others: Timetable[Lane] = Timetable()

        self._settings = settings
        self._timetable: Timetable[Lane] = Timetable()
        self._domains: dict[tuple[str, str], DomainState] = {}
        self._served: dict[Lane, Destination] = {}
        self._noticed: set[Lane] = set()  # served lanes that got mail since their last claim began
        self._needing_mail: dict[Destination, None] = {}
        self._changed: dict[Destination, None] = {}
        self._timers: Timetable[Destination] = Timetable()
        self._remembered: OrderedDict[Destination, float] = OrderedDict()
        self._to_close: list[Slot] = []
        self._review = 0
        self._followers: set[Job] = set()  # those reserved since the last review
        self._pacer = StartPacer()

    # Lanes, on their way to a destination.

    def lane_due(self, lane: Lane, at: float, now: float) -> None:
        if at > now:
            self._timetable.add(lane, at)
            return
        self._pacer.saw_mail(share_of(lane), now)
        if lane in self._served:
            self._noticed.add(lane)
        elif domain := self._domains.get((lane.domain, lane.source)):
            if self._is_placed(domain) and now < domain.routing.route.expires:
                self._serve(lane, domain)
            else:
                self.lookups.add(lane)
        elif lane.domain == SIMULATOR or self.ownership.is_ours(lane, now):
            self.lookups.add(lane)
        else:
            self.left_to_others.add(lane, now + min(OWNER_SECONDS, self._settings.lease / 4))

    def adopt(self, lane: Lane, now: float) -> None:
        """Take up a lane whichever node it hashes to."""
        self.ownership.override(lane, ours=True, until=now + self._settings.lease)
        self.lane_due(lane, now, now)

    def cede(self, lane: Lane, now: float) -> None:
        """Leave a lane to the node that holds its destination, and look again if that one may have
        gone.
        """
        self.ownership.override(lane, ours=False, until=now + self._settings.lease / 2)
        self.left_to_others.add(lane, now + self._settings.lease / 2)

    def looked_up(self, name: str, routing: Routing, now: float) -> None:
        for lane in self.lookups.finish(name):
            domain = self._domains.get((name, lane.source))
            # A failed look-up moves nothing, so that the destination's other mail can go on.
            if domain and (routing.route.failure or _leads_to(routing, domain.destination)):
                placement = domain.routing.placement if routing.route.failure else routing.placement
                domain.routing, domain.routing_used = routing._replace(placement=placement), False
                self._changed[domain.destination] = None
                if self._is_placed(domain):
                    self._serve(lane, domain)
                else:
                    self.unplaced[lane] = domain.routing
            else:
                if domain:
                    self._evict(name, domain, now)
                self.unplaced[lane] = routing

    def leased(self, lane: Lane, routing: Routing, source: Source, now: float) -> None:
        """This node holds the lane's destination, and may send its mail from `source`."""
        key, placement = (lane.domain, lane.source), routing.placement
        if (domain := self._domains.get(key)) and not _leads_to(routing, domain.destination):
            self._evict(lane.domain, domain, now)
        self.retired.discard(path := EgressPath(placement.destination, source.name))
        if not (destination := self.destinations.get(path)):
            destination = self.destinations[path] = Destination(placement, source, self._settings)
        if destination.admit(lane.domain, routing, source, self._review):
            self._close_idle(destination)
            for slot in destination.slots:  # each ends after its message
                self.slots.dismiss(slot)
        self._domains[key] = domain = destination.domains[lane.domain]
        self.unreported[path] = destination
        self._serve(lane, domain)

    def _is_placed(self, domain: DomainState) -> bool:
        """Return whether a lane can join its destination with no new check of its source."""
        return domain.review == self._review and not domain.destination.source.is_capped

    def _serve(self, lane: Lane, domain: DomainState) -> None:
        if lane in self._served:
            self._noticed.add(lane)
        else:
            self._served[lane] = domain.destination
            domain.destination.add_lane(lane)
        self._needing_mail[domain.destination] = self._changed[domain.destination] = None

    def _stop_serving(self, lane: Lane) -> None:
        (destination := self._served.pop(lane)).remove_lane(lane)
        self._noticed.discard(lane)
        # The destination's other lanes may use the room that this one left.
        self._needing_mail[destination] = self._changed[destination] = None

    def _evict(self, name: str, domain: DomainState, now: float) -> None:
        """Take a domain out of a destination, because its MX has changed."""
        destination = domain.destination
        for lane in [lane for lane in destination.lanes if lane.domain == name]:
            self._stop_serving(lane)
            self._timetable.add(lane, now)
        self.returned += map(Returned, destination.remove_jobs(lambda job: job.lane.domain == name))
        self._forget_domain(name, destination)
        self._changed[destination] = None

    def _forget_domain(self, name: str, destination: Destination) -> None:
        del destination.domains[name]
        destination.unused_domains.pop(name, None)
        self._domains.pop((name, destination.path.source), None)

    # Claims.

    @property
    def needs_mail(self) -> bool:
        return bool(self._needing_mail) and not self.draining

    def claims_wanted(self, now: float) -> list[tuple[Source | None, dict[Lane, int]]]:
        """Return the claims to make: one for each source with a cap, and one for the rest."""
        claims: dict[Source | None, dict[Lane, int]] = defaultdict(dict)
        rows = 0
        while self.needs_mail and rows < CLAIM_ROWS:
            del self._needing_mail[destination := next(iter(self._needing_mail))]
            if wanted := destination.wanted(self.slots.shares.free, now):
                source = destination.source
                claims[source if source.is_capped else None].update(wanted)
                self._noticed.difference_update(wanted)
                rows += wanted.total()
        return list(claims.items())

    def provider_of(self, lane: Lane) -> str | None:
        domain = self._domains.get((lane.domain, lane.source))
        return domain.routing.route.provider if domain else None

    def claimed(self, job: Job, now: float, *, first: bool = False) -> None:
        """Make a job ready. One that comes back unsent goes `first`, so that it keeps its turn."""
        domain = self._domains.get((job.lane.domain, job.lane.source))
        if domain is None or self.draining or domain.destination.is_suspended(now):
            self.returned.append(Returned(job))
            return
        destination = domain.destination
        if hold := destination.holds.hold_on(_origin(job), now):
            self.returned.append(Returned(job, hold, destination.path.destination))
        else:
            destination.add_job(job, first=first)
        self._changed[destination] = None
        is_shared = not destination.slots and len(destination.waiting_shares()) > 1
        if hold or is_shared or now < domain.rate_limiter.ready_at:
            self._needing_mail[destination] = None

    def claim_ended(self, waits: Mapping[Lane, float | None], short: set[Lane], now: float) -> None:
        """Hear how long each lane must wait for more mail, and which gave less than was wanted."""
        for lane, seconds in waits.items():
            if lane not in self._served:
                continue
            if seconds is None or seconds > 0 or lane in short:
                was_noticed = lane in self._noticed
                self._stop_serving(lane)
                if was_noticed:
                    self.lane_due(lane, now, now)
                if seconds is not None:
                    self._timetable.add(lane, now + max(seconds, CONTENDED_WAIT))

    def give_back(self, job: Job) -> None:
        self.returned.append(Returned(job))
        if destination := self._served.get(job.lane):
            self._needing_mail[destination] = None

    # Sessions.

    def attempt_ended(
        self, assignment: Assignment, result: Result, diagnosis: Diagnosis | None, now: float
    ) -> Effect:
        """Judge the destination by a result. Only a delivery has no diagnosis."""
        slot, job, route = assignment
        destination, origin = slot.destination, _origin(job)
        health, holds = destination.health, destination.holds
        if job.lane.domain == SIMULATOR or (diagnosis and diagnosis.scope is Scope.OURSELVES):
            return Effect()
        before = health.width, health.breaker.tripped
        trouble = diagnosis and trouble_in(result, diagnosis, at_provider=bool(route.provider))
        if diagnosis:
            health.last_error = str(result)
        else:
            holds.record_delivery(origin, now)
        if trouble is None or not trouble.concerns_the_source:
            health.observe(result, now)
        if diagnosis or before != (health.width, health.breaker.tripped):
            self._health_changed(destination)
        if trouble is None:
            return Effect()
        if trouble.concerns_the_source:
            began = health.record_failure(trouble, job.message.id, destination.active_sessions, now)
            if began:
                self._stop_starting(destination)  # an idle connection would be a second probe
            return Effect(health.breaker.tripped, trouble if began else None)
        if began := holds.record_refusal(trouble, origin, job.message.id, now):
            for each in destination.remove_jobs():
                self.claimed(each, now)
        held_back = trouble.spares_the_message and holds.is_established(trouble, origin)
        return Effect(held_back, trouble if began else None)

    def connection_refused(self, assignment: Assignment, result: Result, now: float) -> None:
        """A connection failed while another to the host works, so its message waits for that."""
        destination = assignment.slot.destination
        destination.health.record_connection_limit(result, destination.active_sessions)
        self._health_changed(destination)
        self.claimed(assignment.job, now, first=True)

    def _health_changed(self, destination: Destination) -> None:
        self.unreported[destination.path] = destination
        self._needing_mail[destination] = self._changed[destination] = None

    def next_for(self, slot: Slot, transactions: int | None, now: float) -> Assignment | None:
        """Give a session its next message. With none, it idles unless `slot.leaving` is now set.

        `transactions` counts those of its connection, and is None if that cannot be used again.
        """
        destination = slot.destination
        if transactions is None or self._must_leave(slot, transactions, now):
            self.slots.dismiss(slot)
        elif job := next(destination.startable(now, slot), None):
            return self._assign(slot, job, now)
        else:
            self.slots.rest(slot, now)
            self._changed[destination] = None
        return None

    def follower_for(self, slot: Slot, transactions: int, now: float) -> Assignment | None:
        """Give a session its next message early, while its current one waits for a reply."""
        destination = slot.destination
        if not destination.ready or destination.idle or self._must_leave(slot, transactions, now):
            return None
        job = next(destination.startable(now, slot), None)
        if job is None or job.message.suppression or not job.lease.valid:
            return None
        # The session would count for the next domain while it still works for this one.
        is_limited = slot.limits.connections < destination.health.width
        if is_limited and destination.domains[job.lane.domain] is not slot.domain:
            return None
        self._followers.add(job)
        return self._assign(slot, job, now)

    def start_follower(self, follower: Assignment, now: float) -> bool:
        """Return False if a review, a suspension or a hold has come since it was reserved."""
        slot, job, _ = follower
        destination = slot.destination
        is_stopped = destination.is_suspended(now) or destination.holds.hold_on(_origin(job), now)
        if is_stopped or job not in self._followers:
            return False
        self._followers.remove(job)
        return True

    def put_follower_back(self, job: Job, now: float) -> None:
        if job in self._followers:
            self._followers.remove(job)
            self.claimed(job, now, first=True)
        else:
            self.give_back(job)

    def is_last(self, slot: Slot, transactions: int) -> bool:
        """Return whether a session's current message is the last on its connection."""
        destination = slot.destination
        return transactions >= slot.limits.messages_per_connection or (
            not (destination.ready or destination.has_lanes) and self.slots.is_long_tail(slot)
        )

    def _must_leave(self, slot: Slot, transactions: int, now: float) -> bool:
        destination, width = slot.destination, slot.destination.health.width
        return (
            transactions >= slot.limits.messages_per_connection
            or slot.leaving
            or self.draining
            or destination.is_suspended(now)
            or (len(destination.slots) > width and destination.active_sessions > width)
            or self.slots.is_owed_to_another(slot)
        )

    def session_closing(self, slot: Slot) -> None:
        self.slots.dismiss(slot)

    def session_closed(self, slot: Slot) -> None:
        self.slots.close(slot)
        self._changed[slot.destination] = None
        if slot.destination.has_lanes:
            self._needing_mail[slot.destination] = None

    def take_back(self, stalls: Sequence[Stall], memory: FairShare) -> list[Slot]:
        """Return the stalled sessions to stop, because other work needs what they hold."""
        taken = list(self.slots.take_back(stalls))
        for slot in holding_needed_bytes(stalls, memory):
            self.slots.dismiss(slot)
            taken.append(slot)
        return taken

    def _assign(self, slot: Slot, job: Job, now: float) -> Assignment:
        destination, previous = slot.destination, slot.domain
        self.slots.charge(slot, share_of(job.lane))
        route = destination.start(slot, job, now)
        if destination.has_lanes:
            self._needing_mail[destination] = None
        if slot.domain is not previous:
            self._changed[destination] = None
        return Assignment(slot, job, route)

    def _stop_starting(self, destination: Destination) -> None:
        self.returned += map(Returned, destination.remove_jobs())
        self._close_idle(destination)

    def _close_idle(self, destination: Destination) -> None:
        for slot in destination.idle[:]:
            self.slots.dismiss(slot)
            self._to_close.append(slot)

    # The operator, and the cluster.

    def review(self, *, new_settings: bool = False) -> None:
        """Give back all mail that has not started.

        Each lane must then be found and placed again.
        """
        self._review += 1
        self._followers.clear()
        if new_settings:
            self.unplaced.clear()  # they were looked up under the old ones
        for lane in list(self._served):
            self._stop_serving(lane)
        for destination in self.destinations.values():
            self.returned += map(Returned, destination.remove_jobs())
            self._changed[destination] = None
            destination.has_old_settings |= new_settings

    def flush(self, name: str) -> None:
        """End the suspension and the holds of a destination, or of all if `name` is empty."""
        for path, destination in self.destinations.items():
            if name in ("", path.destination):
                destination.health.breaker.until = -math.inf
                destination.holds.end_waits()
                self._health_changed(destination)

    def drain(self) -> None:
        self.draining = True
        for destination in self.destinations.values():
            self._stop_starting(destination)

    # Deciding.

    def decide(self, now: float) -> Decisions:
        close, self._to_close = self._to_close, []
        if self.draining:
            return Decisions([], [], close, math.inf)
        for lane in islice(self._timetable.pop_due(now), LANES_PER_TURN):
            self.lane_due(lane, now, now)
        for destination in self._timers.pop_due(now):
            self._needing_mail[destination] = self._changed[destination] = None
        start: list[Assignment] = []
        changed, self._changed = self._changed, {}
        for destination in changed:
            self._look_over(destination, start, now)
        shares = self.slots.shares.first_in_line() + self.lookups.shares.first_in_line()
        most = self._pacer.allowance([share for share, _ in shares], now)
        opened = self._open_sessions(start, most, now)
        close += self.slots.idle_to_close(now)
        look_up = self._start_lookups(most)
        if shares and (opened or look_up):
            self._pacer.started(shares[0][0], now)
        times = [self._timetable.next_time, self._timers.next_time, self.slots.next_expiry]
        if self._changed or (most and most in (opened, len(look_up))):
            times.append(now)
        elif not most:
            times.append(self._pacer.next_start)
        return Decisions(look_up, start, close, min(times))

    def _look_over(self, destination: Destination, start: list[Assignment], now: float) -> None:
        if self.destinations.get(destination.path) is not destination:
            return
        if not destination.busy:
            self._retire_or_remember(destination, now)
            return
        self._remembered.pop(destination, None)
        for slot in destination.idle[::-1] if destination.ready else ():
            if job := next(destination.startable(now, slot), None):
                self.slots.wake(slot)
                start.append(self._assign(slot, job, now))
        if len(destination.slots) < destination.health.width:
            for share in {share_of(job.lane) for job in destination.startable(now)}:
                self.slots.want(share, destination)
        for job in destination.ready:
            if destination.domains[job.lane.domain].is_stale(now):
                self.lookups.add(job.lane, first=True)
        self._timers.add(destination, destination.next_start(now))
        for name in destination.spare_domains(now):
            self._forget_domain(name, destination)

    def _open_sessions(self, start: list[Assignment], most: int, now: float) -> int:
        opened = 0
        while opened < most and (turn := self.slots.next_turn()):
            share, destination = turn
            jobs = (job for job in destination.startable(now) if share_of(job.lane) == share)
            if len(destination.slots) < destination.health.width and (job := next(jobs, None)):
                start.append(self._assign(self.slots.open(share, destination), job, now))
                opened += 1
            self._changed[destination] = None
        return opened

    def _start_lookups(self, most: int) -> list[str]:
        while self.slots.eased:
            self.lookups.resume(self.slots.eased.pop())
        domains: list[str] = []
        if len(self.unplaced) + len(self._needing_mail) < MAX_WAITING_FOR_THE_DATABASE:
            while len(domains) < most and (domain := self.lookups.start_next(self.slots.has_room)):
                domains.append(domain)
        return domains

    def _retire_or_remember(self, destination: Destination, now: float) -> None:
        """Forget a destination that has no mail, unless it has a limit or a failure to remember."""
        idle_since = self._remembered.setdefault(destination, now)
        until = destination.limited_until
        if destination.health.last_error:
            until = max(until, idle_since) + REMEMBER_SECONDS
        if until <= now:
            self._retire(destination)
            return
        self._timers.add(destination, until)
        if len(self._remembered) > MAX_REMEMBERED:
            oldest, _ = self._remembered.popitem(last=False)
            if oldest.limited_until <= now and not oldest.busy:
                self._retire(oldest)

    def _retire(self, destination: Destination) -> None:
        for name in list(destination.domains):
            self._forget_domain(name, destination)
        del self.destinations[destination.path]
        self._timers.discard(destination)
        self._remembered.pop(destination, None)
        self._needing_mail.pop(destination, None)
        self.unreported.pop(destination.path, None)
        self.retired.add(destination.path)


def _leads_to(routing: Routing, destination: Destination) -> bool:
    return routing.placement.destination == destination.path.destination


def _origin(job: Job) -> Origin:
    return Origin(job.lane.account, job.lane.priority, job.message.sending_domain)
