"""Measuring how long the event loop keeps a ready task waiting."""

from typing import NoReturn

import trio

from waybill_engine import metrics

SAMPLE_SECONDS = 0.1


async def measure_loop_lag() -> NoReturn:
    """The node runs this in the background until it is cancelled."""
    while True:
        due = trio.current_time() + SAMPLE_SECONDS
        await trio.sleep_until(due)
        metrics.LOOP_LAG.observe(max(trio.current_time() - due, 0))
