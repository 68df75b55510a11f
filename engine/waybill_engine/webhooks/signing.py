"""Webhook secrets, and the two signatures that a call carries."""

import hmac
import secrets
from base64 import b64decode, b64encode
from datetime import datetime, timedelta
from typing import NamedTuple, Self
from uuid import UUID

from waybill_engine.webhooks.formats import sendgrid_headers
from waybill_storage.db.keyring import Keyring
from waybill_storage.webhooks.endpoints import WebhookEndpoint, WebhookFormat

OVERLAP = timedelta(days=1)

_PREFIX = "whsec_"


def new_secret(keyring: Keyring, endpoint: UUID) -> tuple[str, bytes]:
    """Return a new secret in two forms: as text to show once, and encrypted for storage."""
    secret = _PREFIX + b64encode(secrets.token_bytes(30)).decode()
    return secret, keyring.seal(b"webhook", endpoint, secret.encode())


class Secrets(NamedTuple):
    current: str
    old: str | None
    rotated_at: datetime | None

    @classmethod
    def of(cls, keyring: Keyring, endpoint: WebhookEndpoint) -> Self:
        def decrypt(sealed: bytes) -> str:
            return keyring.open(b"webhook", endpoint.id, sealed).decode()

        old = decrypt(endpoint.sealed_old_secret) if endpoint.sealed_old_secret else None
        return cls(decrypt(endpoint.sealed_secret), old, endpoint.rotated_at)

    def headers(
        self, id: str, attempt: int, body: bytes, at: datetime, format: WebhookFormat = "waybill"
    ) -> dict[str, str]:
        if format == "sendgrid":
            return sendgrid_headers(self.current, str(int(at.timestamp())), body)
        valid = [self.current]
        if self.old and self.rotated_at and at < self.rotated_at + OVERLAP:
            valid.append(self.old)
        stamp = int(at.timestamp())
        standard = (
            hmac.digest(
                b64decode(s.removeprefix(_PREFIX)), f"{id}.{stamp}.".encode() + body, "sha256"
            )
            for s in valid
        )
        # The SDK reads only one signature, so it uses the old secret until that expires.
        posthaste = hmac.digest(valid[-1].encode(), f"{stamp}.".encode() + body, "sha256")
        prefix = "svix" if format == "resend" else "webhook"
        return {
            f"{prefix}-id": id,
            f"{prefix}-timestamp": str(stamp),
            f"{prefix}-signature": " ".join(f"v1,{b64encode(mac).decode()}" for mac in standard),
            "posthaste-signature": f"t={stamp},v1={posthaste.hex()}",
            "posthaste-delivery-id": id,
            "posthaste-attempt": str(attempt),
        }
