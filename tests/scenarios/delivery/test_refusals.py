"""A refusal acts on its own scope, and on nothing wider."""

import json
import ssl

import dkim
import pytest
import trustme

from rig.receiver import in_turn
from rig.sender import detail, history
from rig.waiting import wait_for

SPAM = (
    b"550-5.7.1 Our system has detected that this message is likely\r\n550 5.7.1 unsolicited mail."
)
LOW_REPUTATION = b"550 5.7.1 Suspicious due to the very low reputation of the sending domain."
GOOGLE = "aspmx.l.google.com"


@pytest.fixture
def google(dns, domain, listen):
    """Its script refuses after the dot, by the first of `verdicts` that is in the message."""
    receiver = listen()
    receiver.verdicts = {}

    def judge(session):
        data = next(m.data for m in reversed(receiver.mail) if m.sender == session.sender)
        return next((reply for mark, reply in receiver.verdicts.items() if mark in data), None)

    receiver.script["."] = judge
    dns.set(domain, "MX", f"1 {domain}.{GOOGLE}.")
    dns.set(f"{domain}.{GOOGLE}", "A", receiver.host)
    return receiver


def waiting_for(sender, id):
    def reason():
        words = sender.read(id)["queue"]["waitingFor"]
        return words if "because" in words else None

    return wait_for(reason, "the message to be postponed")


def test_a_refused_domain_is_held_and_all_other_mail_goes_on(
    start_node, new_sender, google, domain
):
    node = start_node()
    careless, careful = new_sender(node), new_sender(node)
    node.verify_domain(careless.account, "spam.example")
    google.verdicts[b"news@spam.example"] = LOW_REPUTATION
    news = {"from_": "news@spam.example"}

    refused = [careless.attempt(f"r{n}@{domain}", **news) for n in range(5)]
    assert [message["status"] for message in refused] == ["bounced"] * 4 + ["queued"]
    assert detail(refused[0], "bounced")["scope"] == "sending_domain"
    held = [careless.send(f"h{n}@{domain}", **news)["id"] for n in range(30)]

    for sender in (careful, careless):  # the second sends from its other domain
        assert sender.attempt(f"ok@{domain}")["status"] == "delivered"
    assert "Google, because it refuses mail from this sending domain" in waiting_for(
        careless, held[-1]
    )
    assert history(careless.read(held[0])) == ["accepted"] and len(google.mail) == 7

    google.verdicts.clear()
    node.run("queue", "flush", "--account", careless.account.id)
    assert {careless.settled(id)["status"] for id in held} == {"delivered"}


def test_a_run_of_spam_verdicts_slows_only_that_accounts_stream(
    start_node, new_sender, google, domain
):
    node = start_node()
    careless, careful = new_sender(node), new_sender(node)
    careless.request("POST", "/v1/streams", json={"slug": "news", "name": "N"}).raise_for_status()
    google.verdicts[b"Subject: Pills"] = SPAM
    news = {"stream": "news", "subject": "Pills"}

    assert {careless.attempt(f"r{n}@{domain}", **news)["status"] for n in range(5)} == {"bounced"}
    held = careless.send(f"later@{domain}", **news)["id"]

    assert "several of this account's messages" in waiting_for(careless, held)
    for sender in (careful, careless):
        assert sender.attempt(f"ok@{domain}")["status"] == "delivered"
    assert careless.sdk.suppressions.list()["data"] == []


def test_a_hold_ends_by_itself(start_node, new_sender, google, domain):
    shop = new_sender(start_node(delivery={"retry_schedule": ["300ms"]}))
    google.verdicts[b"Subject"] = LOW_REPUTATION
    for n in range(5):
        shop.attempt(f"r{n}@{domain}")
    google.verdicts.clear()
    assert shop.settled(shop.send(f"later@{domain}")["id"])["status"] == "delivered"


@pytest.mark.parametrize(
    ("stage", "reply"),
    [
        ("MAIL", b"553 5.7.2 [TSS09] All messages from 192.0.2.1 will be permanently deferred"),
        ("RCPT", b"554 5.7.0 Blocked"),
        (".", b"550 5.7.1 The IP you're using to send mail is not authorized to send email"),
    ],
)
def test_a_block_suspends_the_source_and_spares_the_queue(live, mx, domain, stage, reply):
    mx.script[stage] = reply
    statuses = [live.attempt(f"r{n}@{domain}")["status"] for n in range(5)]
    assert statuses == ["bounced"] * 4 + ["queued"]
    assert "suspended because it refuses" in waiting_for(live, live.send(f"z@{domain}")["id"])


def test_a_busy_server_narrows_the_window(live, mx, domain):
    mx.script["RCPT"] = b"451 4.7.500 Server busy. Please try again later"
    for n in range(5):
        assert detail(live.attempt(f"r{n}@{domain}"), "deferred")["category"] == "rate_limit"
    assert "throttling" in waiting_for(live, live.send(f"z@{domain}")["id"])


def test_a_demand_for_starttls_after_it_failed_is_deferred(live, mx, domain, tls):
    mx.tls, mx.script["STARTTLS"] = tls, in_turn(b"454 4.7.0 TLS not available")
    mx.script["MAIL"] = lambda session: None if session.tls else b"530 Must issue a STARTTLS first"
    assert detail(live.attempt(f"a@{domain}"), "deferred")["category"] == "tls"
    assert live.attempt(f"b@{domain}")["status"] == "delivered"


def test_a_452_at_mail_leads_to_the_next_mx(live, dns, listen, domain):
    full, spare = listen({"MAIL": b"452 4.3.1 Insufficient system storage"}), listen()
    dns.route(domain, full.host, spare.host)
    message = live.attempt(f"a@{domain}")
    assert (message["status"], message["attempts"]) == ("delivered", 1)
    assert (len(full.sessions), len(spare.mail)) == (1, 1)


def test_a_server_with_only_rsa_key_exchange_gets_tls(live, mx, domain):
    trustme.CA().issue_cert("mx", key_type=trustme.KeyType.RSA).configure_cert(
        old := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    )
    old.maximum_version = ssl.TLSVersion.TLSv1_2
    old.set_ciphers("AES256-GCM-SHA384")
    mx.tls = old
    assert live.attempt(f"a@{domain}")["status"] == "delivered" and mx.mail[0].tls


def test_three_unexplained_days_suppress_unless_a_delivery_is_between(
    start_node, new_sender, database, mx, domain
):
    shop = new_sender(start_node())

    def day_with(*replies):
        database.query(
            "update statuses set updated_at = updated_at - interval '1 day'", triggers=False
        )
        for reply in replies:
            mx.script["RCPT"] = reply
            message = shop.attempt(f"a@{domain}")
        return message["suppressed"]

    no = b"550 Go away"
    days = [[no, no, no], [no], [None], [no], [b"552 5.2.2 Mailbox full"], [no], [no]]
    assert [day_with(*replies) for replies in days] == [False] * 6 + [True]
    assert (
        json.loads(shop.node.run("suppressions", "review", "--json").stdout)["suppressions"] == []
    )


def test_review_lists_and_lifts_what_todays_rules_would_not_suppress(
    start_node, new_sender, mx, domain
):
    shop = new_sender(node := start_node(delivery={"suppress": "every-5xx"}))
    replies = {"busy": b"554 5.2.122 Hourly limit", "odd": b"550 No", "gone": b"550 No such user"}
    for name, reply in replies.items():
        mx.script["RCPT"] = reply
        assert shop.attempt(f"{name}@{domain}")["suppressed"]
    shop.sdk.suppressions.create(address=f"manual@{domain}")

    def review(*options, **env):
        return json.loads(node.run("suppressions", "review", "--json", *options, env=env).stdout)

    def suppressed():
        return {row["address"].partition("@")[0] for row in shop.sdk.suppressions.list()["data"]}

    today = {"WAYBILL_DELIVERY__SUPPRESS": "dead-addresses"}
    assert review()["suppressions"] == []
    assert [row["rule"] for row in review(**today)["suppressions"]] == [
        "mailbox-rate-limit",
        "unexplained",
    ]
    assert suppressed() == {"busy", "odd", "gone", "manual"}
    assert review("--lift", **today)["lifted"] == 2 and suppressed() == {"gone", "manual"}


def test_an_operators_rule_decides_and_explain_agrees(start_node, new_sender, google, domain):
    rule = {"pattern": "code e42", "provider": "google", "category": "mailbox_unknown"}
    shop = new_sender(node := start_node(rules={"gone": rule}))
    google.script["RCPT"] = b"550 Code E42"

    bounce = detail(shop.attempt(f"a@{domain}"), "bounced")
    told = json.loads(node.run("explain", "550 Code E42", "--provider", "Google", "--json").stdout)

    assert (bounce["rule"], bounce["suppressed"]) == ("rules.gone", True)
    assert (told["rule"], told["suppresses"]) == ("rules.gone", True)
    assert "3 different days" in node.run("explain", "550 Code E42").stdout
    assert "not suppressed" in node.run("explain", "550 No such user", "--stage", "MAIL").stdout
    logged = "delays=0.1/0/1/430, dsn=4.7.0, status=deferred (host mx said: 421 4.7.0 Later)"
    assert json.loads(node.run("explain", logged, "--json").stdout)["code"] == 421
    assert "no reply code" in node.run("explain", "No such user", check=False).stderr


def test_a_smarthost_may_rewrite_unsigned_fields_and_fix_the_envelope(
    start_node, new_sender, dns, mx, domain
):
    relay = {"address": f"{mx.host}:{mx.port}", "tls": "none", "mail_from": "bounces@example.com"}
    relay["unsigned_fields"] = ["Date", "Message-ID"]
    shop = new_sender(
        start_node(smarthosts={"ses": relay}, destinations={"far.example": {"smarthost": "ses"}})
    )
    for to in ("far.example", domain):
        shop.attempt(f"a@{to}")

    def survives(mail):
        rewritten = mail.data.replace(b"\r\nMessage-ID: <", b"\r\nMessage-ID: <x")
        rewritten = rewritten.replace(b"\r\nDate: ", b"\r\nDate: (relayed) ")
        return dkim.verify(rewritten, dnsfunc=lambda name, timeout=5: dns.txt(name.decode()))

    relayed, direct = mx.mail
    assert (survives(relayed), survives(direct)) == (True, False)
    assert relayed.sender == "bounces@example.com" != direct.sender
