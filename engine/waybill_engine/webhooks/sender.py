"""Sending the due deliveries of one webhook endpoint."""

import math
from uuid import UUID

import msgspec
import structlog
import trio

from waybill_engine.concurrency.wakeup import Wakeup
from waybill_engine.config.settings import Settings
from waybill_engine.lease import NodeLease
from waybill_engine.net.resolver import Resolver
from waybill_engine.scheduler.shaping import Breaker
from waybill_engine.steady_clock import BELIEVED_AFTER_SECONDS, SteadyClock
from waybill_engine.webhooks.http_client import HttpClient, HttpResponse
from waybill_engine.webhooks.outcomes import GONE, judge
from waybill_engine.webhooks.payloads import payload_in
from waybill_engine.webhooks.signing import Secrets
from waybill_engine.webhooks.targets import Target
from waybill_storage.db.database import Database
from waybill_storage.db.errors import StorageError
from waybill_storage.db.keyring import Keyring
from waybill_storage.ids import now, show_id
from waybill_storage.ledger.chain import AccountRef
from waybill_storage.webhooks import deliveries, endpoints
from waybill_storage.webhooks.deliveries import FinishedCall, WebhookDelivery
from waybill_storage.webhooks.endpoints import WebhookEndpoint

log = structlog.get_logger()

PREFETCH_PER_CONNECTION = 10  # deliveries loaded ahead for each connection
GATHER_SECONDS = 0.02  # a pause that lets one query record many calls
IDLE_SECONDS = 30
MAX_SUSPENSION_SECONDS = 300

_HEADERS = {"content-type": "application/json", "user-agent": "Waybill"}


class WebhookSender:
    """Calls one endpoint, with the URL and secrets that it had when it was leased.

    The dispatcher starts `run`, and calls `wake` and `stop`. When the endpoint changes, the
    dispatcher stops this sender and starts a new one. `run` makes all queries and starts a task for
    each call. A call starts only while the node's lease is valid. After a cancellation or a crash,
    calls that were not yet recorded are made again, so a receiver may see a duplicate.
    """

    def __init__(
        self,
        account_ref: AccountRef,
        endpoint: WebhookEndpoint,
        lease: NodeLease,
        settings: Settings,
        database: Database,
        keyring: Keyring,
        resolver: Resolver,
        clock: SteadyClock,
    ) -> None:
        self.lease = lease
        self._account_ref = account_ref
        self._endpoint = endpoint
        self._database = database
        self._clock = clock
        self._settings = settings.webhooks
        self._secrets = Secrets.of(keyring, endpoint)
        self._client = HttpClient(Target.parse(endpoint.url), resolver, settings)
        self._breaker = Breaker(self._settings.retry_schedule or (1,), MAX_SUSPENSION_SECONDS)
        self._connections = trio.Semaphore(self._settings.max_connections)
        self._in_progress: set[UUID] = set()
        self._finished: list[FinishedCall] = []
        self._woken = Wakeup()
        self._stopping = False

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        """Make `run` start no more calls, and return once the open ones are recorded."""
        self._stopping = True
        self._woken.set()

    async def run(self) -> None:
        """Send deliveries until stopped, or until none has been waiting for a long time."""
        try:
            async with trio.open_nursery() as calls:
                while self._in_progress or not self._stopping:
                    self._woken.clear()
                    try:
                        wait = await self._step(calls)
                    except StorageError:
                        wait = 1
                    await trio.sleep(GATHER_SECONDS)
                    with trio.move_on_after(min(wait, IDLE_SECONDS)):
                        await self._woken.wait()
                    if not self._woken.is_set() and not self._in_progress and wait > IDLE_SECONDS:
                        await self._client.hang_up()
                        if wait == math.inf and not self._woken.is_set():
                            return
        finally:
            await self._client.hang_up()

    async def _step(self, calls: trio.Nursery) -> float:
        """Record finished calls and start more. Return the seconds until there is more to do."""
        if finished := self._finished[:]:
            failing_seconds = await deliveries.record(
                self._database, self._account_ref.number, self._endpoint.id, finished
            )
            if any(call.code == GONE for call in finished):
                await self._disable("gone")
            elif failing_seconds >= self._settings.disable_after and await self._clock.steady_for(
                BELIEVED_AFTER_SECONDS
            ):
                await self._disable("failing")
            # Forget the calls last, so that a database failure repeats both steps.
            del self._finished[: len(finished)]
            self._in_progress -= {call.id for call in finished}
        if self._stopping or not self.lease.valid:
            return 1 if self._in_progress or not self._stopping else 0
        if (suspended := self._breaker.until - trio.current_time()) > 0:
            return suspended
        limit = (
            1 if self._breaker.tripped else PREFETCH_PER_CONNECTION * self._settings.max_connections
        )
        if (room := limit - len(self._in_progress)) <= 0:
            return math.inf
        is_foreign = self._endpoint.format != "waybill"
        due, wait = await deliveries.due(
            self._database, self._endpoint.id, room, self._in_progress, is_foreign
        )
        for delivery in due:
            self._in_progress.add(delivery.webhook_event.id)
            calls.start_soon(self._deliver, delivery)
        return math.inf if wait is None or len(due) == room else max(wait, 0)

    async def _disable(self, reason: endpoints.DisableReason) -> None:
        self._stopping = True
        if await endpoints.disable(self._database, self._account_ref, self._endpoint, reason):
            log.warning(
                "webhook.disabled", webhook=show_id("whk", self._endpoint.id), reason=reason
            )

    async def _deliver(self, delivery: WebhookDelivery) -> None:
        async with self._connections:
            if self._stopping or not self.lease.valid or trio.current_time() < self._breaker.until:
                self._in_progress.remove(delivery.webhook_event.id)
            else:
                self._finished.append(await self._call(delivery))
        self._woken.set()

    async def _call(self, delivery: WebhookDelivery) -> FinishedCall:
        id, number, at = delivery.webhook_event.id, delivery.attempts + 1, now()
        format, began = self._endpoint.format, trio.current_time()
        if content := payload_in(format, delivery):
            body = msgspec.json.encode(content)
            signed = self._secrets.headers(show_id("evt", id), number, body, at, format)
            response = await self._client.post(_HEADERS | signed, body)
        else:
            response = HttpResponse(204)
        status, retry_in = judge(response, delivery.failures, self._settings.retry_schedule, now())
        if status in ("failed", "dead-letter"):
            self._breaker.fail(id, trio.current_time())
        else:
            self._breaker.succeed(trio.current_time())
        error = None if status == "success" else response.error or f"HTTP {response.code}"
        latency = int((trio.current_time() - began) * 1000)
        return FinishedCall(
            id=id,
            number=number,
            at=at,
            latency_ms=latency,
            code=response.code,
            replayed=delivery.replayed,
            status=status,
            error=error,
            retry_in=retry_in,
            due_at=delivery.due_at,
            response_body=response.body,
        )
