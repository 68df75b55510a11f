"""Leasing the endpoints that have deliveries waiting, and running a sender for each."""

from uuid import UUID

import structlog
import trio

from waybill_engine import own_faults
from waybill_engine.concurrency.wakeup import Wakeup
from waybill_engine.config.settings import Settings
from waybill_engine.lease import LeaseKeeper
from waybill_engine.net.resolver import Resolver
from waybill_engine.steady_clock import SteadyClock
from waybill_engine.webhooks.sender import WebhookSender
from waybill_storage.db.database import Database
from waybill_storage.db.errors import StorageError
from waybill_storage.db.keyring import Keyring
from waybill_storage.db.notifications import Notifications
from waybill_storage.webhooks import endpoints

log = structlog.get_logger()

FAILURE_WAIT = 0.5


class Dispatcher:
    """Runs one `WebhookSender` for each endpoint that this node has leased and that has work.

    A node keeps an endpoint for as long as its own lease lasts. So a node that was refused an
    endpoint asks again only after a change or a rescan.

    The node runs one `run` task. Notification callbacks only take notes and wake it. A sender that
    fails is logged and later replaced, and does not stop the others. After `drain`, open calls get
    their timeout and two more seconds to finish. Cancelling `run` cuts them at once, and they are
    made again later.
    """

    def __init__(
        self,
        settings: Settings,
        database: Database,
        keyring: Keyring,
        lease: LeaseKeeper,
        notifications: Notifications,
        resolver: Resolver,
        clock: SteadyClock,
    ) -> None:
        self._settings = settings
        self._keyring = keyring
        self._database = database.reserve(2)
        self._lease = lease
        self._resolver = resolver
        self._clock = clock
        self._senders: dict[UUID, WebhookSender] = {}
        self._wanted: set[UUID] = set()
        self._not_ours: set[UUID] = set()
        self._must_rescan = True
        self._draining = False
        self._woken = Wakeup()
        notifications.subscribe("webhook", self._on_notice)
        notifications.subscribe("review", lambda _: self._rescan_soon())
        lease.on_regained.append(lambda: self._on_notice(None))

    def drain(self) -> None:
        self._draining = True
        self._woken.set()

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            while not self._draining:
                self._woken.clear()
                try:
                    await self._step(nursery)
                except Exception as error:
                    if not isinstance(error, StorageError):
                        log.exception("webhook.failed")
                        own_faults.note("dispatching webhooks", error)
                    self._must_rescan = True
                    await trio.sleep(FAILURE_WAIT)
                else:
                    await self._woken.wait()
            nursery.cancel_scope.relative_deadline = self._settings.webhooks.timeout + 2
            for sender in self._senders.values():
                sender.stop()

    def _rescan_soon(self) -> None:
        self._must_rescan = True
        self._woken.set()

    def _on_notice(self, notice: str | None) -> None:
        if notice is None:  # any endpoint may have changed
            for each in self._senders.values():
                each.stop()
            self._rescan_soon()
            return
        text, _, changed = notice.partition(" ")
        sender = self._senders.get(id := UUID(text))
        if changed:
            self._not_ours.discard(id)
        if sender:
            sender.stop() if changed else sender.wake()
        elif id not in self._not_ours:
            self._wanted.add(id)
            self._woken.set()

    async def _step(self, nursery: trio.Nursery) -> None:
        if self._must_rescan:
            self._must_rescan = False
            self._not_ours.clear()
            self._wanted.update(await endpoints.with_work(self._database))
        wanted, self._wanted = self._wanted - self._senders.keys(), set()
        if not wanted or not (lease := self._lease.current).valid:
            return
        self._not_ours |= wanted
        for account_ref, endpoint in await endpoints.take(self._database, lease.node, wanted):
            if endpoint.id in self._not_ours:  # otherwise it changed while it was being read
                try:
                    sender = WebhookSender(
                        account_ref,
                        endpoint,
                        lease,
                        self._settings,
                        self._database,
                        self._keyring,
                        self._resolver,
                        self._clock,
                    )
                except Exception:  # one unreadable secret or URL must not stop the node
                    log.exception("webhook.failed")
                    continue
                self._not_ours.remove(endpoint.id)
                self._senders[endpoint.id] = sender
                nursery.start_soon(self._serve, endpoint.id, sender)

    async def _serve(self, id: UUID, sender: WebhookSender) -> None:
        try:
            await sender.run()
        except Exception:
            log.exception("webhook.failed")
            await trio.sleep(self._lease.seconds)
        del self._senders[id]
        self._rescan_soon()  # it may have been stopped, or have missed a notice as it ended
