"""What a receiver says decides the event, the status and whether the address is suppressed."""

from datetime import UTC, datetime, timedelta

import pytest
from posthaste import SuppressedError

from rig.receiver import Gate, HangUp, in_turn
from rig.sender import detail, dialogue, history
from rig.waiting import wait_for


def is_suppressed(sender, address):
    response = sender.request("POST", "/v1/emails", json=sender.draft(address))
    return response.status_code == 422 and response.json()["error"]["type"] == "suppressed"


@pytest.mark.parametrize(
    ("stage", "step"),
    [
        ("greeting", b"421 4.3.2 Too busy"),
        ("greeting", b"554 5.7.1 No service here"),
        ("greeting", HangUp()),
        ("greeting", b"HTTP/1.1 400 Bad Request"),
        ("MAIL", HangUp(b"421 4.7.0 Come back later")),
        ("RCPT", b"450 4.2.0 Greylisted"),
        ("RCPT", b"452 4.5.3 Too many recipients"),
        ("RCPT", b"552 5.5.3 Too many recipients"),
        ("RCPT", b"\x00\xff\xfe"),
        ("DATA", b"451 4.3.0 Local error"),
        ("DATA", b"250 2.0.0 Out of step"),
        (".", b"451 4.3.0 Try again"),
        (".", HangUp()),
    ],
    ids=ascii,
)
def test_temporary_trouble_defers(live, mx, domain, stage, step):
    mx.script[stage] = step

    message = live.attempt(f"a@{domain}")

    assert history(message) == ["accepted", "attempted", "deferred"]
    assert (message["status"], message["attempts"], message["recordIntact"]) == ("queued", 1, True)
    retry_at = datetime.fromisoformat(message["queue"]["nextAttemptAt"])
    assert timedelta(minutes=30) < retry_at - datetime.now(UTC) < timedelta(minutes=90)
    assert message["queue"]["waitingFor"]
    assert not is_suppressed(live, f"a@{domain}")


@pytest.mark.parametrize(
    ("stage", "step"),
    [
        ("RCPT", b"550 5.1.1 No such user here"),
        ("RCPT", HangUp(b"550 5.1.1 No such user here")),
        (".", b"550 5.1.1 No such user here"),
    ],
    ids=ascii,
)
def test_a_dead_address_bounces_and_is_suppressed_at_once(live, mx, domain, stage, step):
    mx.script[stage] = step

    message = live.attempt(f"Gone@{domain}")

    assert history(message) == ["accepted", "attempted", "bounced", "suppressed"]
    assert (message["status"], message["queue"], message["recordIntact"]) == ("bounced", None, True)
    assert message["smtp"] == {"code": 550, "message": "5.1.1 No such user here"}
    assert detail(message, "bounced")["suppressed"] is True
    with pytest.raises(SuppressedError) as refusal:
        live.send(f"gONE@{domain.upper()}")
    assert refusal.value.suppression.address.lower() == f"gone@{domain}"
    assert refusal.value.suppression.reason == "hard_bounce"


@pytest.mark.parametrize(
    ("stage", "step"),
    [
        ("MAIL", b"550 5.1.1 Sender unknown"),
        ("MAIL", HangUp(b"550 5.7.1 Sender blocked")),
        ("RCPT", b"550 5.7.1 Client host blocked using blocklist.example.net"),
        ("RCPT", b"550 5.1.1 Rate limit exceeded, too many messages from your IP"),
        ("RCPT", b"550 5.2.2 Mailbox full"),
        (".", b"550 5.7.26 Unauthenticated mail is refused by DMARC policy"),
        (".", b"554 5.7.1 Message rejected as spam"),
        (".", b"552 5.3.4 Message too big"),
    ],
    ids=ascii,
)
def test_a_refusal_that_is_not_about_the_address_suppresses_nobody(live, mx, domain, stage, step):
    mx.script[stage] = step

    message = live.attempt(f"a@{domain}")

    assert (message["status"], history(message)[-1]) == ("bounced", "bounced")
    assert detail(message, "bounced")["suppressed"] is False
    assert detail(message, "bounced")["category"]
    assert not is_suppressed(live, f"a@{domain}")


def test_the_literal_rule_suppresses_on_every_5xx(start_node, new_sender, mx, domain):
    live = new_sender(start_node(delivery={"suppress": "every-5xx"}))
    mx.script["."] = b"554 5.7.1 Message rejected as spam"

    live.attempt(f"a@{domain}")

    assert is_suppressed(live, f"a@{domain}")


def test_a_hang_up_after_the_250_is_still_a_delivery(live, mx, domain):
    mx.script["."] = HangUp(b"250 2.0.0 Ok")

    assert history(live.attempt(f"a@{domain}")) == ["accepted", "attempted", "delivered"]


def test_the_attempt_is_on_record_before_the_final_dot_is_sent(live, mx, domain):
    mx.script["."] = gate = Gate()
    sent = live.send(f"a@{domain}")
    wait_for(lambda: gate.arrivals, "the final dot")

    message = live.read(sent["id"])

    assert (message["status"], history(message)) == ("sending", ["accepted", "attempted"])


def test_a_suppressed_recipient_is_skipped_and_the_others_are_sent(live, mx, domain):
    mx.script["RCPT"] = in_turn(b"550 5.1.1 No such user")
    live.attempt(f"gone@{domain}")

    sent = live.send([f"gone@{domain}", f"a@{domain}"])

    skipped, copy = sent["emails"]
    assert skipped == {
        "to": f"gone@{domain}",
        "kind": "to",
        "status": "suppressed",
        "reason": "hard_bounce",
    }
    assert len(sent["suppressed"]) == 1 and sent["id"] == copy["id"]
    assert live.settled(copy["id"])["status"] == "delivered"


def test_mail_to_an_address_suppressed_since_acceptance_is_rejected(
    live, mx, domain, shared_database
):
    mx.script["RCPT"] = in_turn(b"550 5.1.1 No such user")
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    waiting = live.send(f"gone@{domain}", scheduled_at=tomorrow.isoformat())
    assert live.attempt(f"gone@{domain}")["status"] == "bounced"

    shared_database.query("update queue set due_at = now() where domain = $1", domain)
    live.attempt(f"other@{domain}")  # makes the node look at this domain's queue again

    message = live.settled(waiting["id"])
    assert (message["status"], message["recordIntact"]) == ("rejected", True)
    commands = [line for session in mx.sessions for line in session.said("C")]
    assert commands.count(f"RCPT TO:<gone@{domain}>".encode()) == 1


def test_a_non_ascii_address_is_sent_as_it_is_with_smtputf8(live, mx, domain):
    assert live.attempt(f"zoë@{domain}")["status"] == "delivered"

    (mail,) = mx.mail
    assert mail.recipient == f"zoë@{domain}" and "SMTPUTF8" in mail.parameters
    assert f"zoë@{domain}".encode() in mail.data


def test_a_non_ascii_address_is_rejected_where_smtputf8_is_missing(live, listen, dns, domain):
    mx = listen(extensions=["PIPELINING", "8BITMIME"])
    dns.route(domain, mx.host)

    message = live.attempt(f"zoë@{domain}")

    assert (message["status"], message["recordIntact"]) == ("rejected", True)
    assert not any(line.startswith(b"MAIL") for line in mx.sessions[0].said("C"))
    assert not is_suppressed(live, f"zoë@{domain}")


def test_a_refused_ehlo_falls_back_to_helo(live, mx, domain):
    mx.script["EHLO"] = b"502 5.5.1 Not implemented"

    message = live.attempt(f"a@{domain}")

    assert message["status"] == "delivered"
    assert ("C", b"HELO mta.example.com") in dialogue(message)
    assert mx.mail[0].parameters == ()
