"""Rebuilding the list of a message's attempts from its events."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from waybill_storage.ledger.chain import Detail, read_detail
from waybill_storage.ledger.events import Event

AttemptStatus = Literal["pending", "success", "failed", "failed-permanent", "dead-letter"]

_ATTEMPT_STATUS_AFTER: dict[str, AttemptStatus] = {
    "attempted": "pending",
    "delivered": "success",
    "deferred": "failed",
    "bounced": "failed-permanent",
    "rejected": "failed-permanent",
    "failed": "dead-letter",
}


class PastAttempt(NamedTuple):
    at: datetime
    status: AttemptStatus
    detail: Detail


def attempts_in(events: Sequence[Event]) -> dict[int, PastAttempt]:
    """Return the attempts by number.

    A late outcome replaces the unknown outcome that recovery recorded.
    """
    attempts: dict[int, PastAttempt] = {}
    for event in events:
        detail, status = read_detail(event.detail) or {}, _ATTEMPT_STATUS_AFTER.get(event.type)
        number, last = detail.get("attempt"), attempts.get(len(attempts))
        if status == "pending":
            attempts[len(attempts) + 1] = PastAttempt(event.at, status, detail)
        elif status and isinstance(number, int) and number in attempts:
            earlier = attempts[number]
            attempts[number] = PastAttempt(earlier.at, status, earlier.detail | detail)
        elif status and last and (last.status == "pending" or status == "dead-letter"):
            attempts[len(attempts)] = last._replace(status=status)  # erased, or expired waiting
    return attempts
