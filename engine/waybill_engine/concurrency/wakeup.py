"""A signal that wakes a sleeping loop, and that can be used again."""

import trio


class Wakeup:
    """A `trio.Event` that can be cleared.

    One task owns it. That task calls `clear`, looks for work, and then calls `wait`. Any task or
    callback may call `set`. A `set` that comes while the owner is working is not lost: the next
    `wait` returns at once. Cancelling `wait` changes nothing.
    """

    def __init__(self) -> None:
        self._event = trio.Event()

    def set(self) -> None:
        self._event.set()

    def is_set(self) -> bool:
        return self._event.is_set()

    def clear(self) -> None:
        if self._event.is_set():
            self._event = trio.Event()

    async def wait(self) -> None:
        await self._event.wait()
