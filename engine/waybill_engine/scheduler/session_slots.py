"""The node-wide limit on sessions."""

import trio

from waybill_engine.concurrency.wakeup import Wakeup


class SessionSlots:
    """Gives out session slots in the order in which destinations ask for them.

    A destination calls `acquire` before it starts a session, and the session's task calls `release`
    when it ends. If no slot is free, the longest idle session is woken so that it closes. A
    cancelled `acquire` takes no slot.
    """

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
        """Wait until `woken` is set, `seconds` have passed, or the slot is needed elsewhere."""
        if self._waiting:
            return
        self._idle[woken] = None
        try:
            with trio.move_on_after(seconds):
                await woken.wait()
        finally:
            self._idle.pop(woken, None)
