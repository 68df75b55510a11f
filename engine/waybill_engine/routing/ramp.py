"""The arithmetic of a warm-up: a source's cap at one provider, and when it climbs. No I/O."""

import math
from datetime import date
from typing import NamedTuple

from waybill_engine.config.settings import WarmUpSettings
from waybill_storage.queue.warm_ups import RampState

# Messages a day to each provider. It grows fastest while the numbers are small.
DEFAULT_CAPS = (
    *(50, 100, 200, 300, 400, 600, 800, 1000, 1400, 2000, 2800, 4000, 5000, 7000, 9000),
    *(12_000, 16_000, 20_000, 26_000, 33_000, 42_000, 55_000, 70_000, 90_000, 120_000),
    *(150_000, 200_000, 250_000, 320_000, 400_000),
)


class Ramp(NamedTuple):
    caps: tuple[int, ...]
    settings: WarmUpSettings

    def cap(self, state: RampState) -> int | None:
        """Return None once the warm-up is complete."""
        return self.caps[state.step] if state.step < len(self.caps) else None

    def room(self, state: RampState, *, urgent: bool) -> float:
        """Return how many more messages may go today. Only transactional mail has the whole cap."""
        if (cap := self.cap(state)) is None:
            return math.inf
        room = cap - state.sent
        if not urgent:
            room = min(room, self._bulk_cap(cap) - (state.sent - state.sent_urgent))
        return max(room, 0)

    def is_paused(self, state: RampState) -> bool:
        return state.deferred > self.settings.max_deferred * state.sent

    def on(self, today: date, state: RampState) -> RampState:
        """Return the state for today.

        Only mail builds a reputation, so a day counts if it used half of what bulk mail may.
        """
        if today == state.day:
            return state
        cap = self.cap(state)
        has_earned = cap and 2 * state.sent >= self._bulk_cap(cap) and not self.is_paused(state)
        return RampState(today, state.step + bool(has_earned and today > state.day))

    def _bulk_cap(self, cap: int) -> int:
        return max(cap - math.ceil(round(cap * self.settings.transactional_share, 6)), 1)
