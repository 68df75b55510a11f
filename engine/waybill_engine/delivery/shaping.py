"""How fast and how wide a destination may be served. These only do arithmetic on given times."""

import math

from waybill_engine.units import Rate

SLACK = 0.05


class Pace:
    """Spaces messages evenly. A late wake-up is made good, but idle time earns no burst."""

    def __init__(self, rate: Rate | None) -> None:
        self._gap = rate.seconds / rate.count if rate else 0.0
        self.ready_at = -math.inf

    def spend(self, now: float) -> None:
        if self._gap:
            kept_up = now - self.ready_at < SLACK
            self.ready_at = (self.ready_at if kept_up else now) + self._gap
