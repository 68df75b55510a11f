"""Judging a destination's health from its attempts, to decide how many sessions it gets."""

from waybill_engine.config.settings import DeliverySettings
from waybill_engine.failures.outcomes import Trouble
from waybill_engine.scheduler.shaping import Breaker, Window
from waybill_engine.smtp.client import Result


class HealthTracker:
    def __init__(self, connections: int, settings: DeliverySettings) -> None:
        self.window = Window(connections)
        self.breaker = Breaker(settings.retry_schedule, settings.max_suspension)
        self.trouble: Trouble | None = None
        self.last_error: str | None = None

    @property
    def width(self) -> int:
        """How many sessions may be open now."""
        return 1 if self.breaker.tripped else self.window.size

    @property
    def cause(self) -> str | None:
        if self.trouble is None or not (self.breaker.tripped or self.width < self.window.ceiling):
            return None
        if self.breaker.tripped:
            return self.trouble.value
        return f"the window is narrowed to {self.width} after throttling or failed connections"

    def record_connection_limit(self, result: Result, sessions: int) -> None:
        """Record that a connection failed while others to the same host work."""
        self.trouble, self.last_error = Trouble.THROTTLED, str(result)
        self.window.narrow(sessions)

    def record_failure(self, trouble: Trouble, message: object, sessions: int, now: float) -> bool:
        """Record a failure, and return True if it begins a suspension."""
        self.trouble = trouble
        if trouble is not Trouble.BLOCKED:
            self.window.narrow(sessions)
        if suspended := self.breaker.fail(message, now):
            self.window.start_again()
        return suspended

    def observe(self, result: Result, now: float) -> None:
        """Record a result that shows no trouble. Only a delivery ends a blocklisting."""
        if result.delivered:
            self.window.succeed()
        if result.delivered or (result.reply and self.trouble is not Trouble.BLOCKED):
            self.breaker.succeed(now)
