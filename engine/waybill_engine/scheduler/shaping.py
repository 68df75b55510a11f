"""How fast and how wide a destination may be served. These only do arithmetic on given times."""

import math
from collections.abc import Sequence

from waybill_engine.config.units import Rate
from waybill_engine.delivery.retries import retry_delay

SLACK = 0.05
MIN_SUCCESSES_PER_STEP = 25
MAX_SUCCESSES_PER_STEP = 1000
FAILURES_TO_TRIP = 5


class RateLimiter:
    """Spaces messages evenly. A late wake-up is made good, but idle time earns no burst."""

    def __init__(self, rate: Rate | None) -> None:
        self._gap = rate.seconds / rate.count if rate else 0.0
        self.ready_at = -math.inf

    def spend(self, now: float) -> None:
        if self._gap:
            kept_up = now - self.ready_at < SLACK
            self.ready_at = (self.ready_at if kept_up else now) + self._gap


class Window:
    """How many connections a destination will bear."""

    def __init__(self, ceiling: int) -> None:
        self.ceiling = self.size = ceiling
        self._successes_per_step = MIN_SUCCESSES_PER_STEP  # successes for each step up
        self._successes = 0
        self._rising = False

    def raise_ceiling(self, ceiling: int) -> None:
        if ceiling > self.ceiling:
            self.size = ceiling if self.size == self.ceiling else self.size
            self.ceiling = ceiling

    def narrow(self, open: int) -> None:
        """One of so many connections was too many. Each failed step up doubles the next wait."""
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
    """Trips when several messages in a row fail, and again whenever a probe does."""

    def __init__(self, schedule: Sequence[float], longest: float) -> None:
        self.until = -math.inf
        self._schedule = schedule
        self._longest = longest
        self._trips = 0
        self._failed_messages: set[object] = set()

    @property
    def tripped(self) -> bool:
        """Whether it is suspended, or lets only probes through."""
        return self._trips > 0

    def fail(self, message: object, now: float) -> bool:
        """True if this begins a suspension."""
        if now < self.until:
            return False
        if not self.tripped:
            self._failed_messages.add(message)
            if len(self._failed_messages) < FAILURES_TO_TRIP:
                return False
        self._trips += 1
        self.until = now + min(retry_delay(self._schedule, self._trips), self._longest)
        return True

    def succeed(self, now: float) -> None:
        if now >= self.until:  # an earlier one began before the trouble did
            self._trips = 0
            self._failed_messages.clear()
