"""An SMTP session: messages one after another, over one connection at a time."""

import structlog
import trio

from waybill_engine.delivery.attempt import Attempt
from waybill_engine.delivery.job import Depot
from waybill_engine.delivery.outcomes import Outcome
from waybill_engine.routing.mx import Route
from waybill_engine.routing.tls import opportunistic_context
from waybill_engine.smtp.client import Broken, Result, Stage
from waybill_engine.smtp.connection import Connection, Peer

log = structlog.get_logger()

MOST_PEERS = 10  # in one attempt
PEERS_PER_HOST = 4

_BEFORE_THE_CONTENT = (Stage.MAIL, Stage.RCPT, Stage.DATA)


class Session:
    def __init__(self, depot: Depot) -> None:
        self._depot = depot
        self.connection: Connection | None = None

    async def deliver(self, attempt: Attempt) -> Result:
        """Whatever goes wrong here is this message's outcome, and nobody else's."""
        try:
            return await self._deliver(attempt)
        except trio.Cancelled:
            attempt.abandon("The node shut down during the attempt")
            raise
        except Exception as error:
            log.exception("session.failed")
            problem = f"Internal error ({type(error).__name__})"
            attempt.transcript.note(problem)
            return Result(Stage.MESSAGE, error=problem, unknown=attempt.past_the_dot)

    async def hang_up(self) -> None:
        connection, self.connection = self.connection, None
        if connection:
            await connection.close()

    async def _deliver(self, attempt: Attempt) -> Result:
        route = await self._depot.router.route(attempt.job.lane.domain)
        if route.failure:
            attempt.transcript.note(str(route.failure))
            return route.failure
        if (connection := self.connection) and connection.peer.host in route.hosts:
            attempt.transcript.note("Reusing a connection, which opened like this")
            attempt.transcript.repeat(connection.opening)
            result = await self._transact(attempt, connection)
            if not (result.connection_lost and result.stage is Stage.MAIL) or attempt.verdict:
                return result
            attempt.transcript.note("The connection had gone stale")
        return await self._try_hosts(attempt, route)

    async def _try_hosts(self, attempt: Attempt, route: Route) -> Result:
        hosts = route.in_trial_order()
        attempt.transcript.note(route.note)
        failures: list[tuple[Result, Peer | None]] = []
        for host in hosts:
            peers = await self._depot.router.peers(route, host)
            if isinstance(peers, Result):
                attempt.transcript.note(str(peers))
                failures.append((peers, None))
                continue
            for peer in peers[: min(PEERS_PER_HOST, max(MOST_PEERS - len(failures), 0))]:
                try:
                    result = await self._transact(attempt, await self._connect(attempt, peer))
                except Broken as broken:
                    result = broken.result
                else:
                    lost_early = result.connection_lost and result.stage in _BEFORE_THE_CONTENT
                    if attempt.verdict or not lost_early:
                        return result
                failures.append((result, peer))
        # A server's own words say more than a refused connection, and that more than a bad name.
        result, attempt.peer = max(failures, key=lambda f: (f[0].reply is not None, bool(f[1])))
        return result

    async def _connect(self, attempt: Attempt, peer: Peer) -> Connection:
        attempt.peer, attempt.tls = peer, None
        try:
            return await self._open(attempt, peer, tls=True)
        except Broken as broken:
            if broken.result.stage is not Stage.TLS:
                raise
        attempt.transcript.note("STARTTLS failed, so reconnecting in plaintext")
        return await self._open(attempt, peer, tls=False)

    async def _open(self, attempt: Attempt, peer: Peer, *, tls: bool) -> Connection:
        settings = self._depot.settings
        await self.hang_up()
        self.connection = await Connection.dial(
            peer, settings.delivery.timeouts, attempt.transcript
        )
        await self.connection.greet(settings.hostname, opportunistic_context() if tls else None)
        return self.connection

    async def _transact(self, attempt: Attempt, connection: Connection) -> Result:
        attempt.peer, attempt.tls = connection.peer, connection.tls
        attempt.open()
        envelope = attempt.envelope
        if envelope.smtputf8 and "SMTPUTF8" not in connection.extensions:  # RFC 6531 §3.2
            problem = f"The message needs SMTPUTF8, which {connection.peer.host} does not offer"
            attempt.transcript.note(problem)
            attempt.verdict = Outcome("rejected")
            return Result(Stage.MAIL, error=problem)
        return await connection.send(envelope, attempt, attempt.transcript)
