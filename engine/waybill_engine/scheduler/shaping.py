"""The arithmetic of a destination's rate, connections and suspension. It reads no clock."""

import math
from collections.abc import Sequence

from waybill_engine.config.units import Rate
from waybill_engine.failures.retries import retry_delay

SLACK = 0.05
MIN_SUCCESSES_PER_STEP = 25
MAX_SUCCESSES_PER_STEP = 1000
FAILURES_TO_TRIP = 5


class RateLimiter:
    """Spaces messages evenly.

    It catches up after a late wake-up, but idle time does not allow a burst.
    """

    def __init__(self, rate: Rate | None) -> None:
        self._gap = rate.seconds / rate.count if rate else 0.0
        self.ready_at = -math.inf

    def changed_to(self, rate: Rate | None) -> "RateLimiter":
        """Return a limiter that counts its first gap from this one's last message."""
        new = RateLimiter(rate)
        new.ready_at = self.ready_at - self._gap + new._gap
        return new

    def spend(self, now: float) -> None:
        if self._gap:
            kept_up = now - self.ready_at < SLACK
            self.ready_at = (self.ready_at if kept_up else now) + self._gap


class Window:
    """How many connections a destination is believed to accept at once."""

    def __init__(self, ceiling: int) -> None:
        self.ceiling = self.size = ceiling
        self._successes_per_step = MIN_SUCCESSES_PER_STEP  # successes for each step up
        self._successes = 0
        self._rising = False

    def raise_ceiling(self, ceiling: int) -> None:
        self.set_ceiling(max(ceiling, self.ceiling))

    def set_ceiling(self, ceiling: int) -> None:
        self.size = ceiling if self.size == self.ceiling else min(self.size, ceiling)
        self.ceiling = ceiling

    def narrow(self, open: int) -> None:
        """Shrink the window, because `open` connections were too many.

        If it had just grown, twice as many successes are needed before it grows again.
        """
        self.size = max(min(self.size, open) - 1, 1)
        longer = self._successes_per_step * 2 if self._rising else self._successes_per_step
        self._successes_per_step = min(max(longer, MIN_SUCCESSES_PER_STEP), MAX_SUCCESSES_PER_STEP)
        self._successes, self._rising = 0, False

    def succeed(self) -> None:
        self._successes += 1
        if self.size < self.ceiling and self._successes >= self._successes_per_step:
            if self._rising:
                self._successes_per_step = max(self._successes_per_step // 2, self.size)
            self.size, self._successes, self._rising = self.size + 1, 0, True

    def start_again(self) -> None:
        self.size, self._successes, self._successes_per_step, self._rising = 1, 0, 1, False


class Breaker:
    """Suspends sending when several messages in a row fail, and again whenever a probe fails."""

    def __init__(self, schedule: Sequence[float], max_suspension: float) -> None:
        self.until = -math.inf
        self._schedule = schedule
        self._max_suspension = max_suspension
        self._trips = 0
        self._failed_messages: set[object] = set()

    @property
    def tripped(self) -> bool:
        """Whether it is suspended, or lets only probes through."""
        return self._trips > 0

    def fail(self, message: object, now: float) -> bool:
        """Record a failure, and return True if it begins a suspension."""
        if now < self.until:
            return False
        if not self.tripped:
            self._failed_messages.add(message)
            if len(self._failed_messages) < FAILURES_TO_TRIP:
                return False
        self._trips += 1
        self.until = now + min(retry_delay(self._schedule, self._trips), self._max_suspension)
        return True

    def succeed(self, now: float) -> None:
        if now >= self.until:  # a success during a suspension started before the trouble
            self._trips = 0
            self._failed_messages.clear()
