"""The database's time without its jumps ahead, for decisions that cannot be undone."""

import math
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime

import structlog
import trio

from waybill_storage.db.database import Database
from waybill_storage.db.errors import StorageError
from waybill_storage.ids import now
from waybill_storage.queue import wall_clock
from waybill_storage.queue.claims import Claimed

log = structlog.get_logger()

BELIEVED_AFTER_SECONDS = 600
JUMP_SECONDS = 5  # a smaller difference may be a slow query
AGE_SECONDS = 2


class SteadyClock:
    """Compares the database's clock with the monotonic one, and believes the lowest recent reading.

    So a step back counts at once, and a step ahead only once it has lasted. The node reads it once
    at its start. After that any task may, and cancellation only loses that reading.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._offsets: deque[tuple[float, float]] = deque()  # when each was read, oldest first
        self._jumped_at = -math.inf

    async def read(self) -> datetime:
        """Return a time that is not later than the true one, nor than this machine's."""
        return min(datetime.fromtimestamp(await self._timestamp(), UTC), now())

    async def steady_for(self, seconds: float) -> bool:
        await self._timestamp()
        return trio.current_time() - self._jumped_at >= seconds

    async def confirmed_age(self, message: Claimed, claimed_age: float) -> float:
        """Check an age that a claim gave. If that is not possible, it is too young to fail.

        This is shielded for a short time, because an attempt's outcome waits for it.
        """
        with trio.move_on_after(AGE_SECONDS, shield=True), suppress(StorageError):
            since = await wall_clock.first_due(
                self._database, message.account_ref.number, message.id
            )
            if since is None:
                return claimed_age
            age = await self._timestamp() - since.timestamp()
            return age if claimed_age - age > JUMP_SECONDS else claimed_age
        return 0

    async def _timestamp(self) -> float:
        asked_at = trio.current_time()
        theirs = await wall_clock.read(self._database)
        at, offsets = trio.current_time(), self._offsets
        offset = theirs.timestamp() - at
        if offsets and at - asked_at > JUMP_SECONDS:  # too slow to say anything new
            return at + min(each for _, each in offsets)
        jumped = bool(offsets) and abs(offset - offsets[-1][1]) > JUMP_SECONDS
        if jumped:
            self._jumped_at = at
            log.warning("clock.jumped", seconds=round(offset - offsets[-1][1]))
        if jumped or not offsets or at - offsets[-1][0] >= 1:
            offsets.append((at, offset))
        # One reading from before the period stays, so that an outage does not forget them all.
        while len(offsets) > 1 and offsets[1][0] < at - BELIEVED_AFTER_SECONDS:
            offsets.popleft()
        return at + min(each for _, each in offsets)
