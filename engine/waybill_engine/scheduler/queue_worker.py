"""The scheduler's one task that talks to the database: it finds lanes, and claims and releases
mail.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NoReturn

import structlog
import trio

from waybill_engine import own_faults
from waybill_engine.concurrency.memory_budget import MemoryBudget
from waybill_engine.concurrency.wakeup import Wakeup
from waybill_engine.delivery.attempt import Attempt
from waybill_engine.delivery.job import DeliveryContext, Job
from waybill_engine.lease import LeaseKeeper, NodeLease
from waybill_engine.routing.sources import Source
from waybill_engine.scheduler.core import SchedulerCore
from waybill_engine.scheduler.placer import Placer
from waybill_engine.scheduler.warm_up import ClaimResult
from waybill_storage.db.connection import Statements
from waybill_storage.db.errors import Unavailable
from waybill_storage.db.notifications import Notifications
from waybill_storage.pacing import Pace
from waybill_storage.queue import claims
from waybill_storage.queue.claims import Claim, Lane
from waybill_storage.queue.warm_ups import RampKey

log = structlog.get_logger()

PREFETCH_BYTES = 32 << 20
MAX_PREFETCH_BYTES = 256 << 10
FAILURE_WAIT = 0.5


class QueueWorker:
    """Does the database work that the core asks for, in batches, one query at a time.

    Notifications and the scheduler call in without blocking. The core may change during any query,
    and takes each answer as it finds things then. After any error the worker releases its
    unused claims and scans the queue again. Cancelling `run` leaves the claims to the lease.
    """

    def __init__(
        self,
        core: SchedulerCore,
        context: DeliveryContext,
        lease: LeaseKeeper,
        notifications: Notifications,
        changed: Callable[[], None],
    ) -> None:
        self._core = core
        self._context = context
        self._ledger = context.ledger
        self._database = context.database.reserve()
        self._lease = lease
        self._changed = changed
        self._placer = Placer(core, self._database, context.sources, lease)
        self._prefetch = MemoryBudget(PREFETCH_BYTES)
        self._held: set[Job] = set()
        self._to_set_aside: set[Lane] = set()
        self._epoch = 0
        self._must_review = True  # some lanes may be unknown to us
        self._must_reconfigure = False
        self._must_release = False  # some of our claims may be unknown to us
        self._scanned_to: str | None = None  # the last lane that a scan in progress has read
        self._pace = Pace()
        self._woken = Wakeup()
        self._sleeps_until = -math.inf
        notifications.subscribe("lane", self._on_lane)
        notifications.subscribe("review", self._on_review)
        notifications.subscribe("offer", self._on_offer)
        notifications.subscribe("peers", self._on_peers)
        lease.on_regained.append(self._start_over)

    def wake(self) -> None:
        self._woken.set()

    def wake_if_needed(self) -> None:
        if self._has_work or self._placer.next_time < self._sleeps_until:
            self._woken.set()

    def reconfigure(self) -> None:
        """Place every lane again, because the settings have changed."""
        self._must_reconfigure = True
        self._on_review(None)

    def forget(self, job: Job) -> None:
        """Stop counting a job, because its outcome is with the ledger or its claim goes back."""
        self._held.remove(job)
        self._placer.warm_ups.settle(job)
        if job.prefetched:
            self._prefetch.give_back(job.size)

    async def run(self) -> NoReturn:
        while True:
            await self._pace.wait()
            self._woken.clear()
            try:
                await self._step()
            except Exception as error:
                if not isinstance(error, Unavailable):  # the ledger and the listener report those
                    log.exception("scheduler.turn_failed")
                    own_faults.note("scheduling mail", error)
                self._must_release = self._must_review = True
                await trio.sleep(FAILURE_WAIT)
            self._changed()
            self._sleeps_until = -math.inf if self._has_work else self._placer.next_time
            with trio.move_on_at(self._sleeps_until):
                await self._woken.wait()

    @property
    def _has_work(self) -> bool:
        core = self._core
        if core.draining:
            return False  # stopping releases every claim
        unfinished = self._must_review or self._must_release or self._scanned_to is not None
        wanted = self._lease.current.valid and (core.needs_mail or core.unplaced)
        return bool(unfinished or wanted or core.returned or self._placer.warm_ups.unsaved)

    def _on_lane(self, notice: str | None) -> None:
        if notice is not None:
            seconds, _, lane = notice.partition(" ")
            now = trio.current_time()
            self._core.lane_due(Lane.parse(lane), now + float(seconds), now)
            self._changed()

    def _on_offer(self, notice: str | None) -> None:
        """Another node asks a node to take up a lane, or with `!` before its own id asks all."""
        node, _, lane = (notice or "").partition(" ")
        ours = str(self._lease.current.node)
        if node == ours or (node.startswith("!") and node[1:] != ours):
            self._core.adopt(Lane.parse(lane), trio.current_time())
            self._changed()

    def _on_peers(self, notice: str | None) -> None:
        self._placer.note_peers(notice)
        self._woken.set()

    def _on_review(self, notice: str | None) -> None:
        """Scan the queue again.

        `flush NAME` also ends that destination's suspension, and `flush` all.
        """
        verb, _, name = (notice or "").partition(" ")
        if verb == "flush":
            self._core.flush(name)
        self._must_review = True
        self._woken.set()

    def _start_over(self) -> None:
        self._must_release = True  # releasing also stores our epoch in a new identity's row
        self._on_review(None)

    async def _step(self) -> None:
        core = self._core
        await self._placer.keep_peers_informed()
        if core.draining:
            return
        if self._must_review or self._placer.has_lost_a_source():
            self._must_review, self._scanned_to = False, ""
            core.review(new_settings=self._must_reconfigure)
            self._must_reconfigure = False
            self._must_release |= bool(core.returned)
            await self._placer.refresh()
        if self._must_release or core.returned:
            await self._release()
        await self._placer.warm_ups.save()
        if self._scanned_to is not None:
            await self._scan(self._scanned_to)
        if self._lease.current.valid:
            await self._placer.place()
            for source, wanted in core.claims_wanted(trio.current_time()):
                if source:
                    await self._claim_under_caps(wanted, source)
                else:
                    await self._claim(wanted)
        await self._placer.report()

    async def _scan(self, after: str) -> None:
        """Read one page of lanes, so that other work can go on between pages."""
        lanes = await claims.lanes(self._database, after)
        now = trio.current_time()
        for lane, seconds in lanes.items():
            self._core.lane_due(lane, now + seconds, now)
        self._scanned_to = str(next(reversed(lanes))) if len(lanes) == claims.ROWS_AT_ONCE else None
        self._changed()

    def close_unsent(self) -> None:
        """Defer the returned jobs whose attempt was put on record before their turn."""
        for job, _, _ in self._core.returned:
            Attempt(job, self._context).abandon("The message went back to the queue unsent")

    async def _release(self) -> None:
        self.close_unsent()
        returned, self._core.returned = self._core.returned, []
        for job, _, _ in returned:
            self.forget(job)
        node = self._lease.current.node
        if self._must_release:
            self._must_release = False
            self._epoch += 1
            held = [job.message.id for job in self._held]
            await self._ledger.barrier()  # attempts that are no longer held must be on record
            await claims.release(self._database, node, self._epoch, held)
        elif messages := [(j.lane.account, j.message.id) for j, _, _ in returned if not j.opening]:
            await claims.release_some(self._database, node, messages)
        while self._to_set_aside:
            await claims.set_aside(self._database, self._to_set_aside.pop())
        holds = {(job.lane, hold.domain): (hold, name) for job, hold, name in returned if hold}
        for (lane, domain), (hold, name) in holds.items():
            seconds, reason = (
                hold.until - trio.current_time(),
                f"{name}, because {hold.trouble.value}",
            )
            await claims.postpone(self._database, lane, domain, seconds, reason)

    async def _claim_under_caps(self, wanted: dict[Lane, int], source: Source) -> None:
        """Make one claim for each group of lanes that count against the same caps."""
        groups: dict[tuple[bool, RampKey | None], dict[Lane, int]] = defaultdict(dict)
        for lane, count in wanted.items():
            provider = self._core.provider_of(lane)
            ramp = self._placer.warm_ups.key_for(source.name, provider)
            groups[self._placer.passes_other_mail(lane, provider), ramp][lane] = count
        for (urgent_only, ramp), some in groups.items():
            await self._claim(some, source.daily_cap, urgent_only, ramp)

    async def _claim(
        self,
        wanted: dict[Lane, int],
        cap: int | None = None,
        urgent_only: bool = False,
        ramp: RampKey | None = None,
    ) -> None:
        lease, ramp_day = self._lease.current, None

        async def claim(database: Statements, counts: dict[Lane, int]) -> ClaimResult:
            return await claims.claim(database, lease.node, self._epoch, counts, cap, urgent_only)

        if ramp:
            (claimed, waits), day = await self._placer.warm_ups.claim(ramp, wanted, claim)
            ramp_day = ramp, day
        else:
            claimed, waits = await claim(self._database, wanted)
        for job in await self._load(claimed, lease) if claimed else ():
            job.ramp_day = ramp_day
            self._held.add(job)
            if job.message.held:
                self._to_set_aside.add(job.lane)
                self._core.give_back(job)
            else:
                self._core.claimed(job, trio.current_time())
        self._pace.took(len(claimed))
        counts = Counter(claim.lane for claim in claimed)
        short = {lane for lane, count in wanted.items() if counts[lane] < count}
        self._core.claim_ended(waits, short, trio.current_time())
        self._changed()
        if cap and short:
            await self._placer.source_caps.refresh()

    async def _load(self, claimed: list[Claim], lease: NodeLease) -> list[Job]:
        now = trio.current_time()
        prefetch = [
            c.size <= MAX_PREFETCH_BYTES and self._prefetch.try_take(c.size) for c in claimed
        ]
        loaded = {}
        try:
            loaded = await claims.load(self._database, claimed, prefetch)
        finally:
            for claim, prefetched in zip(claimed, prefetch, strict=True):
                if prefetched and claim.id not in loaded:
                    self._prefetch.give_back(claim.size)
        return [
            Job(claim.lane, loaded[claim.id], claim.size, now - claim.age, lease, prefetched)
            for claim, prefetched in zip(claimed, prefetch, strict=True)
            if claim.id in loaded
        ]
