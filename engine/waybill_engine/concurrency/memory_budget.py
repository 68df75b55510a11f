"""A limit on bytes held in memory."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from waybill_engine.concurrency.wakeup import Wakeup


class MemoryBudget:
    """Counts the bytes that the tasks of one Trio loop have reserved."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.used = 0
        self._waiting_line = trio.StrictFIFOLock()
        self._freed = Wakeup()

    def try_take(self, amount: int) -> bool:
        """Reserve bytes if they fit, without waiting and ahead of any task that waits.

        An amount larger than the whole budget is allowed when nothing else is reserved.
        """
        if self.used and self.used + amount > self.size:
            return False
        self.used += amount
        return True

    def give_back(self, amount: int) -> None:
        self.used -= amount
        self._freed.set()

    @asynccontextmanager
    async def holding(self, amount: int) -> AsyncIterator[None]:
        """Reserve bytes for the length of the block, waiting in order of arrival.

        A task that is cancelled, while it waits or inside the block, keeps nothing reserved.
        """
        if self._waiting_line.locked() or not self.try_take(amount):
            await self._wait_to_take(amount)
        try:
            yield
        finally:
            self.give_back(amount)

    async def _wait_to_take(self, amount: int) -> None:
        async with self._waiting_line:
            while not self.try_take(amount):
                self._freed.clear()
                await self._freed.wait()
