"""Keeping new sources within their ramps, across the cluster."""

import math
from collections.abc import Awaitable, Callable
from datetime import date

import trio

from waybill_engine.config.providers import OTHER
from waybill_engine.delivery.job import Job
from waybill_engine.routing.sources import Sources
from waybill_storage.db.connection import Statements
from waybill_storage.db.database import Database
from waybill_storage.queue import warm_ups
from waybill_storage.queue.claims import Claim, Lane
from waybill_storage.queue.warm_ups import RampKey, RampState

ClaimResult = tuple[list[Claim], dict[Lane, float | None]]
Claiming = Callable[[Statements, dict[Lane, int]], Awaitable[ClaimResult]]


class WarmUps:
    """Only the queue worker's task makes queries through it.

    A message counts when it is claimed, so the nodes together cannot pass a cap. It is refunded
    if it goes back untried. A refund that is lost in a crash only leaves the cap unreached.
    """

    def __init__(self, database: Database, sources: Sources) -> None:
        self.unsaved: dict[tuple[RampKey, date], RampState] = {}
        self._database = database
        self._sources = sources
        self._states: dict[RampKey, RampState] = {}
        self._today, self._day_ends = date.min, 0.0

    async def refresh(self) -> None:
        if any(source.ramps for source in self._sources.by_name.values()):
            await self._read_the_day(self._database)
            self._states = await warm_ups.states(self._database)

    async def _read_the_day(self, database: Statements) -> None:
        self._today, seconds = await warm_ups.today(database)
        self._day_ends = trio.current_time() + seconds

    def key_for(self, source: str, provider: str | None) -> RampKey | None:
        """Return None if the source has no ramp for the provider, or has reached its end."""
        key = RampKey(source, provider or OTHER)
        return key if self._room(key, urgent=True) < math.inf else None

    def wait_for(self, source: str, provider: str | None, lane: Lane) -> float:
        """Return the seconds until the source's ramp has room for the lane."""
        if self._room(RampKey(source, provider or OTHER), urgent=lane.priority == 0):
            return 0
        return max(self._day_ends - trio.current_time(), 0) + 1

    def _room(self, key: RampKey, *, urgent: bool) -> float:
        if not (ramp := self._sources.ramp(*key)):
            return math.inf
        state = self._states.get(key, RampState(self._today))
        return ramp.room(ramp.on(self._today, state), urgent=urgent)

    async def claim(
        self, key: RampKey, wanted: dict[Lane, int], claim: Claiming
    ) -> tuple[ClaimResult, date]:
        """Claim as much of `wanted` as today's cap allows. Also return the day it counts on."""
        if not (ramp := self._sources.ramp(*key)):  # a reload has just ended the warm-up
            return await claim(self._database, wanted), self._today
        async with self._database.transaction() as transaction:
            state = await warm_ups.lock(transaction, key)
            await self._read_the_day(transaction)
            state = planned = ramp.on(self._today, state)
            allowed = {}
            for lane in sorted(wanted, key=lambda lane: lane.priority):
                room = ramp.room(planned, urgent=lane.priority == 0)
                allowed[lane] = int(min(wanted[lane], room))
                planned = _with_sent(planned, lane, allowed[lane])
            result = await claim(transaction, allowed)
            for each in result[0]:
                state = _with_sent(state, each.lane, 1)
            full = [priority for priority in (0, 1) if not ramp.room(state, urgent=not priority)]
            await warm_ups.save(transaction, key, state, full)
        self._states[key] = state
        return result, state.day

    def settle(self, job: Job) -> None:
        """Note what became of a job that was counted. `save` stores it."""
        is_untried = job.opening is None or job.reached_nobody
        if job.ramp_day and (is_untried or job.was_deferred):
            change = self.unsaved.get(job.ramp_day, RampState(job.ramp_day[1]))
            self.unsaved[job.ramp_day] = (
                _with_sent(change, job.lane, -1)
                if is_untried
                else change._replace(deferred=change.deferred + 1)
            )

    async def save(self) -> None:
        while self.unsaved:
            (key, _), change = self.unsaved.popitem()
            await warm_ups.adjust(self._database, key, change)


def _with_sent(state: RampState, lane: Lane, count: int) -> RampState:
    urgent = count if lane.priority == 0 else 0
    return state._replace(sent=state.sent + count, sent_urgent=state.sent_urgent + urgent)
