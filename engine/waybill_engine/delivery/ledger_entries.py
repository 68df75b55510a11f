"""The ledger entries that delivery writes: an attempt's opening, its outcome, and withdrawals."""

from collections.abc import Callable
from datetime import timedelta
from typing import NamedTuple
from uuid import UUID

from waybill_engine.failures.outcomes import Outcome
from waybill_storage.ids import new_id, now, show_id, show_time
from waybill_storage.ledger.chain import AccountRef, Detail, NewEvent, new_event
from waybill_storage.ledger.entries import (
    EVERY_STREAM,
    Entry,
    NewSuppressionRow,
    Status,
    StatusChange,
)


class AttemptId(NamedTuple):
    account_ref: AccountRef
    message: UUID
    node: UUID
    number: int


def attempted(attempt: AttemptId, detail: Detail) -> Entry:
    """Return the entry that opens an attempt."""
    account_ref, message, node, number = attempt
    change = StatusChange(
        new_id(), account_ref.number, message, "attempt", "sending", now(), node, number
    )
    return Entry(
        [event_for(change, account_ref, "attempted", {**detail, "attempt": number})],
        changes=[change],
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
    """Return the entry that closes an attempt.

    An outcome is `late` if the claim had already passed to another node.
    """
    account_ref, message, node, number = attempt
    suppress = outcome.suppress and not late
    change = StatusChange(
        id=new_id(),
        account=account_ref.number,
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
    detail = {**detail, "attempt": number, **diagnosis_detail(outcome)}
    if outcome.type == "bounced":
        detail["suppressed"] = suppress
    if late:
        detail["late"] = True
    elif outcome.retry_in is not None:
        detail["nextAttemptAt"] = show_time(change.at + timedelta(seconds=outcome.retry_in))
    events, suppressions = [event_for(change, account_ref, outcome.type, detail)], []
    if suppress:
        suppressions.append(
            NewSuppressionRow(
                account=account_ref.number,
                address=address,
                stream=EVERY_STREAM,
                id=new_id(),
                reason="hard_bounce",
                detail=detail.get("response"),
                smtp_status=detail.get("enhancedCode"),
                message=message,
                created_at=change.at,
                cause=change.id,
            )
        )
        events.append(suppressed_event(account_ref, suppressions[0]))
    return Entry(events, changes=[change], suppressions=suppressions, otherwise=otherwise)


def diagnosis_detail(outcome: Outcome) -> Detail:
    if outcome.diagnosis is None:
        return {}
    category, scope, rule = outcome.diagnosis
    flags = {"unexplained": outcome.unexplained, "repeated": outcome.repeated}
    detail = {"category": category.value, "scope": scope.value, "rule": rule}
    return detail | {name: True for name, is_set in flags.items() if is_set}


def withdrawn(
    account_ref: AccountRef,
    message: UUID,
    status: Status,
    detail: Detail,
    *,
    type: str | None = None,
    attempts: int | None = None,
) -> Entry:
    """Return the entry that gives a waiting message a final status without an attempt.

    It applies only if the message is still waiting and, if `attempts` is given, has had exactly
    that many.
    """
    change = StatusChange(
        new_id(), account_ref.number, message, "withdrawal", status, now(), attempt=attempts
    )
    return Entry([event_for(change, account_ref, type or status, detail)], changes=[change])


def expired(account_ref: AccountRef, message: UUID) -> Entry:
    detail = {"reason": "expired", "error": "The message expired before it could be delivered"}
    return withdrawn(account_ref, message, "failed", detail)


def event_for(change: StatusChange, account_ref: AccountRef, type: str, detail: Detail) -> NewEvent:
    return new_event(
        account_ref, type, detail, message=change.message, at=change.at, cause=change.id
    )


def suppressed_event(account_ref: AccountRef, suppression: NewSuppressionRow) -> NewEvent:
    detail = {
        "suppressionId": show_id("sup", suppression.id),
        "address": suppression.address,
        "reason": suppression.reason,
        "stream": suppression.stream or None,
    }
    return new_event(
        account_ref, "suppressed", detail, message=suppression.message, cause=suppression.id
    )
