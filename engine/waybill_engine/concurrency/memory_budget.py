"""Limits on bytes held in memory."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import trio

from waybill_engine.concurrency.fair_share import Share
from waybill_engine.concurrency.shared_budget import SharedBudget
from waybill_engine.concurrency.wakeup import Wakeup


class MemoryShares:
    """Bytes that accounts wait for. One share may hold two thirds of them.

    A very large request is counted as five twelfths. It then runs alone within its share, and
    leaves room for one like it from another share, and for transactional mail.
    """

    def __init__(self, size: int) -> None:
        self._budget = SharedBudget(size, reserve=size // 3)
        self._largest = size * 5 // 12

    def holding(self, share: Share, amount: int) -> AbstractAsyncContextManager[None]:
        return self._budget.holding(share, min(amount, self._largest))


class MemoryBudget:
    """Counts the bytes that the tasks of one Trio loop have reserved."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.used = 0
        self._by_account: dict[int, int] = {}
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

    def try_take_for(self, account: int, amount: int) -> bool:
        """Reserve as `try_take` does, but leave a third of the budget to other accounts."""
        held = self._by_account.get(account, 0) + amount
        if 3 * held > 2 * self.size or not self.try_take(amount):
            return False
        self._by_account[account] = held
        return True

    def give_back_for(self, account: int, amount: int) -> None:
        if held := self._by_account.pop(account, 0) - amount:
            self._by_account[account] = held
        self.give_back(amount)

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
