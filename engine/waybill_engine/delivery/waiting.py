"""Why a message has not gone yet, in words."""

from waybill_engine.waybill import Waybill
from waybill_storage.ids import show_time


def waiting_for(waybill: Waybill) -> str:
    message, waiting = waybill.record.message, waybill.record.waiting
    assert waiting is not None
    if message.status == "sending":
        return "the receiving server to answer the attempt in progress"
    if waiting.claimed:
        return f"a connection to {waiting.domain}"
    if waiting.due:
        return f"its turn at {waiting.domain}"
    if last := waybill.standing.last_word:
        cause = f"{last['code']} {last.get('response')}" if last.get("code") else last.get("error")
        return f"its next retry, after attempt {last.get('attempt')} was deferred: {cause}"
    return f"its scheduled time, {show_time(waiting.due_at)}"
