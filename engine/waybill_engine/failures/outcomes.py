"""What follows from a diagnosis: for the message, for its recipient, and for other mail."""

import re
from enum import Enum
from typing import Literal, NamedTuple

from waybill_engine.config.refusals import DEAD_ADDRESS, Category, Scope
from waybill_engine.config.settings import DeliverySettings
from waybill_engine.failures.classify import OPENING, Diagnosis
from waybill_engine.failures.retries import retry_delay
from waybill_engine.smtp.client import Result, Stage

OutcomeType = Literal["delivered", "deferred", "bounced", "failed", "rejected"]

UNEXPLAINED_DAYS = 3  # with a refusal on each, and no delivery, an address counts as dead
OWN_FAULT_SECONDS = 5.0  # the delay after a fault of our own, for each attempt so far

_TOO_MANY_RECIPIENTS = re.compile(r"too many recipients|5\.5\.3\b", re.IGNORECASE)
_JUDGEMENTS = (
    Category.REPUTATION,
    Category.AUTHENTICATION,
    Category.SENDER,
    Category.POLICY,
    Category.CONTENT,
)


class Outcome(NamedTuple):
    type: OutcomeType
    diagnosis: Diagnosis | None = None
    suppress: bool = False
    retry_in: float | None = None
    repeated: bool = False  # it suppresses as the last of several unexplained refusals

    @property
    def category(self) -> Category | None:
        return self.diagnosis.category if self.diagnosis else None

    @property
    def unexplained(self) -> bool:
        return self.type == "bounced" and self.category is Category.OTHER


class Trouble(Enum):
    """What several refusals in a row would show. Each value completes "because"."""

    UNREACHABLE = "it cannot be reached"
    THROTTLED = "it is throttling us"
    BLOCKED = "it refuses mail over our reputation"
    DOMAIN_REFUSED = "it refuses mail from this sending domain"
    MESSAGES_REFUSED = "it has refused several of this account's messages in a row"

    @property
    def concerns_the_source(self) -> bool:
        return self not in (Trouble.DOMAIN_REFUSED, Trouble.MESSAGES_REFUSED)

    @property
    def spares_the_message(self) -> bool:
        """Whether the message is blameless, so that a 5xx is deferred once this is established."""
        return self is not Trouble.MESSAGES_REFUSED


def is_permanent(result: Result, diagnosis: Diagnosis) -> bool:
    # A 5xx while opening is about the host, so another host or a later retry may succeed.
    if result.reply is None or result.reply.code < 500 or result.stage in OPENING:
        return False
    if diagnosis.category is Category.TLS or diagnosis.scope is Scope.OURSELVES:
        return False  # the next connection may manage STARTTLS
    # RFC 5321 §4.5.3.1.10: this 552 stands for 452.
    too_many = result.code == 552 and _TOO_MANY_RECIPIENTS.search(result.reply.text)
    return not (too_many and result.stage is Stage.RCPT)


def suppresses(category: Category, settings: DeliverySettings) -> bool:
    """Return whether one permanent refusal is enough to suppress its recipient."""
    return settings.suppress == "every-5xx" or category in DEAD_ADDRESS


def another_host_may_help(result: Result, diagnosis: Diagnosis) -> bool:
    """Return whether to go on to the next MX, after a refusal on a connection that works."""
    # Going on after a rate limit would be seen as evading it.
    return (
        result.stage is Stage.MAIL
        and not is_permanent(result, diagnosis)
        and diagnosis.category is not Category.RATE_LIMIT
    )


def trouble_in(result: Result, diagnosis: Diagnosis, *, at_provider: bool) -> Trouble | None:
    """Return what a failure says about other mail to its destination, if anything."""
    category, scope = diagnosis.category, diagnosis.scope
    is_passing = category in (Category.GREYLISTING, Category.TLS) and not diagnosis.by_the_operator
    if scope is Scope.OURSELVES or is_passing:
        return None
    if result.stage is Stage.DNS:  # one customer's DNS says nothing about a provider
        return None if result.reply or at_provider else Trouble.UNREACHABLE
    if scope is Scope.SENDING_DOMAIN:
        return Trouble.DOMAIN_REFUSED
    is_judgement = category in _JUDGEMENTS or diagnosis.by_the_operator
    if scope is Scope.MESSAGE and is_judgement:
        return Trouble.MESSAGES_REFUSED
    if scope is not Scope.SOURCE:
        return None
    if category is Category.REPUTATION:
        return Trouble.BLOCKED
    if category is Category.RATE_LIMIT or result.code == 421:
        return Trouble.THROTTLED
    if result.stage in OPENING:
        return Trouble.UNREACHABLE
    return Trouble.BLOCKED if is_judgement else None


def decide(
    result: Result,
    diagnosis: Diagnosis,
    attempt: int,
    age: float,
    settings: DeliverySettings,
    *,
    held_back: bool = False,
) -> Outcome:
    """Decide a failed attempt's outcome. The last retry falls exactly at `max_age`."""
    if is_permanent(result, diagnosis) and not held_back:
        return Outcome("bounced", diagnosis, suppress=suppresses(diagnosis.category, settings))
    left = settings.max_age - age
    if left <= 0:
        return Outcome("failed", diagnosis)
    delay = retry_delay(settings.retry_schedule, attempt)
    if diagnosis.scope is Scope.OURSELVES:
        delay = min(delay, OWN_FAULT_SECONDS * attempt)
    return Outcome("deferred", diagnosis, retry_in=min(delay, left))
