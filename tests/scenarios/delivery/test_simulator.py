"""A test account's mail goes over real SMTP to the simulator, and nowhere else."""

import pytest

from rig.sender import dialogue, history


@pytest.mark.parametrize(
    ("local_part", "status", "reply_class", "events"),
    [
        ("anyone", "delivered", 2, ["delivered"]),
        ("zoë", "delivered", 2, ["delivered"]),
        ("defer", "queued", 4, ["deferred"]),
        ("bounce", "bounced", 5, ["bounced", "suppressed"]),
        ("blocked", "bounced", 5, ["bounced"]),
    ],
)
def test_a_local_part_acts_as_named(sandbox, domain, local_part, status, reply_class, events):
    message = sandbox.attempt(f"{local_part}@{domain}")

    assert (message["status"], message["smtp"]["code"] // 100) == (status, reply_class)
    assert history(message) == ["accepted", "attempted", *events]
    assert ("C", f"RCPT TO:<{local_part}@{domain}>".encode()) in dialogue(message)


def test_test_mail_is_from_any_domain_and_never_reaches_the_real_mx(live, sandbox, mx, dns, domain):
    first = sandbox.attempt(f"a@{domain}", from_="orders@unverified.example.net")
    assert (domain, "MX") not in dns.queries

    live.attempt(f"real@{domain}")
    second = sandbox.attempt(f"a@{domain}")

    assert first["status"] == second["status"] == "delivered"
    assert [mail.recipient for mail in mx.mail] == [f"real@{domain}"]


def test_late_bounce_and_complaint_are_delivered_and_then_reported(sandbox, domain):
    roles = {"late-bounce": "bounced", "complaint": "complained"}
    sent = {status: sandbox.send(f"{role}@{domain}")["id"] for role, status in roles.items()}

    for status, id in sent.items():
        sandbox.after(id, "delivered")
        message = sandbox.after(id, status)
        assert (message["status"], message["recordIntact"]) == (status, True)
        assert "suppressed" in history(message)
