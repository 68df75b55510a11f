"""Offering a session's messages on its connection, in as few round trips as the host allows."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Protocol

import structlog
import trio

from waybill_engine.config.settings import Shortcut
from waybill_engine.delivery.attempt import Attempt
from waybill_engine.delivery.job import DeliveryContext, Job
from waybill_engine.failures.outcomes import Outcome
from waybill_engine.failures.shortcuts import SHORTCUT_OF, Suspicion, suspect
from waybill_engine.mail.addresses import on_the_wire
from waybill_engine.net.tls import ENCRYPTED
from waybill_engine.routing.mx import Route
from waybill_engine.smtp.client import Envelope, Manner, Result, Stage
from waybill_engine.smtp.client_connection import BLOCK, Behind, ClientConnection, Follower
from waybill_engine.smtp.transcript import Transcript

log = structlog.get_logger()

PATIENCE_SECONDS = 2.0  # how long a follower may wait for the reply to the message before it
ROUTING_SECONDS = 0.05  # how long the end of a message may wait for its follower's look-ups

# Begins an attempt on an open connection, if that suits the attempt's route.
Reuse = Callable[[ClientConnection, Route, Attempt], Awaitable[bool]]


class Prospects(Protocol):
    """What a session asks the scheduler, just before it sends the end of a message."""

    def take_follower(self) -> tuple[Job, Route] | None:
        """Reserve the message that is to be next."""

    def is_last(self) -> bool:
        """Return whether the connection will carry no more."""


class Transactions:
    """Only one session's task uses this, except that any task may call `forget_follower`."""

    def __init__(self, context: DeliveryContext, prospects: Prospects, reuse: Reuse) -> None:
        self._context = context
        self._prospects = prospects
        self._reuse = reuse
        self._follower: Attempt | None = None
        self._last_account: int | None = None

    def attempt_for(self, job: Job, connection: ClientConnection | None) -> Attempt:
        follower, self._follower = self._follower, None
        is_begun = follower and connection and connection.has_sent_ahead(follower.transcript)
        if follower and is_begun and follower.job is job:
            return follower
        attempt = Attempt(job, self._context)
        if job.was_sent_ahead:
            attempt.transcript.note("The envelope was first sent on a connection that was given up")
        return attempt

    def forget_follower(self) -> None:
        self._follower = None

    async def carry_out(
        self, attempt: Attempt, route: Route, connection: ClientConnection
    ) -> Result:
        """Offer the message once. If a shortcut may have spoilt that, set `attempt.suspicion`."""
        _begin(attempt, connection)
        envelope = _envelope(attempt, route)
        if not _can_carry(connection, envelope):
            problem = f"The message needs SMTPUTF8, which {connection.peer.host} does not offer"
            attempt.transcript.note(problem)
            attempt.verdict = Outcome("rejected")
            return Result(Stage.MAIL, error=problem)
        if envelope.eight_bit and "8BITMIME" not in connection.extensions:
            # Converting it would break the signature, and such servers take 8 bits in practice.
            attempt.transcript.note("The message is 8-bit, and the host does not offer 8BITMIME")
        manner = self._manner(attempt, route, connection)
        look_ahead = None if attempt.plain else partial(self._look_ahead, route, connection)
        result = await connection.send(envelope, attempt, attempt.transcript, manner, look_ahead)
        if not result.delivered:
            self._examine(attempt, connection, manner, result)
        elif manner in (Manner.ONE_FLIGHT, Manner.AHEAD):
            now = trio.current_time()
            self._context.avoided.worked(connection.peer.host, SHORTCUT_OF[manner], now)
        self._last_account = attempt.job.lane.account
        return result

    def _allows(self, shortcut: Shortcut, route: Route, connection: ClientConnection) -> bool:
        return (
            (shortcut is not Shortcut.CHUNKING or "CHUNKING" in connection.extensions)
            and "PIPELINING" in connection.extensions
            and shortcut in route.shortcuts
            and self._context.avoided.allows(connection.peer.host, shortcut, trio.current_time())
        )

    def _may_chunk(self, job: Job, route: Route, connection: ClientConnection) -> bool:
        """A retry goes by DATA, in case BDAT was why the message did not arrive."""
        return (
            not job.message.attempts
            and (connection.wording is None or connection.wording.is_telling)
            and self._allows(Shortcut.CHUNKING, route, connection)
        )

    def _fits_one_flight(self, job: Job, route: Route, connection: ClientConnection) -> bool:
        return job.size <= BLOCK and self._may_chunk(job, route, connection)

    def _manner(self, attempt: Attempt, route: Route, connection: ClientConnection) -> Manner:
        if connection.has_sent_ahead(attempt.transcript):
            return Manner.AHEAD
        if attempt.plain or not self._may_chunk(attempt.job, route, connection):
            return Manner.DATA
        if not connection.delivered_by:
            return Manner.BDAT
        if connection.has_spoken_unasked():
            return Manner.DATA  # so that nothing is committed if it has hung up
        return Manner.ONE_FLIGHT if attempt.job.size <= BLOCK else Manner.BDAT

    async def _look_ahead(self, route: Route, connection: ClientConnection) -> Behind:
        """Prepare the next message, so that its `attempted` commits while the server is busy.

        Unless it needs only one flight, its envelope goes behind this message.
        """
        may_pipeline = self._allows(Shortcut.PIPELINE_MESSAGES, route, connection)
        is_prompt = connection.delivered_by and connection.reply_seconds < PATIENCE_SECONDS
        if not (is_prompt and (taken := self._prospects.take_follower())):
            return "QUIT" if may_pipeline and self._prospects.is_last() else None
        job, its_route = taken
        self._follower = attempt = Attempt(job, self._context)
        suits = False
        with trio.move_on_after(ROUTING_SECONDS):
            suits = not its_route.failure and await self._reuse(connection, its_route, attempt)
        if not suits or self._follower is not attempt:
            return None
        _begin(attempt, connection)
        if (
            may_pipeline
            and Shortcut.PIPELINE_MESSAGES in its_route.shortcuts
            and not self._fits_one_flight(job, its_route, connection)
            and _can_carry(connection, envelope := _envelope(attempt, its_route))
        ):
            job.was_sent_ahead = True
            return Follower(envelope, attempt.transcript)
        return None

    def _examine(
        self, attempt: Attempt, connection: ClientConnection, manner: Manner, result: Result
    ) -> None:
        attempt.past_the_dot = result.unknown
        diagnosis = self._context.classifier.diagnose(result, attempt.provider)
        suspicion = suspect(connection, manner, result, diagnosis)
        may_be_stray = result.out_of_step or (
            suspicion and manner is Manner.AHEAD and not result.unknown
        )
        if may_be_stray and self._last_account not in (None, attempt.job.lane.account):
            attempt.transcript = Transcript()
            attempt.transcript.note(
                "A try is left out, as its replies may be about another account's message"
            )
        if not result.unknown:
            attempt.suspicion = suspicion
        elif suspicion:  # a second try could be a duplicate, so it is a new attempt
            self.avoid(attempt, suspicion)
            # Neither a stale connection nor a stray reply is a reason to wait.
            attempt.retry_at_once = result.out_of_step or result.stage is not Stage.MESSAGE

    def avoid(self, attempt: Attempt, suspicion: Suspicion) -> None:
        for shortcut in sorted(suspicion.shortcuts):
            if self._context.avoided.failed(suspicion.host, shortcut, trio.current_time()):
                attempt.transcript.note(f"For a while, {shortcut} is off for {suspicion.host}")
                log.warning("shortcut.avoided", host=suspicion.host, shortcut=shortcut.value)


def _begin(attempt: Attempt, connection: ClientConnection) -> None:
    attempt.peer, attempt.tls, attempt.greeted = connection.peer, connection.tls, True
    attempt.is_verified = bool(
        connection.policy and connection.policy.assurance not in ("", ENCRYPTED)
    )
    # A session that is on record cannot yield, so its server must first have shown that it works.
    if connection.transactions and attempt.job.size <= BLOCK:
        attempt.open()


def _envelope(attempt: Attempt, route: Route) -> Envelope:
    if route.smarthost and route.smarthost.mail_from:
        return attempt.envelope._replace(return_path=on_the_wire(route.smarthost.mail_from))
    return attempt.envelope


def _can_carry(connection: ClientConnection, envelope: Envelope) -> bool:
    return not envelope.smtputf8 or "SMTPUTF8" in connection.extensions  # RFC 6531 §3.2
