"""What can be done with stored mail: list its attempts, fetch its files, resend it, let it go."""

from datetime import UTC, datetime, timedelta
from uuid import UUID, uuid4

import dkim
import pytest

from rig.receiver import Gate, HangUp, in_turn
from rig.sender import detail
from rig.waiting import wait_for


def attempts(sender, message_id, **parameters):
    response = sender.request("GET", f"/v1/messages/{message_id}/attempts", params=parameters)
    return response.raise_for_status().json()["data"]


def outline(rows):
    return [(row["attemptNumber"], row["status"], row["responseCode"]) for row in rows]


def replay(sender, message_id):
    return sender.request("POST", f"/v1/messages/{message_id}/replay")


def tomorrow():
    return (datetime.now(UTC) + timedelta(days=1)).isoformat()


def test_there_are_no_attempts_before_the_first(sandbox):
    assert attempts(sandbox, sandbox.send("a@example.org", scheduled_at=tomorrow())["id"]) == []


def test_an_attempt_is_pending_until_the_server_answers(live, mx, domain):
    mx.script["."] = gate = Gate()
    message_id = live.send(f"a@{domain}")["id"]
    wait_for(lambda: gate.arrivals, "the final dot")
    assert outline(attempts(live, message_id)) == [(1, "pending", None)]

    gate.open()
    outcome = detail(live.settled(message_id), "delivered")

    [row] = attempts(live, message_id)
    assert outline([row]) == [(1, "success", 250)]
    assert (row["endpointId"], row["error"], row["replayOf"]) == (outcome["host"], None, None)
    assert (row["latencyMs"], row["transcript"]) == (outcome["latencyMs"], outcome["transcript"])
    assert datetime.fromisoformat(row["at"]) <= datetime.now(UTC)


def test_attempts_are_in_order_with_how_each_ended(start_node, new_sender, database, mx, domain):
    live = new_sender(start_node(delivery={"retry_schedule": ["100ms"], "max_age": "1h"}))
    mx.script["."] = in_turn(b"451 4.3.0 Later", HangUp(), b"550 5.1.1 No such user")
    refused = live.settled(live.send(f"a@{domain}")["id"])["id"]
    mx.script["."] = b"451 4.3.0 Later"
    deferred = live.attempt(f"b@{domain}")
    database.query("update queue set since = since - interval '1 hour'")
    expired = live.settled(deferred["id"])

    rows = attempts(live, refused)
    assert outline(rows) == [(1, "failed", 451), (2, "failed", None), (3, "failed-permanent", 550)]
    assert all(row["error"] for row in rows)
    assert attempts(live, refused, status="failed") == rows[:2]
    assert [row["status"] for row in attempts(live, expired["id"])] == [
        *["failed"] * (expired["attempts"] - 1),
        "dead-letter",
    ]


@pytest.mark.parametrize(
    ("filename", "kind", "content"),
    [
        ("all bytes.bin", "application/octet-stream", bytes(range(256))),
        ('résumé "1"; 100%.txt', "text/plain", b"bare\nLF, bare\rCR, \xff\r\n"),
        ("page.html", "text/html", b"<b>bold</b>"),
        ("logo.svg", "image/svg+xml", b"<svg/>"),
    ],
    ids=["bytes", "text", "html", "svg"],
)
def test_an_attachment_comes_back_exact_and_inert(sandbox, filename, kind, content):
    files = [
        {"filename": filename, "content": b"another file of that name"},
        {"filename": filename, "content_type": kind, "content": content},
    ]
    message = sandbox.attempt("a@example.org", attachments=files)
    file_id = str(UUID(message["content"]["attachments"][1]["id"]))
    path = f"/v1/messages/{message['id']}/attachments/"

    file = sandbox.sdk.messages.download_attachment(message["id"], file_id)

    assert (file["content"], file["filename"]) == (content, filename)
    assert not any(word in file["contentType"] for word in ("html", "xml"))
    headers = sandbox.request("GET", path + file_id).headers
    assert headers["Content-Disposition"].startswith("attachment")
    assert headers["X-Content-Type-Options"] == "nosniff"
    for unknown in (str(uuid4()), "0"):
        assert sandbox.request("GET", path + unknown).json()["error"]["type"] == "not_found"


def test_a_replay_is_the_same_content_newly_dated_named_and_signed(live, mx, domain, dns):
    original = live.attempt(
        f"a@{domain}",
        subject="Für dich " * 20 + "!",
        html="<p>Sent.</p>",
        reply_to="help@example.com",
        headers={"X-Order": "1042"},
        list_unsubscribe="https://example.com/leave",
        attachments=[{"filename": "a.bin", "content": bytes(range(256))}],
        tags=["receipt"],
        metadata={"order": "1042"},
        idempotency_key=domain,
    )
    sent_at = mx.mail[0].parsed["Date"].datetime
    wait_for(lambda: datetime.now(UTC) - sent_at > timedelta(seconds=1), "the next second")

    response = replay(live, original["id"])

    copy = live.settled(response.json()["id"])
    assert (response.status_code, response.json()) == (
        202,
        {"id": copy["id"], "replayOf": original["id"]},
    )
    assert (copy["status"], copy["recordIntact"]) == ("delivered", True)
    assert copy["replayOf"] == attempts(live, copy["id"])[0]["replayOf"] == original["id"]
    for key in ("from", "to", "subject", "stream", "tags", "metadata"):
        assert copy[key] == original[key]
    assert live.read(original["id"]) == original | {"replays": [copy["id"]]}
    first, second = mx.mail
    assert first.data.partition(b"\r\n\r\n")[2] == second.data.partition(b"\r\n\r\n")[2]
    assert sorted(first.parsed.keys()) == sorted(second.parsed.keys())
    changed = {name for name, value in first.parsed.items() if second.parsed[name] != value}
    assert changed == {"Date", "Message-ID", "DKIM-Signature", "X-Waybill-Ref"}
    assert dkim.verify(second.data, dnsfunc=lambda name, **_: dns.txt(name.decode()))


def test_a_replay_goes_to_its_one_recipient_and_hides_a_blind_one(live, mx, domain):
    sent = live.send(f"a@{domain}", cc=f"b@{domain}", bcc=f"hidden@{domain}")
    hidden = [live.settled(each["id"]) for each in sent["emails"]][-1]

    live.settled(replay(live, hidden["id"]).json()["id"])

    assert [mail.recipient for mail in mx.mail[3:]] == [f"hidden@{domain}"]
    assert b"hidden@" not in mx.mail[3].data


def test_a_replay_is_subject_to_suppression(sandbox, domain):
    response = replay(sandbox, sandbox.attempt(f"bounce@{domain}")["id"])

    error = response.json()["error"]
    assert (response.status_code, error["type"]) == (422, "suppressed")
    assert (error["address"], error["reason"]) == (f"bounce@{domain}", "hard_bounce")


def test_bodies_of_settled_mail_age_out_and_the_record_stays(start_node, new_sender, database):
    sender = new_sender(node := start_node(), test=True)
    scheduled = sender.send("later@example.org", scheduled_at=tomorrow())["id"]
    group = sender.send(["defer@example.org", "a@example.org"])["emails"]
    waiting = sender.tried(group[0]["id"])
    message = sender.attempt("b@example.org", attachments=[{"filename": "a.txt", "content": b"a"}])
    file_id = message["content"]["attachments"][0]["id"]

    def aged(message_id):
        wait_for(lambda: sender.read(message_id)["content"] is None, "the body to age out")

    # Only now, so that no body can go before it has been read above.
    node.stop()
    node.configure({"retention": {"bodies": "1s"}})
    node.start()
    fresh = sender.attempt("c@example.org")
    aged(fresh["id"])
    assert datetime.now(UTC) - datetime.fromisoformat(fresh["createdAt"]) >= timedelta(seconds=1)
    aged(message["id"])
    aged(group[1]["id"])

    assert sender.read(message["id"]) == message | {"content": None, "actions": []}
    assert sender.sdk.account.verify()["intact"] is True
    assert outline(attempts(sender, message["id"])) == [(1, "success", 250)]
    assert replay(sender, message["id"]).status_code == 409
    path = f"/v1/messages/{message['id']}/attachments/{file_id}"
    assert sender.request("GET", path).status_code == 404
    assert sender.read(waiting["id"])["content"] == waiting["content"]
    assert sender.read(scheduled)["content"]["text"].strip() == "Sent."

    # Mail that settles after the sweep has passed it is not forgotten.
    sender.request("DELETE", f"/v1/emails/{scheduled}/schedule").raise_for_status()
    aged(scheduled)
    wait_for(lambda: database.value("select count(*) from bodies") == 1, "one body to be left")
