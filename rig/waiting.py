"""Waiting for a condition rather than for a length of time."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Only ever spent by a failure, so it can suit a loaded machine.
TIMEOUT = float(os.environ.get("TEST_TIMEOUT", 45))


def wait_for(
    probe: Callable[[], T | None], what: str, timeout: float = TIMEOUT, max_pause: float = 0.2
) -> T:
    """Return the first true value that `probe` gives."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g}s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, max_pause)
    return found
