"""The ledger entries that delivery writes: an attempt's opening, its outcome, and withdrawals."""

from collections.abc import Callable
from datetime import timedelta
from typing import NamedTuple
from uuid import UUID

from waybill_engine.delivery.outcomes import Outcome
from waybill_storage.ids import new_id, now, show_id, show_time
from waybill_storage.ledger.chain import Detail, NewEvent, Tenant, new_event
from waybill_storage.ledger.entries import EVERY_STREAM, Entry, NewSuppression, Status, StatusChange


class AttemptId(NamedTuple):
    tenant: Tenant
    message: UUID
    node: UUID
    number: int


def attempted(attempt: AttemptId, detail: Detail) -> Entry:
    tenant, message, node, number = attempt
    change = StatusChange(
        new_id(), tenant.number, message, "attempt", "sending", now(), node, number
    )
    return Entry(
        [event_for(change, tenant, "attempted", {**detail, "attempt": number})], changes=[change]
    )


def concluded(
    attempt: AttemptId,
    outcome: Outcome,
    detail: Detail,
    *,
    address: str = "",
    otherwise: Callable[[], Entry | None] | None = None,
    late: bool = False,
) -> Entry:
    """Close an attempt. A late outcome is one whose claim had passed to another node."""
    tenant, message, node, number = attempt
    suppress = outcome.suppress and not late
    change = StatusChange(
        id=new_id(),
        account=tenant.number,
        message=message,
        guard="late" if late else "outcome",
        status="queued" if outcome.type == "deferred" else outcome.type,
        at=now(),
        node=node,
        attempt=number,
        smtp_code=detail.get("code"),
        provider=detail.get("provider"),
        retry_in=outcome.retry_in,
        suppressed=suppress,
    )
    detail = {**detail, "attempt": number}
    if outcome.category:
        detail["category"] = outcome.category.value
    if outcome.type == "bounced":
        detail["suppressed"] = suppress
    if late:
        detail["late"] = True
    elif outcome.retry_in is not None:
        detail["nextAttemptAt"] = show_time(change.at + timedelta(seconds=outcome.retry_in))
    events, suppressions = [event_for(change, tenant, outcome.type, detail)], []
    if suppress:
        suppressions.append(
            NewSuppression(
                *(tenant.number, address, EVERY_STREAM, new_id(), "hard_bounce"),
                *(
                    detail.get("response"),
                    detail.get("enhancedCode"),
                    message,
                    change.at,
                    change.id,
                ),
            )
        )
        events.append(suppressed_event(tenant, suppressions[0]))
    return Entry(events, changes=[change], suppressions=suppressions, otherwise=otherwise)


def withdrawn(
    tenant: Tenant,
    message: UUID,
    status: Status,
    detail: Detail,
    *,
    type: str | None = None,
    attempts: int | None = None,
) -> Entry:
    """Settle a message that is waiting, if it still is and has had just so many attempts."""
    change = StatusChange(
        new_id(), tenant.number, message, "withdrawal", status, now(), attempt=attempts
    )
    return Entry([event_for(change, tenant, type or status, detail)], changes=[change])


def event_for(change: StatusChange, tenant: Tenant, type: str, detail: Detail) -> NewEvent:
    return new_event(tenant, type, detail, message=change.message, at=change.at, cause=change.id)


def suppressed_event(tenant: Tenant, suppression: NewSuppression) -> NewEvent:
    detail = {
        "suppressionId": show_id("sup", suppression.id),
        "address": suppression.address,
        "reason": suppression.reason,
        "stream": suppression.stream or None,
    }
    return new_event(
        tenant, "suppressed", detail, message=suppression.message, cause=suppression.id
    )
