"""Saying in plain words what a verified receipt holds. The page at /verify says the same."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol


class ToldEvent(Protocol):
    seq: int
    type: str
    at: str
    detail: dict[str, Any] | None


_OUTCOMES = {
    "delivered": "accepted it",
    "deferred": "did not take it yet",
    "bounced": "refused it",
    "failed": "did not take it, and the sender gave up",
}


def tell(events: Sequence[ToldEvent], statement: Mapping[str, Any]) -> list[str]:
    lines = []
    if statement.get("simulated") is True:
        lines.append("This is a test account's mail. It went to a simulator, and reached nobody.")
    last_outcome = max((event.seq for event in events if event.type in _OUTCOMES), default=0)
    for event in events:  # an attempt is told by its outcome
        if event.type != "attempted" or event.seq > last_outcome:
            lines.append(f"{event.at}: {_words(event)}")
    is_unsure = any((event.detail or {}).get("outcome") == "unknown" for event in events)
    if is_unsure and not any(event.type == "delivered" for event in events):
        lines.append("One attempt's outcome is unknown, so the message may have arrived even so.")
    for restore in statement.get("restores") or ():
        lost = "Events of this message may have been lost."
        effect = lost if restore["seq"] > events[0].seq else "That was before this message."
        lines.append(f"{restore['at']}: the record was restored from a backup. {effect}")
    lines.append(f"As of {statement.get('at')}, nothing else was on record for this message.")
    return lines


def _words(event: ToldEvent) -> str:
    if (detail := event.detail) is None:
        return f"there was an event of the type {event.type}, whose details have been erased."

    def text(name: str) -> str:
        value = detail.get(name)
        return str(value) if isinstance(value, str | int) and not isinstance(value, bool) else ""

    if event.type == "accepted":
        subject = f'the subject "{text("subject")}"' if text("subject") else "no subject"
        return f"{text('from')} submitted a message for {text('to')}, with {subject}."
    if "report" in detail:
        what = "a complaint" if event.type == "complained" else "a bounce"
        peer = f" from {text('peer')}" if text("peer") else ""
        vouched = f"was signed by {text('signedBy')}" if detail.get("authenticated") is True else ""
        return (
            f"a third party reported {what}{peer}. That is its word, and the report "
            f"{vouched or 'was not authenticated'}."
        )
    if event.type in _OUTCOMES and text("stage") == "dns":
        return f"no server was reached ({event.type}): {text('response') or text('error')}"
    if event.type in _OUTCOMES and text("code"):
        if detail.get("simulated") is True:
            server = "the simulator"
        else:
            server = f"the server {text('host')} at {text('ip')}"
        return (
            f'{server} {_OUTCOMES[event.type]}, with "{text("code")} {text("response")}". '
            f"{_channel(detail)}"
        )
    if event.type in _OUTCOMES or event.type == "rejected":
        is_unknown = detail.get("outcome") == "unknown"
        result = "it may or may not have arrived" if is_unknown else "it was not delivered"
        return f"{result} ({event.type}): {text('error') or text('reason')}."
    return {
        "attempted": "an attempt to deliver it began, and no server's answer is on record.",
        "scheduled": f"it was scheduled for {text('scheduledAt')}.",
        "schedule_canceled": "the sender cancelled it before it was due.",
        "suppressed": f"the address was suppressed ({text('reason')}).",
    }.get(event.type, f"there was an event of the type {event.type}.")


def _channel(detail: Mapping[str, Any]) -> str:
    if not detail.get("tls"):
        return "The connection was not encrypted, so nothing shows who answered."
    if detail.get("certificate") == "verified":
        return "The connection was encrypted, and the server's certificate was verified."
    if detail.get("certificate") == "unchecked":
        return "The connection was encrypted, but the server's certificate was not checked."
    return "The connection was encrypted. The record does not say if the certificate was checked."
