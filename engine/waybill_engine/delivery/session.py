"""An SMTP session: messages one after another, over one connection at a time."""

import structlog
import trio

from waybill_engine.config.settings import Smarthost
from waybill_engine.delivery.attempt import Attempt
from waybill_engine.delivery.job import DeliveryContext
from waybill_engine.delivery.transactions import Prospects, Transactions
from waybill_engine.failures.outcomes import another_host_may_help
from waybill_engine.net.tls import TlsPolicy
from waybill_engine.net.tls_sessions import TlsSession
from waybill_engine.routing.mx import Route
from waybill_engine.routing.sources import Source
from waybill_engine.smtp.client import Result, SessionFailed, Stage
from waybill_engine.smtp.client_connection import ClientConnection, Peer

log = structlog.get_logger()

MAX_PEERS = 10  # in one attempt
PEERS_PER_HOST = 4

_BEFORE_THE_CONTENT = (Stage.MAIL, Stage.RCPT, Stage.DATA)

_Failure = tuple[Result, Peer | None]


class Session:
    """Finds a host for each message, and keeps the connection open for the next one.

    One `SessionTask` owns it, and calls `deliver` for one message at a time. That task
    must call `hang_up` at the end, even when it is cancelled. Other tasks only read `connection`
    and wait for `connect_finished`.
    """

    def __init__(self, context: DeliveryContext, source: Source, prospects: Prospects) -> None:
        self._source = source
        self._context = context
        self._smarthost: Smarthost | None = None
        self.transactions = Transactions(context, prospects, self._reuse)
        self.connection: ClientConnection | None = None
        self.connect_finished = trio.Event()  # set when connecting has succeeded or failed

    async def deliver(self, attempt: Attempt, route: Route) -> Result:
        """Try to send one message, and return the result for the caller to record.

        Any error, even a bug, becomes this message's result and affects no other. On cancellation
        an open attempt is recorded as deferred, with the outcome unknown if its dot may have been
        sent.
        """
        try:
            attempt.provider = route.provider
            result = await self._deliver(attempt, route)
            if suspicion := attempt.suspicion:
                attempt.transcript.note(
                    "Trying again without CHUNKING or pipelining across messages"
                )
                attempt.plain, attempt.suspicion = True, None
                result = await self._try_hosts(attempt, route)
                if suspicion.is_confirmed_by(result):
                    self.transactions.avoid(attempt, suspicion)
            return result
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
            self._keep_tls_session(connection)  # the next connection may follow at once
            await connection.close()

    def _keep_tls_session(self, connection: ClientConnection) -> None:
        if connection.greeted and connection.policy and connection.tls_session:
            self._context.tls_sessions.keep(
                connection.peer, connection.policy, connection.tls_session
            )

    async def _deliver(self, attempt: Attempt, route: Route) -> Result:
        if route.failure:
            attempt.transcript.note(str(route.failure))
            return route.failure
        if (connection := self.connection) and (
            connection.has_sent_ahead(attempt.transcript)
            or (connection.reusable and await self._reuse(connection, route, attempt))
        ):
            result = await self._transact(attempt, route, connection)
            if result.stage is not Stage.MAIL or not self._should_try_another(attempt, result):
                return result
            if result.connection_lost:
                attempt.transcript.note("The connection had gone stale")
        return await self._try_hosts(attempt, route)

    def _should_try_another(self, attempt: Attempt, result: Result) -> bool:
        is_settled = attempt.verdict or result.unknown or attempt.suspicion
        if is_settled or result.stage not in _BEFORE_THE_CONTENT:
            return False
        return result.connection_lost or another_host_may_help(
            result, self._context.classifier.diagnose(result, attempt.provider)
        )

    async def _reuse(self, connection: ClientConnection, route: Route, attempt: Attempt) -> bool:
        """Begin the attempt on the connection, if that leads to this domain's hosts and meets its
        TLS policy.
        """
        host = connection.peer.host
        if route.smarthost != self._smarthost:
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
        assert connection.opening is not None
        attempt.transcript.note("Reusing a connection, which opened like this")
        attempt.transcript.repeat(connection.opening)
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
        failures: list[_Failure] = []
        for host in route.in_trial_order():
            try:
                if result := await self._try_host(attempt, route, host, failures):
                    return result
            except SessionFailed as failure:
                attempt.transcript.note(str(failure.result))
                failures.append((failure.result, None))
        # Report the most useful failure: a server's reply, then a failed connection, then DNS.
        result, attempt.peer = max(failures, key=lambda f: (f[0].reply is not None, bool(f[1])))
        return result

    async def _try_host(
        self, attempt: Attempt, route: Route, host: str, failures: list[_Failure]
    ) -> Result | None:
        """Return a result that ends the attempt, or add to `failures`."""
        first = await self._context.router.first_peer(route, host)
        if first and not self._source.reaches(first.endpoint.host):
            first = None
        if isinstance(peers := [first] if first else await self._peers(route, host), Result):
            raise SessionFailed(peers)
        policy = await self._context.security.policy(route, host, attempt.transcript.note)
        if isinstance(policy, Result):
            raise SessionFailed(policy)
        while peers and len(failures) < MAX_PEERS:
            peer = peers.pop(0)
            try:
                connection = await self._connect(attempt, route, peer, policy)
                result = await self._transact(attempt, route, connection)
            except SessionFailed as failure:
                result = failure.result
            else:
                if not self._should_try_another(attempt, result):
                    return result
            failures.append((result, peer))
            if peer is first and not isinstance(every := await self._peers(route, host), Result):
                others = [each for each in every if each != first]
                peers = sorted(others, key=_is_ipv4)[:1]  # a dead family should cost only one try
                peers += [each for each in others if each not in peers][: PEERS_PER_HOST - 2]
        return None

    async def _connect(
        self, attempt: Attempt, route: Route, peer: Peer, policy: TlsPolicy | None
    ) -> ClientConnection:
        attempt.peer, attempt.tls = peer, None
        if policy and (
            earlier := self._context.tls_sessions.find(peer, policy, trio.current_time())
        ):
            try:
                return await self._open(attempt, route, peer, policy, earlier)
            except SessionFailed as failure:
                if failure.result.stage is not Stage.TLS:
                    raise
            attempt.transcript.note("Resuming TLS failed, so reconnecting for a full handshake")
        try:
            return await self._open(attempt, route, peer, policy)
        except SessionFailed as failure:
            if failure.result.stage is not Stage.TLS or policy is None or policy.required:
                raise
        attempt.transcript.note("STARTTLS failed, so reconnecting in plaintext")
        return await self._open(attempt, route, peer, None)

    async def _open(
        self,
        attempt: Attempt,
        route: Route,
        peer: Peer,
        policy: TlsPolicy | None,
        resume: TlsSession | None = None,
    ) -> ClientConnection:
        await self.hang_up()
        if address := self._source.address_for(peer.endpoint.host):
            attempt.transcript.note(f"Sending from {address}, the source {self._source.name}")
        timeouts = self._context.settings.delivery.timeouts
        self.connection = await ClientConnection.dial(peer, timeouts, attempt.transcript, address)
        self._smarthost = relay = route.smarthost
        login = (relay.username, relay.password or "") if relay and relay.username else None
        await self.connection.greet(self._source.hostname, policy, login, resume)
        self._keep_tls_session(self.connection)
        return self.connection

    async def _transact(
        self, attempt: Attempt, route: Route, connection: ClientConnection
    ) -> Result:
        self.connect_finished.set()
        return await self.transactions.carry_out(attempt, route, connection)


def _is_ipv4(peer: Peer) -> bool:
    return ":" not in peer.endpoint.host
