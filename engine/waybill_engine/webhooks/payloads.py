"""What can be subscribed to, and what a delivery says."""

from typing import Any

from waybill_engine.proof.signatures import shown
from waybill_engine.record.event_json import told
from waybill_storage.ids import show_id, show_time
from waybill_storage.webhooks.outbox import Notice

# As the SDK lists them. Waybill never writes `queued` or `schedule_failed`.
MESSAGE_EVENTS = """
    accepted queued attempted delivered deferred bounced complained failed rejected suppressed
    scheduled schedule_canceled schedule_failed
""".split()
EVENT_TYPES = [*MESSAGE_EVENTS, "checkpoint.signed"]


def payload(notice: Notice) -> dict[str, Any]:
    data = told(notice.sighting) if notice.sighting else dict.fromkeys(["message", "detail"])
    if notice.checkpoint:
        data["detail"] = shown(notice.account, notice.checkpoint)
    return {
        "id": show_id("evt", notice.id),
        "type": notice.type,
        "createdAt": show_time(notice.at),
        "data": {"seq": notice.seq, "message": data["message"], "detail": data["detail"]},
    }
