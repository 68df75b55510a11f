"""Leasing the endpoints that have deliveries, and giving each a courier."""

from uuid import UUID

import structlog
import trio

from waybill_engine.delivery.job import Depot
from waybill_engine.lease import Lease
from waybill_engine.net.resolver import Resolver
from waybill_engine.webhooks.sender import Courier
from waybill_storage.db.database import StorageError
from waybill_storage.db.notifications import Changes
from waybill_storage.webhooks import endpoints

log = structlog.get_logger()

FAILURE_WAIT = 0.5


class Dispatcher:
    """A node keeps an endpoint for as long as it lives, so the others need not ask twice."""

    def __init__(self, depot: Depot, lease: Lease, changes: Changes, resolver: Resolver) -> None:
        self._depot = depot
        self._database = depot.database.reserve(2)
        self._lease = lease
        self._resolver = resolver
        self._couriers: dict[UUID, Courier] = {}
        self._wanted: set[UUID] = set()
        self._not_ours: set[UUID] = set()
        self._must_survey = True
        self._draining = False
        self._woken = trio.Event()
        changes.subscribe("webhook", self._heard)
        changes.subscribe("review", lambda _: self._survey_soon())
        lease.on_regained.append(lambda: self._heard(None))

    def drain(self) -> None:
        self._draining = True
        self._woken.set()

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            while not self._draining:
                self._woken = trio.Event()
                try:
                    await self._take_turn(nursery)
                except StorageError:
                    self._must_survey = True
                    await trio.sleep(FAILURE_WAIT)
                else:
                    await self._woken.wait()
            nursery.cancel_scope.relative_deadline = self._depot.settings.webhooks.timeout + 2
            for courier in self._couriers.values():
                courier.stop()

    def _survey_soon(self) -> None:
        self._must_survey = True
        self._woken.set()

    def _heard(self, notice: str | None) -> None:
        if notice is None:  # any endpoint may have changed
            for each in self._couriers.values():
                each.stop()
            self._survey_soon()
            return
        text, _, changed = notice.partition(" ")
        courier = self._couriers.get(id := UUID(text))
        if changed:
            self._not_ours.discard(id)
        if courier:
            courier.stop() if changed else courier.wake()
        elif id not in self._not_ours:
            self._wanted.add(id)
            self._woken.set()

    async def _take_turn(self, nursery: trio.Nursery) -> None:
        if self._must_survey:
            self._must_survey = False
            self._not_ours.clear()
            self._wanted.update(await endpoints.with_work(self._database))
        wanted, self._wanted = self._wanted - self._couriers.keys(), set()
        if not wanted or not (term := self._lease.term).valid:
            return
        self._not_ours |= wanted
        for tenant, endpoint in await endpoints.take(self._database, term.node, wanted):
            if endpoint.id in self._not_ours:  # or else it has changed since it was read
                try:
                    courier = Courier(
                        tenant, endpoint, term, self._depot, self._database, self._resolver
                    )
                except Exception:  # one unreadable secret or URL must not stop the node
                    log.exception("webhook.failed")
                    continue
                self._not_ours.remove(endpoint.id)
                self._couriers[endpoint.id] = courier
                nursery.start_soon(self._serve, endpoint.id, courier)

    async def _serve(self, id: UUID, courier: Courier) -> None:
        try:
            await courier.run()
        except Exception:
            log.exception("webhook.failed")
            await trio.sleep(self._lease.seconds)
        del self._couriers[id]
        self._survey_soon()  # it may have been stopped, or have missed a notice as it ended
