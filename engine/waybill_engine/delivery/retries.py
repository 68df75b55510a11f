"""When to try again. Every retry, of anything, is timed here."""

import random
from collections.abc import Sequence

JITTER = 0.15


def retry_delay(schedule: Sequence[float], failures: int) -> float:
    """The last delay repeats. Jitter keeps what failed together from coming back together."""
    return schedule[min(failures, len(schedule)) - 1] * random.uniform(1 - JITTER, 1 + JITTER)
