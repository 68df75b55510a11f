"""Keeping this node's lease. Its claims are valid only while the lease is."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn
from uuid import UUID

import structlog
import trio

from waybill_storage.db.database import Database
from waybill_storage.db.errors import StorageError
from waybill_storage.db.notifications import Notifications
from waybill_storage.ids import new_id
from waybill_storage.queue import nodes

log = structlog.get_logger()


@dataclass(slots=True)
class NodeLease:
    """One identity of this node. Once it is declared dead, it never becomes valid again."""

    node: UUID
    deadline: float

    @property
    def valid(self) -> bool:
        return trio.current_time() < self.deadline


class LeaseKeeper:
    """Renews the lease, and takes a new identity if the old one was declared dead.

    The node starts `run` once, and it outlives delivery. Other tasks keep the `NodeLease` under
    which they claimed work, and check `valid` just before they act. The `on_regained` callbacks run
    in the renewing task, and must not block or raise. If `run` is cancelled, the lease expires and
    another node recovers the claims.
    """

    def __init__(
        self, database: Database, notifications: Notifications, name: str, seconds: float
    ) -> None:
        self.seconds = seconds
        self.current = NodeLease(new_id(), -math.inf)
        self.on_regained: list[Callable[[], None]] = []
        self._database = database.reserve()
        self._name = name
        self._connected_since = math.inf
        self._renewing = trio.CancelScope()
        notifications.subscribe("outage", lambda _: self._note_outage())

    @property
    def settled(self) -> bool:
        """Whether the database has been available long enough for every live node to renew."""
        return self.current.valid and trio.current_time() - self._connected_since >= self.seconds

    def _note_outage(self) -> None:
        self._connected_since = math.inf

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        await self._renew()
        task_status.started()
        with self._renewing:
            await self._keep_renewing()

    async def resign(self) -> None:
        """Stop renewing and give up the lease, so that nobody has to wait for it to expire."""
        self._renewing.cancel()
        self.current.deadline = -math.inf
        await nodes.resign(self._database, self.current.node)

    async def _keep_renewing(self) -> NoReturn:
        pause = self.seconds / 3
        while True:
            await trio.sleep(pause)
            try:
                await self._renew()
                pause = self.seconds / 3
            except StorageError:
                self._note_outage()
                pause = min(self.seconds / 10, 0.5)

    async def _renew(self) -> None:
        # Count from before the request, so that the lease expires here before it does in the
        # database.
        requested_at = trio.current_time()
        if not await nodes.renew(self._database, self.current.node, self.seconds):
            if self.current.deadline > -math.inf:
                log.warning("lease.lost", node=str(self.current.node))
            self.current.deadline = -math.inf
            self.current = NodeLease(new_id(), -math.inf)
            await nodes.register(self._database, self.current.node, self._name, self.seconds)
        lapsed = not self.current.valid
        self.current.deadline = requested_at + self.seconds
        self._connected_since = requested_at if lapsed else min(self._connected_since, requested_at)
        if lapsed:
            for callback in self.on_regained:
                callback()
