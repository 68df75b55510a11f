"""Making batches larger on a busy node, by starting them less often."""

import trio

ITEMS_WITHOUT_WAIT = 2
SECONDS_PER_ITEM = 0.002
MAX_SECONDS = 0.010


class Pace:
    """Each batch wakes a thread or the database, which costs as much as several of its items.

    A batch of several items shows that more are on their way, so the next waits for them. The
    batches of a quiet node, or of one client that sends one message at a time, never wait.
    """

    def __init__(self) -> None:
        self._began = self._next = 0.0

    async def wait(self) -> None:
        if trio.current_time() < self._next:
            await trio.sleep_until(self._next)
        self._began = trio.current_time()

    def took(self, items: int) -> None:
        seconds = (items - ITEMS_WITHOUT_WAIT) * SECONDS_PER_ITEM
        self._next = self._began + min(seconds, MAX_SECONDS)
