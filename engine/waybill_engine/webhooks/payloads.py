"""The event types that an endpoint can subscribe to, and the JSON body of a delivery."""

from typing import Any

from waybill_engine.proof.signatures import checkpoint_json
from waybill_engine.record.event_json import event_json
from waybill_engine.webhooks import formats
from waybill_storage.ids import show_id, show_time
from waybill_storage.ledger.chain import read_detail
from waybill_storage.webhooks.deliveries import WebhookDelivery
from waybill_storage.webhooks.endpoints import WebhookFormat
from waybill_storage.webhooks.outbox import WebhookEvent

# As the SDK lists them. Waybill never writes `queued` or `schedule_failed`.
MESSAGE_EVENTS = """
    accepted queued attempted delivered deferred bounced complained failed rejected suppressed
    scheduled schedule_canceled schedule_failed
""".split()
ACCOUNT_EVENTS = """
    account.created account.updated account.limited account.held account.suspended account.resumed
    key.created key.revoked stream.created stream.updated content.read
    domain.created domain.verified domain.failed domain.disabled domain.enabled domain.deleted
    domain.rotation_started domain.rotated webhook.created webhook.updated webhook.rotated
    webhook.disabled webhook.deleted suppression.created suppression.deleted suppression.imported
    queue.paused queue.resumed queue.flushed queue.canceled queue.replayed source.disabled
    domain.degraded domain.recovered domain.updated source.listed source.delisted
    template.created template.updated template.deleted
    source.enabled recipient.erased chain.pruned chain.restored
""".split()
EVENT_TYPES = [*MESSAGE_EVENTS, "checkpoint.signed", *ACCOUNT_EVENTS]


def payload_in(format: WebhookFormat, delivery: WebhookDelivery) -> object:
    """Return nothing if the format has no way to say it."""
    event, send = delivery.webhook_event.event, delivery.send
    if format == "waybill":
        return payload(delivery.webhook_event)
    if not (event and send and event.type in formats.EVENTS_OF[format]):
        return None
    return (formats.resend_payload if format == "resend" else formats.sendgrid_payload)(event, send)


def payload(webhook_event: WebhookEvent) -> dict[str, Any]:
    data = (
        event_json(webhook_event.event)
        if webhook_event.event
        else {"message": None, "detail": read_detail(webhook_event.account_detail)}
    )
    if webhook_event.checkpoint:
        data["detail"] = checkpoint_json(webhook_event.account, webhook_event.checkpoint)
    return {
        "id": show_id("evt", webhook_event.id),
        "type": webhook_event.type,
        "accountId": webhook_event.account,
        "createdAt": show_time(webhook_event.at),
        "data": {"seq": webhook_event.seq, "message": data["message"], "detail": data["detail"]},
    }
