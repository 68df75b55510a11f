"""Waiting for a fair share of something limited, such as bytes of memory or threads."""

from bisect import insort
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import trio

from waybill_engine.concurrency.fair_share import FairShare, Share


@dataclass(slots=True, eq=False)
class _Request:
    amount: int
    granted: trio.Event = field(default_factory=trio.Event)


class SharedBudget:
    """A `FairShare` for the tasks of one Trio loop. Within a share, small requests go first."""

    def __init__(self, capacity: int, reserve: int = 0) -> None:
        self.shares = FairShare(capacity, reserve)
        self._waiting: dict[Share, list[_Request]] = {}

    @asynccontextmanager
    async def holding(self, share: Share, amount: int = 1) -> AsyncIterator[None]:
        """Reserve `amount` for the length of the block.

        A task that is cancelled, while it waits or inside the block, keeps nothing reserved.
        """
        if not self._waiting and self.shares.may_take(share, amount):
            self.shares.take(share, amount)
        else:
            await self._wait_to_take(share, amount)
        try:
            yield
        finally:
            self.shares.give_back(share, amount)
            self._grant()

    async def _wait_to_take(self, share: Share, amount: int) -> None:
        request = _Request(amount)
        insort(self._waiting.setdefault(share, []), request, key=lambda each: each.amount)
        self._line_up(share)
        self._grant()
        try:
            await request.granted.wait()
        except BaseException:
            if request.granted.is_set():
                self.shares.give_back(share, amount)
            else:
                self._waiting[share].remove(request)
                self._line_up(share)
            self._grant()
            raise

    def _grant(self) -> None:
        while share := self.shares.next_turn():
            request = self._waiting[share].pop(0)
            self.shares.take(share, request.amount)
            request.granted.set()
            self._line_up(share)

    def _line_up(self, share: Share) -> None:
        if requests := self._waiting[share]:
            self.shares.wait(share, requests[0].amount)
        else:
            del self._waiting[share]
            self.shares.stop_waiting(share)
