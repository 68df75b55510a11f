"""A message event as tails and webhooks tell it."""

from typing import Any

from waybill_storage.ids import show_id, show_time
from waybill_storage.ledger.chain import read_detail
from waybill_storage.messages.tail import Sighting


def told(sighting: Sighting) -> dict[str, Any]:
    return {
        "seq": sighting.seq,
        "id": show_id("evt", sighting.id),
        "type": sighting.type,
        "at": show_time(sighting.at),
        "message": {
            "id": show_id("msg", sighting.message),
            "to": sighting.recipient,
            "subject": sighting.subject,
            "status": sighting.status,
            "stream": sighting.stream,
            "tags": sighting.tags,
        },
        "detail": read_detail(sighting.detail),
    }
