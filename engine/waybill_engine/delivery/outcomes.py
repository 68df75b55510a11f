"""All failure policy: what the result of an attempt means for its message."""

import re
from typing import Literal, NamedTuple

from waybill_engine.config.settings import DeliverySettings
from waybill_engine.delivery.retries import retry_delay
from waybill_engine.smtp.classify import Category, classify
from waybill_engine.smtp.client import Result, Stage

OutcomeType = Literal["delivered", "deferred", "bounced", "failed", "rejected"]

# A 5xx at any other stage is about the host, so another host or a later retry may succeed.
_ABOUT_THE_MESSAGE = (Stage.DNS, Stage.MAIL, Stage.RCPT, Stage.DATA, Stage.MESSAGE)
_TOO_MANY_RECIPIENTS = re.compile(r"too many recipients|5\.5\.3\b", re.IGNORECASE)
_DEAD_ADDRESS = (Category.MAILBOX_UNKNOWN, Category.DOMAIN_UNKNOWN, Category.OTHER)


class Outcome(NamedTuple):
    type: OutcomeType
    category: Category | None = None
    suppress: bool = False
    retry_in: float | None = None


def is_permanent(result: Result) -> bool:
    if result.reply is None or result.reply.code < 500 or result.stage not in _ABOUT_THE_MESSAGE:
        return False
    # RFC 5321 §4.5.3.1.10: this 552 stands for 452.
    too_many = result.code == 552 and _TOO_MANY_RECIPIENTS.search(result.reply.text)
    return not (too_many and result.stage is Stage.RCPT)


def suppresses(category: Category, settings: DeliverySettings) -> bool:
    return settings.suppress == "every-5xx" or category in _DEAD_ADDRESS


def decide(
    result: Result, attempt: int, age: float, settings: DeliverySettings, *, held_back: bool = False
) -> Outcome:
    if result.delivered:
        return Outcome("delivered")
    category = classify(result)
    if is_permanent(result) and not held_back:
        return Outcome("bounced", category, suppress=suppresses(category, settings))
    return postpone(category, attempt, age, settings)


def postpone(category: Category, attempt: int, age: float, settings: DeliverySettings) -> Outcome:
    """Defer a message, or fail it if it is too old. The last retry falls exactly at `max_age`."""
    left = settings.max_age - age
    if left <= 0:
        return Outcome("failed", category)
    delay = retry_delay(settings.retry_schedule, attempt)
    return Outcome("deferred", category, retry_in=min(delay, left))
