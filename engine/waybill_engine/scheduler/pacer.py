"""How many look-ups and sessions may start in one turn of the event loop.

A message needs some sixty turns, and a turn lasts as long as the work that is started in each. So
only a share that is alone starts several things at once. Beside other shares, its starts are spaced
out, because those made together would wake together when a slow server answers.
"""

import math
from collections.abc import Sequence

from waybill_engine.concurrency.fair_share import Share

STARTS_WHEN_ALONE = 8
SPACING_SECONDS = 0.003
ALONE_AFTER_SECONDS = 2.0


class StartPacer:
    def __init__(self) -> None:
        self.next_start = -math.inf  # for the share that started last
        self._alone_from = -math.inf
        self._last_with_mail: Share | None = None
        self._last_to_start: Share | None = None

    def saw_mail(self, share: Share, now: float) -> None:
        if share != self._last_with_mail:
            self._alone_from = now + ALONE_AFTER_SECONDS if self._last_with_mail else now
            self._last_with_mail = share

    def allowance(self, waiting: Sequence[Share], now: float) -> int:
        if now >= self._alone_from:
            return STARTS_WHEN_ALONE
        return int(now >= self.next_start or any(each != self._last_to_start for each in waiting))

    def started(self, share: Share, now: float) -> None:
        self._last_to_start, self.next_start = share, now + SPACING_SECONDS
