"""Saying in words what would follow from a reply."""

from typing import NamedTuple

from waybill_engine.config.settings import DeliverySettings
from waybill_engine.failures import outcomes
from waybill_engine.failures.classify import Diagnosis
from waybill_engine.failures.outcomes import UNEXPLAINED_DAYS, Trouble
from waybill_engine.smtp.client import Result

_HELD = "Such refusals are then deferred instead of bounced."
_AFTER_FIVE = {
    Trouble.UNREACHABLE: "The window narrows. Five in a row suspend this source there.",
    Trouble.THROTTLED: f"The window narrows. Five in a row suspend this source there. {_HELD}",
    Trouble.BLOCKED: f"Five in a row suspend this source there, for every account. {_HELD}",
    Trouble.DOMAIN_REFUSED: f"Five in a row hold this sending domain's mail there. {_HELD}",
    Trouble.MESSAGES_REFUSED: "Five in a row slow this account's mail there, and no other's.",
    None: "No other mail is affected.",
}


class Consequences(NamedTuple):
    outcome: str
    suppresses: bool
    for_the_message: str
    for_other_mail: str


def consequences(result: Result, diagnosis: Diagnosis, settings: DeliverySettings) -> Consequences:
    outcome = outcomes.decide(result, diagnosis, 1, 0, settings)
    if outcome.type != "bounced":
        words = "It is deferred, and tried again later."
        if outcomes.another_host_may_help(result, diagnosis):
            words = "The next MX is tried. If none takes it, it is deferred."
    elif outcome.suppress:
        words = "It bounces, and its recipient is suppressed."
    elif outcome.unexplained:
        words = (
            f"It bounces. Its recipient is suppressed only after such refusals on "
            f"{UNEXPLAINED_DAYS} different days, with no delivery between."
        )
    else:
        words = "It bounces, and its recipient is not suppressed."
    trouble = outcomes.trouble_in(result, diagnosis, at_provider=False)
    return Consequences(outcome.type, outcome.suppress, words, _AFTER_FIVE[trouble])
