"""Webhook calls as Resend and SendGrid make them, for handlers that were written for those."""

from base64 import b64encode
from collections.abc import Mapping
from hashlib import sha256
from typing import Any

import msgspec
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from waybill_storage.ids import show_id, show_time, time_of
from waybill_storage.ledger.chain import Detail, read_detail
from waybill_storage.messages.tail import MessageEvent
from waybill_storage.webhooks.deliveries import SendFacts

RESEND_EVENTS = {
    "accepted": "sent",
    "scheduled": "scheduled",
    "delivered": "delivered",
    "deferred": "delivery_delayed",
    "bounced": "bounced",
    "complained": "complained",
    "failed": "failed",
    "rejected": "failed",
}
SENDGRID_EVENTS = {
    "accepted": "processed",
    "delivered": "delivered",
    "deferred": "deferred",
    "bounced": "bounce",
    "complained": "spamreport",
    "failed": "bounce",
    "rejected": "dropped",
    "suppressed": "unsubscribe",
}
EVENTS_OF: dict[str, Mapping[str, str]] = {"resend": RESEND_EVENTS, "sendgrid": SENDGRID_EVENTS}

_DROP_REASONS = {
    "hard_bounce": "Bounced Address",
    "complaint": "Spam Reporting Address",
}


def _reason(detail: Detail) -> str:
    code, words = detail.get("code"), detail.get("response") or detail.get("error") or ""
    return words if not code or words.startswith(str(code)) else f"{code} {words}"


def resend_payload(event: MessageEvent, send: SendFacts) -> dict[str, Any]:
    detail, name = read_detail(event.detail) or {}, RESEND_EVENTS.get(event.type, event.type)
    own = {"X-Tags": event.tags, "X-Metadata": event.metadata}  # where Anymail looks for them
    data: dict[str, Any] = {
        "email_id": show_id("msg", send.first_message),
        "message_id": f"<{send.header_id}>",
        "created_at": show_time(time_of(event.message)),
        "from": event.sender,
        "to": [event.recipient],
        "subject": event.subject or "",
        "tags": event.metadata,
        "headers": [
            {"name": field, "value": msgspec.json.encode(value).decode()}
            for field, value in own.items()
            if value
        ],
    }
    if name == "bounced":
        data["bounce"] = {
            "type": "Permanent" if detail.get("suppressed") else "Transient",
            "subType": "MailboxFull" if detail.get("category") == "mailbox_full" else "General",
            "message": f"The recipient's server sent a bounce message: {_reason(detail)}",
        }
    elif detail.get("reason") == "suppressed":
        name = "suppressed"
        why = f"The address is suppressed ({detail.get('suppression')})."
        data["suppressed"] = {"type": "OnAccountSuppressionList", "message": why}
    elif name == "failed":
        data["failed"] = {"reason": _reason(detail) or detail.get("reason")}
    return {"type": f"email.{name}", "created_at": show_time(event.at), "data": data}


def sendgrid_payload(event: MessageEvent, send: SendFacts) -> list[dict[str, Any]]:
    detail, name = read_detail(event.detail) or {}, SENDGRID_EVENTS.get(event.type, event.type)
    if name == "unsubscribe" and detail.get("reason") != "unsubscribe":
        return []  # the bounce or complaint has an event of its own
    item: dict[str, Any] = {
        **event.metadata,
        "email": event.recipient,
        "timestamp": int(event.at.timestamp()),
        "event": name,
        "category": event.tags,
        "smtp-id": f"<{send.header_id}>",
        "sg_event_id": show_id("evt", event.id),
        "sg_message_id": ".".join(show_id("msg", id) for id in (send.first_message, event.message)),
    }
    if name in ("delivered", "deferred"):
        item["response"] = _reason(detail)
    if name == "deferred":
        item["attempt"] = str(detail.get("attempt"))
    if name == "bounce":
        kind = "bounce" if detail.get("suppressed") else "blocked"
        item["type"] = "expired" if event.type == "failed" else kind
        item |= {"reason": _reason(detail), "status": detail.get("enhancedCode") or ""}
    if name == "dropped":
        listed = detail.get("suppression")
        item["reason"] = _DROP_REASONS.get(listed, "Unsubscribed Address") if listed else "Canceled"
    return [item]


def _signing_key(secret: str) -> ec.EllipticCurvePrivateKey:
    """SendGrid signs with ECDSA. The endpoint's secret gives the key, so no other is stored."""
    return ec.derive_private_key(
        int.from_bytes(sha256(secret.encode()).digest()[:31]) + 1, ec.SECP256R1()
    )


def verification_key(secret: str) -> str:
    key = _signing_key(secret).public_key()
    return b64encode(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)).decode()


def sendgrid_headers(secret: str, stamp: str, body: bytes) -> dict[str, str]:
    signature = _signing_key(secret).sign(stamp.encode() + body, ec.ECDSA(SHA256()))
    return {
        "x-twilio-email-event-webhook-timestamp": stamp,
        "x-twilio-email-event-webhook-signature": b64encode(signature).decode(),
    }
