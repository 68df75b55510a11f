"""A message's status in plain words, for the API, `waybill show` and the console alike."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from waybill_engine.config.refusals import Scope
from waybill_engine.failures.advice import ADVICE, OWN_FAULT, Advice
from waybill_engine.record.waybill import Waybill
from waybill_engine.smtp.client import Stage
from waybill_storage.ledger.chain import Detail

MessageAction = Literal["cancel", "replay"]

SUPPRESSED_FOR = {
    "hard_bounce": "after a hard bounce",
    "complaint": "after a spam complaint",
    "unsubscribe": "because its owner unsubscribed",
    "manual": "by hand",
    "spam_trap": "as a spam trap",
}
_WITHDRAWN_BECAUSE = {
    "suppressed": "The address was suppressed while the message waited.",
    "erased": "The recipient was erased while the message waited.",
}


class Explanation(Struct):
    """Sentences for people. Their wording may change."""

    headline: str
    cause: str | None
    advice: str | None
    suppression: Annotated[str, Meta(description="The address's state now, if it matters")] | None


def explanation_of(waybill: Waybill) -> Explanation:
    message, detail = waybill.record.message, waybill.state.cause
    is_waiting = waybill.record.waiting is not None
    # Mail that expired between two attempts failed for the reason that it was last deferred for.
    delayed_by = waybill.state.last_outcome if detail.get("reason") == "expired" else None
    advice = _advice(delayed_by or detail)
    cause = " ".join(filter(None, [_withdrawal(waybill), advice and advice.cause])) or None
    is_retried = is_waiting and not _coming_end(waybill)
    remedy = advice and ((is_retried and advice.meanwhile) or advice.remedy)
    if message.status == "delivered":
        remedy = "No sender can see what happens to it after that."
    elif waybill.record.replays and not is_waiting:
        remedy = f"{remedy or ''} It has been replayed: look at what became of that.".lstrip()
    elif message.status == "failed" and "replay" in actions_on(waybill):
        remedy = f"{remedy} Then replay it." if remedy else "Replay it if it is still wanted."
    return Explanation(_headline(waybill), cause, remedy, _suppression(waybill))


def actions_on(waybill: Waybill) -> list[MessageAction]:
    """Return what makes sense now. A replay of waiting mail would reach its recipient twice."""
    record = waybill.record
    if record.waiting:
        return ["cancel"] if record.message.status == "queued" else []
    return [] if waybill.raw is None or waybill.problem or record.suppression else ["replay"]


def gist(detail: Detail | None) -> str:
    """Summarise an event's detail in one line."""
    if detail is None:
        return "Erased"
    if detail.get("code") or detail.get("response"):
        reply = f"{detail.get('code') or ''} {detail.get('response') or ''}".strip()
        return f"Waybill's verdict from DNS: {reply}" if _is_from_dns(detail) else reply
    reason = str(detail.get("reason") or "").replace("_", " ")
    return str(detail.get("error") or reason or detail.get("host") or "")


def _headline(waybill: Waybill) -> str:
    message, detail = waybill.record.message, waybill.state.cause
    match message.status:
        case "delivered" if detail.get("simulated"):
            return "The simulator accepted it. A test account's mail reaches nobody."
        case "delivered":
            return f"{detail.get('host') or 'The receiving server'} accepted it."
        case "bounced" if "report" in detail:
            return "It was accepted at first, and came back later."
        case "bounced" if _is_from_dns(detail):
            return "Waybill found no server to send it to."
        case "bounced":
            return "The recipient's server refused it." if detail else "It bounced."
        case "complained":
            return "The recipient reported it as spam."
        case "failed":
            return "Waybill gave up on it."
        case "rejected":
            return "It was stopped before it was delivered."
        case "sending":
            return "It is being sent."
    if end := _coming_end(waybill):
        return end
    if message.attempts:
        return "It has not been delivered yet, and will be tried again."
    return "It has not been tried yet."


def _coming_end(waybill: Waybill) -> str | None:
    """Say why waiting mail will get no further attempt, if it will not."""
    record, expiry = waybill.record, waybill.record.message.expires_at
    if record.waiting and expiry and expiry <= record.waiting.due_at:
        return "It will expire before its next try."
    if record.waiting and record.suppression:
        return "It will be stopped when it is due, unless the suppression is lifted first."
    return None


def _is_from_dns(detail: Detail) -> bool:
    """No server was asked, so a reply is one that Waybill made up."""
    return detail.get("stage") == Stage.DNS


def _advice(detail: Detail) -> Advice | None:
    if detail.get("scope") == Scope.OURSELVES:
        return OWN_FAULT
    return ADVICE.get(detail.get("category", ""))


def _withdrawal(waybill: Waybill) -> str | None:
    """Say why a message ended without an attempt, if it did."""
    detail = waybill.state.cause
    if any(event.type == "schedule_canceled" for event in waybill.record.events):
        return "Its schedule was cancelled."
    if "category" not in detail and (error := detail.get("error")):
        return f"{str(error).removesuffix('.')}."
    return _WITHDRAWN_BECAUSE.get(detail.get("reason", ""))


def _suppression(waybill: Waybill) -> str | None:
    message, reason = waybill.record.message, waybill.record.suppression
    if reason:
        where = (
            "" if waybill.record.is_suppressed_everywhere else f" in the stream {message.stream}"
        )
        why = SUPPRESSED_FOR[reason]
        return f"The address is now suppressed {why}, and gets no more mail{where}."
    if not message.address:  # it was erased
        return None
    if message.suppressed or waybill.state.cause.get("reason") == "suppressed":
        return "The address was suppressed, and that has since been lifted."
    return "The address is not suppressed." if message.status in ("bounced", "failed") else None
