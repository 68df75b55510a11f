"""Running the scheduler's core: telling it what happens, and carrying out what it decides."""

from typing import NoReturn

import structlog
import trio

from waybill_engine.concurrency.wakeup import Wakeup
from waybill_engine.config.settings import Settings
from waybill_engine.delivery.job import DeliveryContext
from waybill_engine.lease import LeaseKeeper
from waybill_engine.net.descriptors import allot
from waybill_engine.routing.mx import Route
from waybill_engine.scheduler.core import Assignment, SchedulerCore
from waybill_engine.scheduler.destination import Routing, Slot
from waybill_engine.scheduler.limits import place
from waybill_engine.scheduler.queue_worker import QueueWorker
from waybill_engine.scheduler.session_task import SessionTask
from waybill_engine.smtp.client import Result, Stage
from waybill_storage.db.notifications import Notifications

log = structlog.get_logger()

STALL_SECONDS = 0.5
STALL_CHECK_SECONDS = 0.25
GRACE_SECONDS = 3.0


class Scheduler:
    """Starts a task for each look-up and each session, beside one task that makes every query.

    Call `drain` to stop. Cancelling `run` cuts every session at once, and leaves the claims to be
    recovered when the lease ends.
    """

    def __init__(
        self, context: DeliveryContext, lease: LeaseKeeper, notifications: Notifications
    ) -> None:
        allotment = allot(context.settings)
        self._context = context
        self._core = SchedulerCore(context.settings.delivery, allotment.lookups, allotment.sessions)
        self._woken = Wakeup()
        self._queue = QueueWorker(self._core, context, lease, notifications, self._woken.set)
        self._sessions: dict[Slot, SessionTask] = {}
        self._has_sessions = Wakeup()

    def reconfigure(self, settings: Settings) -> None:
        """Take up new limits, routes, sources and rules. No attempt in progress is cut short."""
        self._context.router.reconfigure(settings)
        self._context.sources.reconfigure(settings)
        self._context.classifier.operator_rules = settings.rules
        self._queue.reconfigure()

    def drain(self) -> None:
        """Make `run` finish what is in progress and return."""
        self._core.drain()
        self._queue.wake()
        self._woken.set()

    async def run(self) -> None:
        async with trio.open_nursery() as background:
            background.start_soon(self._queue.run)
            background.start_soon(self._watch_for_stalls)
            async with trio.open_nursery() as sessions:
                await self._carry_out_decisions(background, sessions)
                background.start_soon(self._wind_down, sessions)
            self._queue.close_unsent()
            background.cancel_scope.cancel()

    async def _carry_out_decisions(self, lookups: trio.Nursery, sessions: trio.Nursery) -> None:
        while True:
            self._woken.clear()
            decisions = self._core.decide(trio.current_time())
            for domain in decisions.look_up:
                lookups.start_soon(self._look_up, domain)
            for assignment in decisions.start:
                self._start(assignment, sessions)
            for slot in decisions.close:
                if task := self._sessions.get(slot):
                    task.wake(None)
            if self._core.draining:
                return
            self._queue.wake_if_needed()
            with trio.move_on_at(decisions.next_at):
                await self._woken.wait()

    async def _look_up(self, domain: str) -> None:
        try:
            route = await self._context.router.route(domain)
        except Exception as error:  # a bug must cost only this domain's mail
            log.exception("lookup.failed")
            problem = f"Internal error ({type(error).__name__})"
            route = Route(domain, failure=Result(Stage.DNS, error=problem, ours=True), expires=0)
        placement = place(route, self._context.router.settings)
        self._core.looked_up(domain, Routing(route, placement), trio.current_time())
        self._woken.set()

    def _start(self, assignment: Assignment, sessions: trio.Nursery) -> None:
        if task := self._sessions.get(assignment.slot):
            task.wake(assignment)
            return
        self._sessions[assignment.slot] = SessionTask(
            assignment,
            self._core,
            self._context,
            self._sessions,
            self._queue.forget,
            self._woken.set,
        )
        self._has_sessions.set()
        sessions.start_soon(self._run_session, assignment.slot)

    async def _run_session(self, slot: Slot) -> None:
        try:
            await self._sessions[slot].run()
        except Exception:  # a bug must cost only this session
            log.exception("session.failed")
        finally:
            del self._sessions[slot]

    async def _watch_for_stalls(self) -> NoReturn:
        while True:
            if not self._sessions:
                self._has_sessions.clear()
                await self._has_sessions.wait()
            await trio.sleep(STALL_CHECK_SECONDS)
            now = trio.current_time()
            for task in self._sessions.values():
                task.check_on_follower(now)
            stalls = [
                s for task in self._sessions.values() if (s := task.stall(now, STALL_SECONDS))
            ]
            for slot in self._core.take_back(stalls, self._context.memory.shares):
                log.debug("session.yielded", **slot.destination.path._asdict())
                self._sessions[slot].interrupt()

    async def _wind_down(self, sessions: trio.Nursery) -> None:
        """Stop the sessions, after a short time in which they may finish.

        A session that waits for the reply to its final dot gets until `delivery.drain`.
        """
        limit = self._context.settings.delivery.drain
        sessions.cancel_scope.relative_deadline = limit
        await trio.sleep(min(GRACE_SECONDS, limit / 2))
        for task in self._sessions.values():
            task.interrupt()
