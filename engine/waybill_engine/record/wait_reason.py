"""Explaining in words what a queued message is waiting for."""

from waybill_engine.record.waybill import Waybill
from waybill_storage.ids import show_time
from waybill_storage.messages.messages import QueuePosition

_HOLDS = {
    "paused": "the operator to resume it: it is paused",
    "suspended": "its account to be resumed: the account is suspended",
    "guard": "the operator: its stream passed the bounce or complaint line and is held",
    "restored": "the operator to release it: it was restored from a backup",
}


def waiting_for(waybill: Waybill) -> str:
    message, waiting = waybill.record.message, waybill.record.waiting
    assert waiting is not None
    if message.status == "sending":
        return "the receiving server to answer the attempt in progress"
    if waiting.hold:
        return _HOLDS[waiting.hold]
    if message.expires_at and message.expires_at <= waiting.due_at:
        return f"its expiry, {show_time(message.expires_at)}, which comes before its next try"
    if waiting.due:
        return _obstacle(waiting)
    if waiting.postponed:
        return f"{waiting.postponed}; the next try is at {show_time(waiting.due_at)}"
    if last := waybill.state.last_outcome:
        cause = f"{last['code']} {last.get('response')}" if last.get("code") else last.get("error")
        return f"its next retry, after attempt {last.get('attempt')} was deferred: {cause}"
    return f"its scheduled time, {show_time(waiting.due_at)}"


def _obstacle(waiting: QueuePosition) -> str:
    place = waiting.destination or waiting.domain
    if waiting.source_disabled:
        return f"a source address: {waiting.source} is disabled, and its pool has no other"
    if waiting.source_spent and not waiting.claimed:
        return f"midnight UTC: the source {waiting.source} has reached its daily cap"
    if waiting.warm_up_spent and not waiting.claimed:
        return f"midnight UTC: the source {waiting.source} is warming up, and has sent today's mail"
    if waiting.suspended_until:
        probe = show_time(waiting.suspended_until)
        return f"{place}, which is suspended because {waiting.cause}; the next probe is at {probe}"
    if waiting.limits is None:
        return f"a node to take up mail for {place} from the source {waiting.source}"
    narrowed = f"; {waiting.cause}" if waiting.cause else ""
    return f"its turn at {place}, under {waiting.limits}{narrowed}"
