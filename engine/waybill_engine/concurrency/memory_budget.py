"""A limit on bytes held in memory."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from waybill_engine.concurrency.wakeup import Wakeup


class MemoryBudget:
    def __init__(self, size: int) -> None:
        self.size = size
        self.used = 0
        self._turn = trio.StrictFIFOLock()
        self._freed = Wakeup()

    def try_take(self, amount: int) -> bool:
        """Something larger than the whole budget may still have it alone."""
        if self.used and self.used + amount > self.size:
            return False
        self.used += amount
        return True

    def give_back(self, amount: int) -> None:
        self.used -= amount
        self._freed.set()

    @asynccontextmanager
    async def holding(self, amount: int) -> AsyncIterator[None]:
        if self._turn.locked() or not self.try_take(amount):
            await self._wait_to_take(amount)
        try:
            yield
        finally:
            self.give_back(amount)

    async def _wait_to_take(self, amount: int) -> None:
        async with self._turn:
            while not self.try_take(amount):
                self._freed.clear()
                await self._freed.wait()
