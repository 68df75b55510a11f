"""Mail that must not arrive late does not arrive at all."""

from datetime import UTC, datetime, timedelta

import pytest

from rig.receiver import Gate
from rig.sender import detail, history
from rig.waiting import wait_for


def send(sender, to, **fields):
    return sender.request("POST", "/v1/emails", json=sender.draft(to, **fields))


def life_of(message):
    start = message["scheduledAt"] or message["createdAt"]
    return (
        datetime.fromisoformat(message["expiresAt"]) - datetime.fromisoformat(start)
    ).total_seconds()


def expired(sender, id):
    message = sender.settled(id)
    attempts = [event["at"] for event in message["waybill"] if event["type"] == "attempted"]
    assert message["recordIntact"] and all(at < message["expiresAt"] for at in attempts)
    assert message["status"] == "failed" and message["updatedAt"] >= message["expiresAt"]
    return detail(message, "failed")["reason"] == "expired"


def test_mail_expires_while_it_is_deferred_paused_or_suspended(admin, tenant, mx, domain):
    mx.script["RCPT"] = b"451 4.3.0 Not now"
    admin.post("/v1/admin/queue/pause", tenant, tag="held")
    deferred, paused = (
        send(tenant, f"a@{domain}", expiresAt="3s", tags=[t]).json()["id"] for t in ("x", "held")
    )
    lasting = tenant.attempt(f"b@{domain}")["id"]
    admin.change(tenant, status="suspended")

    assert expired(tenant, deferred) and expired(tenant, paused)
    assert history(tenant.read(paused)) == ["accepted", "failed"]
    assert tenant.read(lasting)["status"] == "queued"


def test_mail_that_waits_for_a_session_is_not_offered_late(tenant, mx, domain):
    mx.script["."] = gate = Gate()
    tenant.send_many([f"slow{n}@{domain}" for n in range(10)])
    wait_for(lambda: len(gate.arrivals) == 10, "every connection to be busy")
    late = send(tenant, f"late@{domain}", expiresAt="1s").json()["id"]

    assert expired(tenant, late)
    gate.open()

    assert tenant.attempt(f"after@{domain}")["status"] == "delivered"
    assert not [line for s in mx.sessions for line in s.said("C") if b"late@" in line]


def test_the_earlier_of_a_streams_age_and_a_messages_expiry_counts(tenant, mx, domain):
    changed = tenant.request("PATCH", "/v1/streams/transactional", json={"maxAge": "10 minutes"})
    tomorrow = (datetime.now(UTC) + timedelta(days=1)).isoformat()
    fields = [{}, {"expiresAt": "1h"}, {"expiresAt": "5m"}, {"scheduledAt": tomorrow}]

    ids = [send(tenant, f"a@{domain}", **each).json()["id"] for each in fields]
    ids.append(tenant.request("POST", f"/v1/messages/{ids[2]}/replay").json()["id"])

    assert changed.json()["maxAge"] == "10m"
    assert [life_of(tenant.read(id)) for id in ids] == pytest.approx(
        [600, 600, 300, 600, 300], abs=30
    )
    assert tenant.read(tenant.send(f"a@{domain}", stream="news")["id"])["expiresAt"] is None


def test_a_time_that_has_passed_is_refused_unless_the_send_is_a_repeat(tenant, mx, domain):
    moment = datetime.now(UTC) + timedelta(seconds=3)
    fields = {"expiresAt": moment.isoformat(), "idempotencyKey": "reset-1"}
    first = send(tenant, f"a@{domain}", **fields).json()["id"]
    wait_for(lambda: datetime.now(UTC) > moment, "the time to pass")

    assert send(tenant, f"a@{domain}", **fields).json() == {"id": first, "status": "duplicate"}
    refused = send(tenant, f"a@{domain}", expiresAt=fields["expiresAt"])
    assert (refused.status_code, refused.json()["error"]["fields"][0]["path"]) == (400, "expiresAt")


def test_a_submitted_message_names_its_expiry_in_a_field(tenant, mx, domain):
    with tenant.node.smtp("submission") as client:
        client.login("anyone", tenant.account.key)
        text = f"From: {tenant.address}\r\nX-Waybill-Expires: 15 min\r\n\r\nYour code"
        client.sendmail(tenant.address, f"a@{domain}", text)

    [message] = tenant.request("GET", "/v1/messages").json()["data"]
    assert life_of(message) == pytest.approx(900, abs=30)
    assert b"Expires" not in wait_for(lambda: mx.mail, "the message")[0].data


def test_a_message_that_all_but_never_expires_can_be_replayed(tenant, mx, domain):
    draft = tenant.draft(f"a@{domain}", expiresAt="9999-12-31T23:59:59Z")
    id = tenant.settled(tenant.request("POST", "/v1/emails", json=draft).json()["id"])["id"]

    replay = tenant.request("POST", f"/v1/messages/{id}/replay").raise_for_status().json()

    assert tenant.settled(replay["id"])["status"] == "delivered"
