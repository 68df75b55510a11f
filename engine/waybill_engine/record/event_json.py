"""The JSON form of a message event, which tails and webhooks share."""

from typing import Any

from waybill_storage.ids import show_id, show_time
from waybill_storage.ledger.chain import read_detail
from waybill_storage.messages.tail import MessageEvent


def event_json(event: MessageEvent) -> dict[str, Any]:
    return {
        "seq": event.seq,
        "id": show_id("evt", event.id),
        "type": event.type,
        "at": show_time(event.at),
        "message": {
            "id": show_id("msg", event.message),
            "from": event.sender,
            "to": event.recipient,
            "subject": event.subject,
            "status": event.status,
            "stream": event.stream,
            "tags": event.tags,
            "metadata": event.metadata,
        },
        "detail": read_detail(event.detail),
    }
