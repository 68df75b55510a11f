"""Signatures, as the libraries that receivers use judge them."""

import hmac
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from waybill_engine.webhooks.signing import OVERLAP, Secrets, new_secret
from waybill_storage.db.keyring import DecryptionFailed, Keyring
from waybill_storage.webhooks.endpoints import WebhookEndpoint

KEYRING = Keyring({1: bytes(32)})
ENDPOINT = uuid4()
NEW, SEALED_NEW = new_secret(KEYRING, ENDPOINT)
OLD, SEALED_OLD = new_secret(KEYRING, ENDPOINT)
BODY = '{"subject":"Für dich"}'.encode()


def accepts(secret, headers, body=BODY):
    try:
        Webhook(secret).verify(body, headers)
    except WebhookVerificationError:
        return False
    return True


def posthaste_signature(secret, at):
    stamp = int(at.timestamp())
    mac = hmac.new(secret.encode(), b"%d.%s" % (stamp, BODY), "sha256")
    return f"t={stamp},v1={mac.hexdigest()}"


def test_only_the_endpoints_secret_verifies_a_call():
    now = datetime.now(UTC)

    headers = Secrets(NEW, None, None).headers("evt_1", 3, BODY, now)

    assert accepts(NEW, headers) and not accepts(OLD, headers)
    assert headers["posthaste-signature"] == posthaste_signature(NEW, now)
    assert (headers["posthaste-delivery-id"], headers["posthaste-attempt"]) == ("evt_1", "3")


def test_the_signature_covers_the_body_the_id_and_the_time():
    headers = Secrets(NEW, None, None).headers("evt_1", 1, BODY, datetime.now(UTC))
    later = str(int(headers["webhook-timestamp"]) + 1)

    assert not accepts(NEW, headers, BODY + b" ")
    assert not accepts(NEW, headers | {"webhook-id": "evt_2"})
    assert not accepts(NEW, headers | {"webhook-timestamp": later})


def test_both_secrets_verify_until_the_overlap_ends():
    now = datetime.now(UTC)
    secrets = Secrets(NEW, OLD, rotated_at=now - OVERLAP + timedelta(seconds=1))

    headers = secrets.headers("evt_1", 1, BODY, now)

    assert accepts(NEW, headers) and accepts(OLD, headers)
    assert headers["posthaste-signature"] == posthaste_signature(OLD, now)


def test_the_old_secret_is_dropped_when_the_overlap_ends():
    now = datetime.now(UTC)

    headers = Secrets(NEW, OLD, rotated_at=now - OVERLAP).headers("evt_1", 1, BODY, now)

    assert accepts(NEW, headers) and not accepts(OLD, headers)
    assert headers["posthaste-signature"] == posthaste_signature(NEW, now)


def test_stored_secrets_open_only_for_their_own_endpoint():
    now = datetime.now(UTC)
    stored = WebhookEndpoint(
        ENDPOINT, "https://example.org/", [], "active", SEALED_NEW, SEALED_OLD, now
    )

    assert NEW.encode() not in SEALED_NEW
    assert Secrets.of(KEYRING, stored) == (NEW, OLD, now)
    with pytest.raises(DecryptionFailed):
        Secrets.of(KEYRING, stored._replace(id=uuid4()))
