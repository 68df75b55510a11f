"""Recording one attempt to deliver a message, and supplying the message's content."""

import math
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from functools import cached_property
from hashlib import sha256

import structlog
import trio

from waybill_engine import metrics
from waybill_engine.concurrency.fair_share import Share
from waybill_engine.config.providers import OTHER
from waybill_engine.delivery import ledger_entries
from waybill_engine.delivery.job import DeliveryContext, Job, Opening
from waybill_engine.failures import outcomes
from waybill_engine.failures.classify import Diagnosis
from waybill_engine.failures.outcomes import Outcome
from waybill_engine.failures.shortcuts import Suspicion
from waybill_engine.failures.unexplained import is_last_chance
from waybill_engine.mail.addresses import on_the_wire
from waybill_engine.mail.verp import MessageRef, make_token
from waybill_engine.routing.router import SIMULATOR
from waybill_engine.smtp.client import Envelope, Result, SessionFailed, Stage
from waybill_engine.smtp.client_connection import Payload, Peer
from waybill_engine.smtp.replies import enhanced_code
from waybill_engine.smtp.transcript import Transcript
from waybill_storage.db.errors import StorageError
from waybill_storage.db.keyring import DecryptionFailed
from waybill_storage.ids import show_id
from waybill_storage.ledger.chain import Detail
from waybill_storage.ledger.entries import Entry
from waybill_storage.messages import messages

log = structlog.get_logger()

HISTORY_SECONDS = 2.0
SMALL_MESSAGE = 64 * 1024  # a message up to this size needs no memory reservation


class Attempt:
    """One attempt, from its `attempted` event to its outcome.

    Only the task of one session uses it. The session may call `open` before MAIL FROM, and the
    connection calls `content` and `clear_for_dot`. The task then calls `close`, or the
    session calls `abandon` if it is cancelled. Entries are handed to the ledger without waiting,
    and the ledger outlives the sessions, so cancellation does not take an entry back.
    """

    def __init__(self, job: Job, context: DeliveryContext) -> None:
        message = job.message
        self.job = job
        self.transcript = Transcript()
        self.peer: Peer | None = None
        self.tls: str | None = None
        self.is_verified = False  # its TLS proved who the server is
        self.provider: str | None = None
        self.greeted = self.past_the_dot = self.concluded = False
        self.progress_at = trio.current_time()
        self.reserved_bytes = 0
        self.suspicion: Suspicion | None = None  # it must be repeated without shortcuts
        self.plain = False  # it is being repeated without shortcuts
        self.retry_at_once = False  # if it is deferred
        self.verdict: Outcome | None = None  # an outcome that we decided, not the server
        self._id = ledger_entries.AttemptId(
            message.account_ref, message.id, job.lease.node, message.attempts + 1
        )
        self._context = context

    @property
    def opened(self) -> bool:
        return self.job.opening is not None

    @cached_property
    def envelope(self) -> Envelope:
        message = self.job.message
        token = make_token(
            self._context.keyring, MessageRef(message.account_ref.number, message.id)
        )
        return_path = f"{token}@{message.envelope_domain or self._context.settings.bounce_domain}"
        return Envelope(
            return_path,
            on_the_wire(message.recipient),
            self.job.size,
            message.eight_bit,
            message.smtputf8,
        )

    def open(self) -> None:
        """Start writing `attempted`, which commits while the envelope is being exchanged."""
        if self.job.opening is None:
            entry = ledger_entries.attempted(
                self._id, {"host": self.peer.host if self.peer else None}
            )
            self.job.opening = Opening(entry.changes[0].id, self._context.ledger.submit(entry))

    def content(self) -> AbstractAsyncContextManager[Payload]:
        if not self.job.prefetched:
            return self._read_now()
        message = self.job.message
        sealed = messages.Sealed(
            message.id, message.group_id, message.sealed_header, message.sealed_body
        )
        return nullcontext(self._decrypt(sealed))

    @asynccontextmanager
    async def _read_now(self) -> AsyncIterator[Payload]:
        context, size = self._context, self.job.size
        if size <= SMALL_MESSAGE:
            yield self._decrypt(await self._fetch())
            return
        share = Share(self.job.lane.account, self.job.lane.priority)
        async with context.memory.holding(share, size):
            self.progress_at = math.inf  # our own reading is not the server's stall
            # Reading makes copies for a moment, so only a few messages are read at once.
            async with context.readers.holding(share):
                payload = await trio.to_thread.run_sync(self._decrypt, await self._fetch())
            self.reserved_bytes, self.progress_at = size, trio.current_time()
            try:
                yield payload
            finally:
                self.reserved_bytes = 0

    async def _fetch(self) -> messages.Sealed:
        message = self.job.message
        try:
            return await messages.sealed(
                self._context.database, message.account_ref.number, message.id, message.group_id
            )
        except StorageError:
            raise _not_sent("the database is unavailable") from None

    def _decrypt(self, sealed: messages.Sealed) -> Payload:
        try:
            raw = sealed.open(self._context.keyring).raw
            return Payload(raw, sha256(raw).hexdigest())
        except DecryptionFailed:
            self.verdict = Outcome("failed")
            raise _not_sent("its stored content is missing or has been altered") from None

    def block_sent(self) -> None:
        self.progress_at = trio.current_time()

    async def clear_for_dot(self) -> None:
        """Wait until `attempted` is committed, so that every possible duplicate is on record.

        Raise `SessionFailed` if this node no longer has the right to send the message.
        """
        self.open()
        await self._until_recorded()
        if not self.job.lease.valid:
            raise _not_sent("this node lost its lease")
        if self._superseded:
            raise _not_sent("it is no longer ours to send")
        self.past_the_dot = True

    async def _until_recorded(self) -> None:
        assert self.job.opening is not None
        ticket, lease = self.job.opening.ticket, self.job.lease
        while not ticket.done and lease.valid:  # a renewal moves the deadline
            with trio.move_on_at(lease.deadline):
                await ticket.wait()

    @property
    def _superseded(self) -> bool:
        assert self.job.opening is not None
        change, ticket = self.job.opening
        return ticket.refused(change)

    async def close(
        self, result: Result, diagnosis: Diagnosis | None, *, held_back: bool = False
    ) -> None:
        """Decide the outcome and submit it. Only a delivery has no diagnosis.

        This waits for `attempted` to commit or the lease to end, but not for the outcome.
        """
        self.open()
        outcome = self.verdict or Outcome("delivered")
        if diagnosis and not self.verdict:
            age = trio.current_time() - self.job.first_due
            settings, number = self._context.settings.delivery, self._id.number
            if age >= settings.max_age:  # the database's clock may have jumped
                age = await self._context.clock.confirmed_age(self.job.message, age)
            outcome = outcomes.decide(result, diagnosis, number, age, settings, held_back=held_back)
        if self.retry_at_once and outcome.type == "deferred":
            outcome = outcome._replace(retry_in=0)
        if outcome.unexplained and not outcome.suppress:
            # Shielded, because the server's answer must reach the record even during a shutdown.
            with trio.move_on_after(HISTORY_SECONDS, shield=True):
                account, address = self._id.account_ref.number, self.job.message.address
                if await is_last_chance(self._context.database, account, address):
                    outcome = outcome._replace(suppress=True, repeated=True)
        self._conclude(result, outcome)
        await self._until_recorded()  # keeps the session from running ahead of the ledger

    def abandon(self, why: str) -> None:
        """Close an attempt that this node is cutting short. It is safe in a cancelled task."""
        if self.opened:
            self.transcript.note(why)
            result = Result(Stage.MESSAGE, error=why, unknown=self.past_the_dot)
            self._conclude(result, Outcome("deferred", retry_in=0))

    def _conclude(self, result: Result, outcome: Outcome) -> None:
        self.open()
        self.concluded = True
        detail = self._detail(result)

        def late() -> Entry | None:
            return (
                None
                if self._superseded
                else ledger_entries.concluded(self._id, outcome, detail, late=True)
            )

        address = self.job.message.address
        self._context.ledger.submit(
            ledger_entries.concluded(self._id, outcome, detail, address=address, otherwise=late)
        )
        labels = outcome.type, detail["provider"], detail["source"], outcome.category or ""
        metrics.OUTCOMES.labels(*labels).inc()
        log.info(
            f"message.{outcome.type}",
            message=show_id("msg", self._id.message),
            attempt=self._id.number,
            host=detail["host"],
            code=result.code,
            category=outcome.category,
        )

    def _detail(self, result: Result) -> Detail:
        response = result.reply.text if result.reply else None
        detail: Detail = {
            "stage": result.stage.value,
            "code": result.code,
            "enhancedCode": enhanced_code(response) if response else None,
            "response": response,
            "host": self.peer.host if self.peer else None,
            "ip": self.peer.endpoint.host if self.peer else None,
            "tls": self.tls,
            "provider": self.provider or OTHER,
            "source": self.job.lane.source,
            "latencyMs": self.transcript.elapsed_ms,
            "transcript": self.transcript.lines,
        }
        if self.tls:
            detail["certificate"] = "verified" if self.is_verified else "unchecked"
        if self.job.lane.domain == SIMULATOR:
            detail["simulated"] = True
        if result.error:
            detail["error"] = result.error
        if result.unknown:
            detail["outcome"] = "unknown"
        return detail


def _not_sent(why: str) -> SessionFailed:
    return SessionFailed(Result(Stage.MESSAGE, error=f"The message was not sent: {why}", ours=True))
