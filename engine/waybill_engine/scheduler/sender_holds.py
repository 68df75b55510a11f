"""Holding one sender's mail at one destination, while other mail goes on. It reads no clock."""

import math
from typing import NamedTuple

from waybill_engine.config.settings import DeliverySettings
from waybill_engine.failures.outcomes import Trouble
from waybill_engine.scheduler.shaping import Breaker


class Origin(NamedTuple):
    """Whose message it is."""

    account: int
    priority: int
    domain: str  # of its From address


class SenderHold(NamedTuple):
    until: float
    trouble: Trouble
    domain: str | None  # None holds the account's mail of this priority, from any domain


class SenderHolds:
    """A breaker for each sending domain, and for each account and priority, that has been refused.

    A newsletter that is taken for spam therefore does not hold its account's password resets.
    """

    def __init__(self, settings: DeliverySettings) -> None:
        self._settings = settings
        self._breakers: dict[tuple[int, int | str], Breaker] = {}

    @property
    def last_until(self) -> float:
        return max((breaker.until for breaker in self._breakers.values()), default=-math.inf)

    def hold_on(self, origin: Origin, now: float) -> SenderHold | None:
        for trouble, domain in (_OF_DOMAIN, origin.domain), (_OF_ACCOUNT, None):
            breaker = self._breakers.get(_key(trouble, origin))
            if breaker and now < breaker.until:
                return SenderHold(breaker.until, trouble, domain)
        return None

    def record_refusal(self, trouble: Trouble, origin: Origin, message: object, now: float) -> bool:
        """Record a refusal, and return True if it begins a hold."""
        new = Breaker(self._settings.retry_schedule, self._settings.max_suspension)
        return self._breakers.setdefault(_key(trouble, origin), new).fail(message, now)

    def is_established(self, trouble: Trouble, origin: Origin) -> bool:
        breaker = self._breakers.get(_key(trouble, origin))
        return breaker is not None and breaker.tripped

    def record_delivery(self, origin: Origin, now: float) -> None:
        for trouble in (_OF_DOMAIN, _OF_ACCOUNT):
            breaker = self._breakers.get(key := _key(trouble, origin))
            if breaker and now >= breaker.until:  # one during a hold began before the trouble
                del self._breakers[key]

    def end_waits(self) -> None:
        for breaker in self._breakers.values():
            breaker.until = -math.inf


_OF_DOMAIN, _OF_ACCOUNT = Trouble.DOMAIN_REFUSED, Trouble.MESSAGES_REFUSED


def _key(trouble: Trouble, origin: Origin) -> tuple[int, int | str]:
    return origin.account, origin.domain if trouble is _OF_DOMAIN else origin.priority
