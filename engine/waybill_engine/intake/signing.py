"""Signing copies in threads that all accounts share."""

import os

import trio

from waybill_engine.concurrency.batcher import Batcher
from waybill_engine.concurrency.fair_share import Share
from waybill_engine.concurrency.shared_budget import SharedBudget
from waybill_engine.intake.compose import UnsignedCopy

SIGNING_THREADS = min(max((os.cpu_count() or 1) - 1, 1), 8)  # leave a core for the loop
COPIES_AT_ONCE = 20  # of one request


class SigningThreads:
    """Signs for concurrent requests in common batches, to save thread switches.

    Only a few dozen copies may be in those batches at once, and accounts share that room. A new
    request therefore waits for no more than that many signatures, however many others wait.
    """

    def __init__(self) -> None:
        self._batcher = Batcher(_sign_in_thread, SIGNING_THREADS)
        self._room = SharedBudget(COPIES_AT_ONCE * (3 * SIGNING_THREADS + 1), COPIES_AT_ONCE)

    async def sign(self, share: Share, copies: list[UnsignedCopy]) -> list[bytes]:
        """Return the DKIM-Signature fields of each copy."""
        signatures = []
        for start in range(0, len(copies), COPIES_AT_ONCE):
            some = copies[start : start + COPIES_AT_ONCE]
            async with self._room.holding(share, len(some)):
                signatures += await self._batcher(some)
        return signatures


async def _sign_in_thread(calls: list[list[UnsignedCopy]]) -> list[list[bytes]]:
    return await trio.to_thread.run_sync(lambda: [[c.sign() for c in each] for each in calls])
