"""The task of one SMTP session. It delivers what the scheduler's core assigns to its slot."""

from collections.abc import Callable, Mapping

import structlog
import trio

from waybill_engine import metrics
from waybill_engine.concurrency.wakeup import Wakeup
from waybill_engine.config.refusals import Category, Scope
from waybill_engine.delivery import ledger_entries
from waybill_engine.delivery.attempt import Attempt
from waybill_engine.delivery.job import DeliveryContext, Job
from waybill_engine.delivery.session import Session
from waybill_engine.delivery.transactions import PATIENCE_SECONDS
from waybill_engine.routing.mx import Route
from waybill_engine.scheduler.core import Assignment, SchedulerCore
from waybill_engine.scheduler.destination import Slot
from waybill_engine.scheduler.slots import Stall
from waybill_engine.smtp.client import Result, Stage
from waybill_engine.smtp.client_connection import Peer

log = structlog.get_logger()

OPENING_SECONDS = 10.0  # how long a refused connection waits to see if the others succeed


class SessionTask:
    """The scheduler starts `run`, and calls the other public methods, none of which blocks.

    Each job that it is given is either finished or given back to the core, even on cancellation.
    `changed` is called after the core has been told anything, so that it is asked to decide again.
    """

    def __init__(
        self,
        first: Assignment,
        core: SchedulerCore,
        context: DeliveryContext,
        siblings: Mapping[Slot, "SessionTask"],
        finished: Callable[[Job], None],
        changed: Callable[[], None],
    ) -> None:
        self._slot = first.slot
        self._assignment: Assignment | None = first
        self._core = core
        self._context = context
        self._siblings = siblings
        self._finished = finished
        self._changed = changed
        self._session = Session(context, first.slot.destination.source, self)
        self._attempt: Attempt | None = None
        self._follower: Assignment | None = None
        self._followed_at = 0.0
        self._woken = Wakeup()
        self._scope = trio.CancelScope()

    def wake(self, assignment: Assignment | None) -> None:
        """Give an idle session a message, or with None tell it to close."""
        self._assignment = assignment
        self._woken.set()

    def stall(self, now: float, seconds: float) -> Stall | None:
        """Describe the attempt, if it has made no progress for `seconds` and is not on record."""
        attempt = self._attempt
        if attempt is None or attempt.opened or now - attempt.progress_at < seconds:
            return None
        return Stall(self._slot, now - attempt.progress_at, attempt.greeted, attempt.reserved_bytes)

    def take_follower(self) -> tuple[Job, Route] | None:
        if self._follower:
            return None
        self._followed_at = now = trio.current_time()
        self._follower = self._core.follower_for(self._slot, self._transactions, now)
        if self._follower is None:
            return None
        if self._follower.job.expired:
            self._put_follower_back()
            return None
        self._changed()
        return self._follower.job, self._follower.route

    def is_last(self) -> bool:
        return not self._follower and self._core.is_last(self._slot, self._transactions)

    @property
    def _transactions(self) -> int:
        return self._session.connection.transactions if self._session.connection else 0

    def check_on_follower(self, now: float) -> None:
        """Let other sessions have the next message, if this one's reply is slow to come."""
        if now > self._followed_at + PATIENCE_SECONDS:
            self._put_follower_back()

    def _put_follower_back(self) -> None:
        if self._follower:
            self._core.put_follower_back(self._follower.job, trio.current_time())
            self._follower = None
            self._session.transactions.forget_follower()
            self._changed()

    def interrupt(self) -> None:
        """Stop, unless that would risk a duplicate."""
        if not (self._attempt and self._attempt.past_the_dot):
            self._scope.cancel()

    async def run(self) -> None:
        try:
            with self._scope, metrics.SESSIONS.track_inprogress():
                try:
                    has_begun = False
                    while self._assignment:
                        await self._deliver(self._assignment, has_begun)
                        has_begun = await self._get_next()
                finally:
                    self._put_follower_back()
                    self._core.session_closing(self._slot)
                    self._session.connect_finished.set()
                    await self._session.hang_up()
        finally:
            attempt = self._attempt
            if self._assignment and attempt and (attempt.concluded or attempt.past_the_dot):
                self._finished(self._assignment.job)
            elif self._assignment:
                self._core.give_back(self._assignment.job)
            self._core.session_closed(self._slot)
            self._changed()

    async def _get_next(self) -> bool:
        """Get the next message, and return whether it has begun behind the last one."""
        self._attempt = None
        if self._follower and self._core.start_follower(self._follower, trio.current_time()):
            self._assignment, self._follower = self._follower, None
            return True
        self._put_follower_back()
        connection = self._session.connection
        transactions = connection.transactions if connection and connection.reusable else None
        self._assignment = self._core.next_for(self._slot, transactions, trio.current_time())
        self._changed()
        if self._assignment is None and not self._slot.leaving:
            self._woken.clear()
            await self._woken.wait()
        return False

    async def _deliver(self, assignment: Assignment, has_begun: bool) -> None:
        _, job, route = assignment
        message = job.message
        is_expired = job.expired and not has_begun
        if not job.lease.valid or (is_expired and job.opening):
            self._core.give_back(job)
            return
        if is_expired:
            entry = ledger_entries.expired(message.account_ref, message.id)
            await self._context.ledger.submit(entry).wait()
        elif message.suppression:
            detail = {"reason": "suppressed", "suppression": message.suppression}
            entry = ledger_entries.withdrawn(message.account_ref, message.id, "rejected", detail)
            await self._context.ledger.submit(entry).wait()
        else:
            self._attempt = attempt = self._session.transactions.attempt_for(
                job, self._session.connection
            )
            result = await self._session.deliver(attempt, route)
            if await self._hit_connection_limit(attempt, result):
                self._core.connection_refused(assignment, result, trio.current_time())
                return
            await self._conclude(assignment, attempt, result)
        self._finished(job)

    async def _conclude(self, assignment: Assignment, attempt: Attempt, result: Result) -> None:
        classifier = self._context.classifier
        diagnosis = None if result.delivered else classifier.diagnose(result, attempt.provider)
        held_back, began = self._core.attempt_ended(
            assignment, result, diagnosis, trio.current_time()
        )
        if began:
            facts = {**self._slot.destination.path._asdict(), "cause": began.value}
            if began.concerns_the_source:
                log.warning("destination.suspended", **facts)
            else:
                log.warning("sender.held", account=assignment.job.message.account_ref.id, **facts)
            self._changed()
        # A refusal may leave its transaction open, as Postfix's at the dot does. An envelope that
        # was sent behind it would then add to its recipients.
        if diagnosis:
            self._put_follower_back()
            is_pushback = diagnosis.scope not in (Scope.RECIPIENT, Scope.OURSELVES)
            # A provider that does not answer is refusing us. Any other domain may be dead.
            is_heard = bool(attempt.greeted or result.reply or attempt.provider)
            assignment.job.was_deferred = is_pushback and is_heard
            assignment.job.reached_nobody = not is_heard
        await attempt.close(result, diagnosis, held_back=held_back)
        if diagnosis and diagnosis.category is Category.TLS:
            await self._session.hang_up()  # the next connection may manage STARTTLS

    async def _hit_connection_limit(self, attempt: Attempt, result: Result) -> bool:
        """Return whether this connection failed while another to the same host works.

        That does not count as an attempt: the message waits for a working connection.
        """
        if attempt.greeted or attempt.peer is None or result.stage is Stage.TLS or result.ours:
            return False
        # A refusal arrives faster than a greeting, so wait for the connections still opening.
        with trio.move_on_after(OPENING_SECONDS):
            for sibling in self._others():
                if not self._is_connected_to(attempt.peer):
                    await sibling._session.connect_finished.wait()
        return self._is_connected_to(attempt.peer) and not self._core.draining

    def _others(self) -> list["SessionTask"]:
        return [self._siblings[slot] for slot in self._slot.destination.slots if not slot.leaving]

    def _is_connected_to(self, peer: Peer) -> bool:
        working = (sibling._session.connection for sibling in self._others())
        return any(c and c.greeted and c.peer.endpoint == peer.endpoint for c in working)
