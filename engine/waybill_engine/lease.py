"""Keeping this node's lease. Its claims are valid only while the lease is."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn
from uuid import UUID

import structlog
import trio

from waybill_engine import own_faults
from waybill_storage.db.database import Database, open_database
from waybill_storage.db.errors import StorageError
from waybill_storage.db.notifications import Notifications
from waybill_storage.ids import new_id
from waybill_storage.queue import nodes

log = structlog.get_logger()

MAX_STALL_LEASES = 4  # a loop that is blocked for longer counts as hung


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

    While the event loop is too busy to renew, a thread stands in for it, on a connection of its
    own. The thread only extends a lease that is still valid, and ends with `run`.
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
        self._loop_ran_at = time.monotonic()
        self._deadline_lock = threading.Lock()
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
        stopped, offset = threading.Event(), trio.current_time() - time.monotonic()
        threading.Thread(target=self._stand_in, args=(stopped, offset), daemon=True).start()
        try:
            with self._renewing:
                await self._keep_renewing()
        finally:
            stopped.set()

    async def resign(self) -> None:
        """Stop renewing and give up the lease, so that nobody has to wait for it to expire."""
        self._renewing.cancel()
        self._end_current()
        await nodes.resign(self._database, self.current.node)

    async def _keep_renewing(self) -> NoReturn:
        pause = self.seconds / 3
        while True:
            await trio.sleep(pause)
            try:
                await self._renew()
                pause = self.seconds / 3
            except Exception as error:
                if not isinstance(error, StorageError):
                    log.exception("lease.not_renewed")
                    own_faults.note("renewing the lease", error)
                self._note_outage()
                pause = min(self.seconds / 10, 0.5)

    async def _renew(self) -> None:
        # Count from before the request, so that the lease expires here before it does in the
        # database.
        requested_at = trio.current_time()
        self._loop_ran_at = time.monotonic()
        if not await nodes.renew(self._database, self.current.node, self.seconds):
            if self.current.deadline > -math.inf:
                log.warning("lease.lost", node=str(self.current.node))
            self._end_current()
            self.current = NodeLease(new_id(), -math.inf)
            await nodes.register(self._database, self.current.node, self._name, self.seconds)
        with self._deadline_lock:
            lapsed = not self.current.valid
            self.current.deadline = max(self.current.deadline, requested_at + self.seconds)
        self._connected_since = requested_at if lapsed else min(self._connected_since, requested_at)
        if lapsed:
            for callback in self.on_regained:
                callback()

    def _end_current(self) -> None:
        with self._deadline_lock:
            self.current.deadline = -math.inf

    def _stand_in(self, stopped: threading.Event, offset: float) -> None:
        """Runs in the thread. `offset` turns the monotonic clock into that of the node's loop."""
        while not stopped.wait(self.seconds / 8):
            lease, began = self.current, time.monotonic()
            left = lease.deadline - (began + offset)
            hung = began - self._loop_ran_at > MAX_STALL_LEASES * self.seconds
            if hung or not 0 < left < self.seconds * 0.6:  # the loop renews with two thirds left
                continue
            try:
                if trio.run(self._renew_apart, lease.node):
                    with self._deadline_lock:
                        if lease.deadline > time.monotonic() + offset:
                            lease.deadline = max(lease.deadline, began + offset + self.seconds)
            except StorageError:
                pass  # the loop reports outages
            except Exception:
                log.exception("lease.not_renewed")

    async def _renew_apart(self, node: UUID) -> bool:
        async with open_database(self._database.url) as database:
            return await nodes.renew(database, node, self.seconds)
