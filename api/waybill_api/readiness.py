"""Whether the database takes new connections, which the open ones cannot tell."""

import math

import trio

from waybill_storage.db.database import Database
from waybill_storage.db.errors import StorageError

REUSE_SECONDS = 1
CONNECT_SECONDS = 3


class ConnectionProbe:
    """Requests for `/readyz` share one probe and its answer, so a flood of them costs no more.

    If the request that is probing is cancelled, the next one that waits probes again.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._turn = trio.Lock()
        self._connected = False
        self._known_until = -math.inf

    async def connects(self) -> bool:
        async with self._turn:
            if trio.current_time() >= self._known_until:
                self._connected = await self._try()
                self._known_until = trio.current_time() + REUSE_SECONDS
            return self._connected

    async def _try(self) -> bool:
        try:
            with trio.fail_after(CONNECT_SECONDS):
                (await self._database.connect()).close()
        except (StorageError, trio.TooSlowError):
            return False
        return True
