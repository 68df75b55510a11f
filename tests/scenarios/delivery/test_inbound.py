"""What comes back: bounces, complaints, mail for the postmaster, and unsubscribes."""

import pytest

from rig import postfix
from rig.receiver import Gate
from rig.returned_mail import arf, dsn, post
from rig.sender import detail, history
from rig.waiting import wait_for

FEEDBACK = "fbl@operator.example.net"


def suppressions_of(shop, domain):
    rows = shop.request("GET", "/v1/suppressions", params={"search": domain}).json()["data"]
    return [(row["address"], row["reason"], row["stream"]) for row in rows]


def state_of(shop, id):
    message = shop.read(id)
    assert message["recordIntact"], message["recordProblem"]
    return message["status"], history(message)[2:]


@pytest.fixture
def sent(shop, mx, domain):
    return shop.attempt(f"a@{domain}")["id"], mx.mail[0]


@pytest.mark.skipif(bool(postfix.why_unavailable()), reason=str(postfix.why_unavailable()))
def test_a_bounce_by_postfix_bounces_its_message_and_suppresses(
    shop, dns, domain, new_address, smtp_port
):
    dns.route(domain, host := new_address())
    refusing = {
        "transport_maps": f"inline:{{ {{{domain} = error:5.1.1 unknown user}} }}",
        "smtpd_reject_unlisted_recipient": "no",
    }
    inbound = shop.node.smtp_port("inbound")
    with postfix.relay(inbound, connections=1, host=host, port=smtp_port, overrides=refusing):
        id = shop.send(f"a@{domain}")["id"]
        shop.after(id, "delivered")
        bounce = detail(shop.after(id, "bounced"), "bounced")

    status, events = state_of(shop, id)
    assert (status, sorted(events)) == ("bounced", ["bounced", "delivered", "suppressed"])
    assert (bounce["report"], bounce["category"]) == ("dsn", "mailbox_unknown")
    assert suppressions_of(shop, domain) == [(f"a@{domain}", "hard_bounce", None)]


def test_a_repeated_bounce_counts_once_and_against_our_own_recipient(shop, sent, domain):
    id, mail = sent
    for to in (mail.sender.upper(), mail.sender):
        post(shop, to, dsn(f"forwarded@{domain}"))
    assert state_of(shop, id) == ("bounced", ["delivered", "bounced", "suppressed"])
    assert suppressions_of(shop, domain) == [(f"a@{domain}", "hard_bounce", None)]


def test_a_full_mailbox_bounces_without_suppressing(shop, sent, domain):
    id, mail = sent
    post(shop, mail.sender, dsn(mail.recipient, status="5.2.2", words="552 5.2.2 Mailbox full"))
    assert state_of(shop, id) == ("bounced", ["delivered", "bounced"]) and not suppressions_of(
        shop, domain
    )


@pytest.mark.parametrize("at_feedback_address", [False, True])
def test_a_complaint_is_final(shop, sent, domain, at_feedback_address):
    id, mail = sent
    for _ in range(2):
        post(shop, FEEDBACK if at_feedback_address else mail.sender, arf(mail.data))
    post(shop, mail.sender, dsn(mail.recipient))

    assert state_of(shop, id) == ("complained", ["delivered", "complained", "suppressed"])
    assert shop.request("DELETE", f"/v1/suppressions/a@{domain}").is_client_error
    assert suppressions_of(shop, domain) == [(f"a@{domain}", "complaint", "transactional")]
    refusal = shop.request("POST", "/v1/emails", json=shop.draft(f"a@{domain}"))
    assert refusal.json()["error"]["type"] == "suppressed"


def test_forged_unmatched_and_harmless_mail_changes_nothing(shop, sent, domain):
    id, mail = sent
    token = mail.parsed["X-Waybill-Ref"]
    forged = token[:40] + ("b" if token[40] == "a" else "a") + token[41:]
    with shop.node.smtp("inbound") as client:
        client.ehlo()
        client.mail("")
        assert client.rcpt(f"{forged}@bounces.example.com")[0] == 550
    post(shop, FEEDBACK, arf(mail.data.replace(token.encode(), forged.encode())))
    post(shop, FEEDBACK, dsn(mail.recipient))
    post(shop, mail.sender, dsn(mail.recipient, "delayed", "4.4.1", "451 4.4.1 Still trying"))
    post(shop, mail.sender, b"Auto-Submitted: auto-replied\r\nSubject: Away\r\n\r\nBack soon.\r\n")
    assert state_of(shop, id) == ("delivered", ["delivered"]) and not suppressions_of(shop, domain)


@pytest.mark.parametrize("reply", [b"250 2.0.0 Ok", b"451 4.3.0 Later"])
def test_a_bounce_that_beats_the_reply_stands(shop, mx, domain, reply):
    mx.script["."] = gate = Gate(reply)
    id = shop.send(f"a@{domain}")["id"]
    wait_for(lambda: gate.arrivals, "the final dot")
    post(shop, mx.mail[0].sender, dsn(f"a@{domain}"))
    assert state_of(shop, id)[0] == "bounced"
    gate.open()
    assert shop.after(id, "delivered", "deferred")["queue"] is None
    assert state_of(shop, id)[0] == "bounced"
    assert shop.request("GET", "/v1/account/verify").json()["intact"]


def test_nothing_is_relayed_even_for_a_trusted_network(shop, sent):
    token = sent[1].parsed["X-Waybill-Ref"]
    others = ["a@example.org", "postmaster@example.org", f"x{token}@example.org", ""]
    others += ["a%example.org@bounces.example.com", "@bounces.example.com:a@example.org"]
    with shop.node.smtp("inbound", source="127.200.0.7") as client:
        client.ehlo()
        assert not client.has_extn("auth")
        client.mail(shop.address)
        assert {client.docmd(f"RCPT TO:<{to}>")[0] for to in others} == {550}
        assert client.docmd("DATA")[0] == 554


def test_mail_for_the_postmaster_is_forwarded_and_its_hop_counted(shop, dns, listen):
    dns.route("desk.example.net", (operator := listen()).host)
    letter = b"From: someone@example.org\r\nSubject: Hello\r\n\r\nAbout your mail.\r\n"
    for to in ("Postmaster", "abuse@bounces.example.com", "postmaster@mta.example.com"):
        post(shop, to, letter)
    wait_for(lambda: len(operator.mail) == 3, "the forwarded mail")
    for mail in operator.mail:
        assert mail.recipient == "ops@desk.example.net" and mail.data.endswith(letter)
        assert "mta.example.com" in mail.parsed["Received"] and not mail.parsed["DKIM-Signature"]


def test_one_click_unsubscribes_from_the_stream_alone(shop, mx, domain):
    id = shop.attempt(to := f"a@{domain}", stream="news")["id"]
    fields = mx.mail[0].parsed
    assert fields["List-Unsubscribe-Post"] == "List-Unsubscribe=One-Click"
    path = fields["List-Unsubscribe"].removeprefix("<https://mail.example.com").removesuffix(">")

    assert "<button" in shop.node.request("GET", path).text
    assert shop.node.request("POST", f"/u/{fields['X-Waybill-Ref']}").status_code == 404
    assert not suppressions_of(shop, domain)
    assert shop.node.request("POST", path, data={"List-Unsubscribe": "One-Click"}).is_success
    assert shop.node.request(
        "POST", path, files={"List-Unsubscribe": (None, "One-Click")}
    ).is_success

    assert suppressions_of(shop, domain) == [(to, "unsubscribe", "news")]
    assert state_of(shop, id) == ("delivered", ["delivered", "suppressed"])
    refusal = shop.request("POST", "/v1/emails", json=shop.draft(to, stream="news"))
    assert refusal.json()["error"]["type"] == "suppressed"
    assert shop.attempt(to)["status"] == "delivered"
    assert "List-Unsubscribe" not in mx.mail[1].parsed


def test_a_submission_names_the_recipient_who_unsubscribed(shop, mx, domain):
    shop.attempt(f"a@{domain}", stream="news")
    token = mx.mail[0].parsed["List-Unsubscribe"].strip("<>").rpartition("/")[2]
    shop.node.request("POST", f"/u/{token}").raise_for_status()
    with shop.node.smtp("submission", source="127.200.0.7") as client:
        client.ehlo()
        client.mail("")
        client.rcpt(f"a@{domain}")
        client.rcpt(f"b@{domain}")
        code, text = client.data(f"From: {shop.address}\nX-Waybill-Stream: news\n\nNews.\n")
    assert code == 250 and f"a@{domain}: not sent, suppressed (unsubscribe)" in text.decode()


def test_a_senders_own_unsubscribe_link_is_kept(shop, mx, domain):
    shop.attempt(f"a@{domain}", stream="news", list_unsubscribe="<https://example.com/out>")
    assert mx.mail[0].parsed.get_all("List-Unsubscribe") == ["<https://example.com/out>"]
