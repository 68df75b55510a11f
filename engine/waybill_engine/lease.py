"""This node's lease, without which its claims are void."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn
from uuid import UUID

import structlog
import trio

from waybill_storage.db.database import Database, StorageError
from waybill_storage.db.notifications import Notifications
from waybill_storage.ids import new_id
from waybill_storage.queue import nodes

log = structlog.get_logger()


@dataclass(slots=True)
class NodeLease:
    """One identity of this node. Once another node has declared it dead, it never comes back."""

    node: UUID
    deadline: float

    @property
    def valid(self) -> bool:
        return trio.current_time() < self.deadline


class LeaseKeeper:
    def __init__(
        self, database: Database, notifications: Notifications, name: str, seconds: float
    ) -> None:
        self.seconds = seconds
        self.current = NodeLease(new_id(), -math.inf)
        self.on_regained: list[Callable[[], None]] = []
        self._database = database.reserve()
        self._name = name
        self._in_touch_since = math.inf
        self._renewing = trio.CancelScope()
        notifications.subscribe("outage", lambda _: self._note_outage())

    @property
    def settled(self) -> bool:
        """Whether the database has been there long enough for every living node to renew."""
        return self.current.valid and trio.current_time() - self._in_touch_since >= self.seconds

    def _note_outage(self) -> None:
        self._in_touch_since = math.inf

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        await self._renew()
        task_status.started()
        with self._renewing:
            await self._keep_renewing()

    async def resign(self) -> None:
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
        # Counted from before the request, so that it ends here before it does in the database.
        asked = trio.current_time()
        if not await nodes.renew(self._database, self.current.node, self.seconds):
            if self.current.deadline > -math.inf:
                log.warning("lease.lost", node=str(self.current.node))
            self.current.deadline = -math.inf
            self.current = NodeLease(new_id(), -math.inf)
            await nodes.register(self._database, self.current.node, self._name, self.seconds)
        lapsed = not self.current.valid
        self.current.deadline = asked + self.seconds
        self._in_touch_since = asked if lapsed else min(self._in_touch_since, asked)
        if lapsed:
            for callback in self.on_regained:
                callback()
