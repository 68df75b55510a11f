"""An SMTP session: messages one after another, over one connection at a time."""

import structlog
import trio

from waybill_engine.config.settings import Smarthost
from waybill_engine.delivery.attempt import Attempt
from waybill_engine.delivery.job import DeliveryContext
from waybill_engine.failures.outcomes import Outcome, another_host_may_help
from waybill_engine.mail.addresses import on_the_wire
from waybill_engine.net.tls import TlsPolicy
from waybill_engine.routing.mx import Route
from waybill_engine.routing.sources import Source
from waybill_engine.smtp.client import Result, SessionFailed, Stage
from waybill_engine.smtp.client_connection import BLOCK, ClientConnection, Peer

log = structlog.get_logger()

MAX_PEERS = 10  # in one attempt
PEERS_PER_HOST = 4

_BEFORE_THE_CONTENT = (Stage.MAIL, Stage.RCPT, Stage.DATA)


class Session:
    """Finds a host for each message, and keeps the connection open for the next one.

    One `SessionTask` owns it, and calls `deliver` for one message at a time. That task
    must call `hang_up` at the end, even when it is cancelled. Other tasks only read `connection`
    and wait for `connect_finished`.
    """

    def __init__(self, context: DeliveryContext, source: Source) -> None:
        self._source = source
        self._context = context
        self._smarthost: Smarthost | None = None
        self.connection: ClientConnection | None = None
        self.connect_finished = trio.Event()  # set when connecting has succeeded or failed

    async def deliver(self, attempt: Attempt, route: Route) -> Result:
        """Try to send one message, and return the result for the caller to record.

        Any error, even a bug, becomes this message's result and affects no other. On cancellation
        an open attempt is recorded as deferred, with the outcome unknown if its dot may have been
        sent.
        """
        try:
            return await self._deliver(attempt, route)
        except trio.Cancelled:
            attempt.abandon("The node shut down during the attempt")
            raise
        except Exception as error:
            log.exception("session.failed")
            problem = f"Internal error ({type(error).__name__})"
            attempt.transcript.note(problem)
            return Result(Stage.MESSAGE, error=problem, unknown=attempt.past_the_dot, ours=True)
        finally:
            self.connect_finished.set()

    async def hang_up(self) -> None:
        connection, self.connection = self.connection, None
        if connection:
            await connection.close()

    async def _deliver(self, attempt: Attempt, route: Route) -> Result:
        attempt.provider = route.provider
        if route.failure:
            attempt.transcript.note(str(route.failure))
            return route.failure
        if (connection := self.connection) and await self._may_reuse(connection, route, attempt):
            assert connection.opening is not None
            attempt.transcript.note("Reusing a connection, which opened like this")
            attempt.transcript.repeat(connection.opening)
            result = await self._transact(attempt, connection)
            if result.stage is not Stage.MAIL or not self._should_try_another(attempt, result):
                return result
            if result.connection_lost:
                attempt.transcript.note("The connection had gone stale")
        return await self._try_hosts(attempt, route)

    def _should_try_another(self, attempt: Attempt, result: Result) -> bool:
        if attempt.verdict or result.stage not in _BEFORE_THE_CONTENT:
            return False
        return result.connection_lost or another_host_may_help(
            result, self._context.classifier.diagnose(result, attempt.provider)
        )

    async def _may_reuse(
        self, connection: ClientConnection, route: Route, attempt: Attempt
    ) -> bool:
        """Return whether the connection leads to this domain's hosts and meets its TLS policy."""
        host = connection.peer.host
        if route.smarthost is not self._smarthost:
            return False
        if host not in route.hosts:  # a provider may give each customer a name for one server
            peers = await self._peers(route, host := route.hosts[0])
            if isinstance(peers, Result) or all(
                p.endpoint != connection.peer.endpoint for p in peers
            ):
                return False
        notes: list[str] = []
        policy = await self._context.security.policy(route, host, notes.append)
        if isinstance(policy, Result) or not connection.meets(policy):
            return False
        for note in notes:
            attempt.transcript.note(note)
        return True

    async def _peers(self, route: Route, host: str) -> list[Peer] | Result:
        peers = await self._context.router.peers(route, host)
        if isinstance(peers, Result):
            return peers
        problem = f"No route: {host} has no address of the family of the source {self._source.name}"
        reachable = [peer for peer in peers if self._source.reaches(peer.endpoint.host)]
        return reachable[:PEERS_PER_HOST] or Result(Stage.DNS, error=problem)

    async def _try_hosts(self, attempt: Attempt, route: Route) -> Result:
        attempt.transcript.note(route.note)
        failures: list[tuple[Result, Peer | None]] = []
        for host in route.in_trial_order():
            try:
                peers, policy = await self._peers_and_policy(attempt, route, host)
            except SessionFailed as failure:
                attempt.transcript.note(str(failure.result))
                failures.append((failure.result, None))
                continue
            for peer in peers[: max(MAX_PEERS - len(failures), 0)]:
                try:
                    connection = await self._connect(attempt, route, peer, policy)
                    result = await self._transact(attempt, connection)
                except SessionFailed as failure:
                    result = failure.result
                else:
                    if not self._should_try_another(attempt, result):
                        return result
                failures.append((result, peer))
        # Report the most useful failure: a server's reply, then a failed connection, then DNS.
        result, attempt.peer = max(failures, key=lambda f: (f[0].reply is not None, bool(f[1])))
        return result

    async def _peers_and_policy(
        self, attempt: Attempt, route: Route, host: str
    ) -> tuple[list[Peer], TlsPolicy | None]:
        if isinstance(peers := await self._peers(route, host), Result):
            raise SessionFailed(peers)
        policy = await self._context.security.policy(route, host, attempt.transcript.note)
        if isinstance(policy, Result):
            raise SessionFailed(policy)
        return peers, policy

    async def _connect(
        self, attempt: Attempt, route: Route, peer: Peer, policy: TlsPolicy | None
    ) -> ClientConnection:
        attempt.peer, attempt.tls = peer, None
        try:
            return await self._open(attempt, route, peer, policy)
        except SessionFailed as failure:
            if failure.result.stage is not Stage.TLS or policy is None or policy.required:
                raise
        attempt.transcript.note("STARTTLS failed, so reconnecting in plaintext")
        return await self._open(attempt, route, peer, None)

    async def _open(
        self, attempt: Attempt, route: Route, peer: Peer, policy: TlsPolicy | None
    ) -> ClientConnection:
        await self.hang_up()
        if address := self._source.address_for(peer.endpoint.host):
            attempt.transcript.note(f"Sending from {address}, the source {self._source.name}")
        timeouts = self._context.settings.delivery.timeouts
        self.connection = await ClientConnection.dial(peer, timeouts, attempt.transcript, address)
        self._smarthost = relay = route.smarthost
        login = (relay.username, relay.password or "") if relay and relay.username else None
        await self.connection.greet(self._source.hostname, policy, login)
        return self.connection

    async def _transact(self, attempt: Attempt, connection: ClientConnection) -> Result:
        attempt.peer, attempt.tls = connection.peer, connection.tls
        self.connect_finished.set()
        attempt.greeted = True
        # Once it is on record the session cannot yield, so a server must first have shown that it
        # works.
        if connection.transactions and attempt.job.size <= BLOCK:
            attempt.open()
        envelope = attempt.envelope
        if self._smarthost and self._smarthost.mail_from:
            envelope = envelope._replace(return_path=on_the_wire(self._smarthost.mail_from))
        if envelope.smtputf8 and "SMTPUTF8" not in connection.extensions:  # RFC 6531 §3.2
            problem = f"The message needs SMTPUTF8, which {connection.peer.host} does not offer"
            attempt.transcript.note(problem)
            attempt.verdict = Outcome("rejected")
            return Result(Stage.MAIL, error=problem)
        if envelope.eight_bit and "8BITMIME" not in connection.extensions:
            # Converting it would break the signature, and such servers take 8 bits in practice.
            attempt.transcript.note("The message is 8-bit, and the host does not offer 8BITMIME")
        return await connection.send(envelope, attempt, attempt.transcript)
