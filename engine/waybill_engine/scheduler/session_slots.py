"""The node-wide limit on sessions."""

import trio

from waybill_engine.concurrency.wakeup import Wakeup


class SessionSlots:
    """Destinations get slots in the order they ask, and an idle session gives way to any."""

    def __init__(self, count: int) -> None:
        self._semaphore = trio.Semaphore(count)
        self._count = count
        self._waiting = 0
        self._idle: dict[Wakeup, None] = {}

    @property
    def free(self) -> int:
        return self._semaphore.value

    @property
    def in_use(self) -> int:
        return self._count - self.free

    async def acquire(self) -> None:
        if self.free:
            self._semaphore.acquire_nowait()
            return
        if self._idle:
            del self._idle[longest_idle := next(iter(self._idle))]
            longest_idle.set()
        self._waiting += 1
        try:
            await self._semaphore.acquire()
        finally:
            self._waiting -= 1

    def release(self) -> None:
        self._semaphore.release()

    async def idle(self, woken: Wakeup, seconds: float) -> None:
        """Keep a slot without work until `woken`, for so long, or until it is wanted."""
        if self._waiting:
            return
        self._idle[woken] = None
        try:
            with trio.move_on_after(seconds):
                await woken.wait()
        finally:
            self._idle.pop(woken, None)
