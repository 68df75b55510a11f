"""Timing a session's waits for its client."""

import math

import trio

RECHECK_SECONDS = 1


class WaitTimer:
    """Cancels `scope` when a wait passes its deadline, and never between two waits.

    A cancel scope for each read would be a quarter of the cost of serving a client that does not
    pipeline. Here a wait only notes its deadline, and one task sleeps until the last that it saw.
    A deadline must therefore never be earlier than the one before.
    """

    def __init__(self, scope: trio.CancelScope) -> None:
        self.expired = False
        self._scope = scope
        self._deadline = -math.inf
        self._waiting = False

    def start(self, deadline: float) -> None:
        if trio.current_time() >= deadline:
            raise trio.TooSlowError
        self._deadline, self._waiting = deadline, True

    def stop(self) -> None:
        self._waiting = False

    async def watch(self) -> None:
        """Run beside the session, until it is cancelled or a wait has taken too long."""
        while True:
            if trio.current_time() < self._deadline:
                await trio.sleep_until(self._deadline)
            elif self._waiting:
                break
            else:
                await trio.sleep(RECHECK_SECONDS)
        self.expired = True
        self._scope.cancel()
