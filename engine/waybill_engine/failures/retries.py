"""The delay before a retry, for messages, webhooks and suspended destinations alike."""

import random
from collections.abc import Sequence

JITTER = 0.15


def retry_delay(schedule: Sequence[float], failures: int) -> float:
    """Return the delay after this many failures.

    The schedule's last delay repeats, and jitter spreads out the retries of things that failed
    together.
    """
    return schedule[min(failures, len(schedule)) - 1] * random.uniform(1 - JITTER, 1 + JITTER)
