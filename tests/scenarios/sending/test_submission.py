"""Mail from applications that speak SMTP."""

import json
import re
import shutil
import smtplib
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from email.message import EmailMessage

import dkim
import pytest

from rig import exim, postfix
from rig.mailauth import NODE_TOOLS
from rig.sender import detail
from rig.waiting import TIMEOUT, wait_for

NODEMAILER = NODE_TOOLS / "node_modules/nodemailer"
FROM = b"From: Shop <orders@shop.example.com>\r\n"
BODY = "Grüße aus Köln \r\n.a dot\r\n".encode()
LETTER = FROM + b"Subject: Hi\r\nContent-Type: text/plain; charset=utf-8\r\n\r\n" + BODY


@pytest.fixture
def client(shop):
    with shop.node.smtp("submission") as client:
        client.login("anyone", shop.account.key)
        yield client


@pytest.fixture
def arrival(shop, mx, dns):
    """Wait for the mail, and check both of its signatures and its record."""

    def wait():
        (mail,) = wait_for(lambda: mx.mail, "the mail")
        signers = [
            re.search(r"d=(\S+);", field)[1] for field in mail.parsed.get_all("DKIM-Signature")
        ]
        assert signers == ["shop.example.com", "operator.example.net"]
        for n in (0, 1):
            assert dkim.DKIM(mail.data).verify(n, lambda name, timeout=5: dns.txt(name.decode()))
        (row,) = shop.sdk.messages.list(to=mail.recipient)["data"]
        assert shop.settled(row["id"])["recordIntact"]
        return mail

    return wait


def submit(client, raw, *recipients):
    assert client.mail("app@example.net")[0] == 250
    for recipient in recipients:
        assert client.rcpt(recipient)[0] == 250
    code, text = client.data(raw)
    return code, text.decode()


def ids(reply):
    assert reply[0] == 250, reply
    return re.findall(r"msg_[\w-]+", reply[1])


def test_smtplib_submits_over_starttls(shop, arrival, domain):
    with shop.node.smtp("submission") as client:
        client.starttls()
        client.login("anyone", shop.account.key)
        client.sendmail(shop.address, f"a@{domain}", LETTER, ["BODY=8BITMIME"])
    mail = arrival()
    assert mail.data.endswith(LETTER) and "BODY=8BITMIME" in mail.parameters
    assert mail.parsed["Date"] and mail.parsed["Message-ID"] and mail.parsed["Feedback-ID"]
    assert shop.account.key not in shop.node.log


@pytest.mark.skipif(not shutil.which("swaks"), reason="swaks is not installed")
def test_swaks_submits(shop, arrival, domain):
    options = {
        "--server": f"127.0.0.1:{shop.node.smtp_port('submission')}",
        "--auth": "LOGIN",
        "--auth-user": "anyone",
        "--auth-password": shop.account.key,
        "--from": shop.address,
        "--to": f"a@{domain}",
        "--data": "-",
    }
    command = ["swaks", "--tls", "--pipeline", *(word for pair in options.items() for word in pair)]
    subprocess.run(command, input=LETTER, check=True, timeout=TIMEOUT)
    assert LETTER in arrival().data


@pytest.mark.skipif(not NODEMAILER.exists(), reason=f"there is no {NODEMAILER}")
def test_nodemailer_submits(shop, arrival, domain):
    transport = {
        "host": "127.0.0.1",
        "port": shop.node.smtp_port("submission"),
        "requireTLS": True,
        "tls": {"rejectUnauthorized": False},
        "auth": {"user": "anyone", "pass": shop.account.key},
    }
    mail = {"envelope": {"from": shop.address, "to": f"a@{domain}"}, "raw": LETTER.decode()}
    script = f"require('nodemailer').createTransport({json.dumps(transport)})"
    script += f".sendMail({json.dumps(mail)})"
    subprocess.run(["node", "-e", script], cwd=NODEMAILER.parents[1], check=True, timeout=TIMEOUT)
    assert arrival().data.endswith(LETTER)


@pytest.mark.skipif(
    bool(postfix.why_unavailable()) or not postfix.SASLPASSWD.exists(),
    reason="it needs root, Postfix and SASL",
)
def test_postfix_relays_to_us(shop, arrival, domain):
    login = {
        "smtp_tls_security_level": "encrypt",
        "smtp_sasl_auth_enable": "yes",
        "smtp_sasl_security_options": "noanonymous",
        "smtp_sasl_password_maps": f"static:anyone:{shop.account.key}",
    }
    with postfix.relay(shop.node.smtp_port("submission"), connections=1, overrides=login) as relay:
        with smtplib.SMTP(relay.host, relay.port, "client.example.net") as client:
            client.sendmail(shop.address, f"a@{domain}", LETTER, ["BODY=8BITMIME"])
        assert arrival().data.endswith(LETTER)


@pytest.mark.skipif(bool(exim.why_unavailable()), reason=str(exim.why_unavailable()))
def test_exim_relays_to_us_in_chunks(shop, arrival, domain):
    body = BODY + (b"." * 70 + b"\r\n") * 3000
    port, trusted = shop.node.smtp_port("submission"), "127.200.0.9"
    log = exim.send(LETTER.replace(BODY, body), shop.address, f"a@{domain}", port, trusted)
    assert re.search(r' K C="250 2.0.0 Ok: queued as', log), log  # K stands for CHUNKING
    assert arrival().data.endswith(b"\r\n\r\n" + body)


def test_chunks_are_repaired_so_that_nothing_in_them_ends_the_message_later(
    shop, client, arrival, domain
):
    client.mail("app@example.net")
    client.rcpt(f"a@{domain}")
    first, last = LETTER + b"one\r", b"\n.\r\nRSET\n.\nQUIT\r.\rno line end"
    client.send(b"BDAT %d\r\n%bBDAT %d LAST\r\n%b" % (len(first), first, len(last), last))
    assert client.getreply()[0] == 250
    code, text = client.getreply()
    (id,) = ids((code, text.decode()))
    repaired = b"one|.|RSET|.|QUIT|.|no line end|".replace(b"|", b"\r\n")
    assert arrival().data.endswith(LETTER + repaired)
    assert detail(shop.read(id), "accepted")["repairs"] == ["line_endings"]


ODD = (
    FROM + b"sUbJeCt:  odd\r\n\t fold \r\nDate: today\r\nMessage-ID: <1@x>\r\n\r\n\xe9\xff \r\n\r\n"
)
LARGE = LETTER + (b"x" * 70 + b"\r\n") * 10_000


@pytest.mark.parametrize(
    ("sent", "kept"),
    [
        (b"Bcc: hidden@example.org,\r\n more@example.org\r\n" + ODD, ODD),
        (FROM, FROM + b"\r\n"),
        (LARGE, LARGE),
    ],
    ids=["odd", "no body", "large"],
)
def test_the_bytes_are_kept(shop, client, arrival, domain, sent, kept):
    (id,) = ids(submit(client, sent, f"a@{domain}"))
    mail = arrival()
    assert "repairs" not in detail(shop.read(id), "accepted")
    assert mail.data.endswith(kept) and b"hidden@" not in mail.data
    assert len(mail.parsed.get_all("Date")) == len(mail.parsed.get_all("Message-ID")) == 1


def test_our_fields_set_tags_and_stream_and_go_no_further(shop, client, arrival, domain):
    fields = b"X-Waybill-Tags: receipt, eu\r\nx-waybill-tag: b\r\nX-Waybill-Stream: News\r\n"
    (id,) = ids(submit(client, fields + LETTER, f"a@{domain}"))
    message = shop.read(id)
    assert (message["tags"], message["stream"]) == (["receipt", "eu", "b"], "news")
    assert re.findall(rb"(?im)^x-waybill-(\w+)", arrival().data) == [b"Ref"]


def test_a_message_composed_again_under_one_key_is_sent_once(shop, client, mx, domain):
    def send(text):
        message = EmailMessage()
        message["From"], message["X-Waybill-Idempotency-Key"] = shop.address, domain
        message.set_content(text)
        message.add_alternative("<p>Hi</p>", subtype="html")
        return submit(client, message.as_string(), f"a@{domain}", f"b@{domain}")

    first, again, other = send("Hi"), send("Hi"), send("Bye")
    assert len(ids(first)) == 2 and ids(first) == ids(again) and "already queued" in again[1]
    assert other[0] == 550 and "conflict" in other[1]


@pytest.mark.parametrize(
    ("raw", "code", "cause"),
    [
        (b"From: a@unverified.example.net\r\n\r\n", 550, "domain_not_verified"),
        (b"Subject: from the envelope\r\n\r\n", 550, "example.net is not a verified domain"),
        (b"From: ceo@example.net\r\n" + LETTER, 553, "one From"),
        (b"From: ceo@shop.example .com\r\n\r\n", 553, "not one address"),
        (b"X-Waybill-Stream: absent\r\n" + LETTER, 550, "unknown_stream"),
        (b"X-Waybill-Steam: news\r\n" + LETTER, 550, "X-Waybill-Steam"),
        (b"X-Waybill-Tags: " + b"t," * 11 + b"\r\n" + LETTER, 550, "X-Waybill-Tags"),
        (b"Received: by x\r\n" * 51 + LETTER, 550, "loop"),
        (LARGE * 2, 552, "1000000"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_refusal_names_its_cause_and_the_session_goes_on(client, mx, domain, raw, code, cause):
    answer, text = submit(client, raw, f"a@{domain}")
    assert answer == code and cause in text
    assert ids(submit(client, LETTER, f"a@{domain}"))


def test_bad_and_suppressed_recipients_are_refused_one_by_one(shop, client, domain):
    shop.request("POST", "/v1/suppressions", json={"address": f"gone@{domain}"}).raise_for_status()
    client.mail("")
    assert [client.rcpt(to)[0] for to in (f"Gone@{domain}", "nobody", f"a@{domain}")] == [
        550,
        553,
        250,
    ]
    client.send(f"RCPT TO:<zoë@{domain}>\r\n".encode("latin-1"))
    assert client.getreply()[0] == 553


def test_only_a_key_or_a_trusted_network_may_submit(shop, arrival, domain):
    with shop.node.smtp("submission") as stranger:
        with pytest.raises(smtplib.SMTPAuthenticationError, match="535"):
            stranger.login("anyone", "wb_live_wrong")
        assert stranger.mail(shop.address)[0] == 530
    with shop.node.smtp("submission", source="127.200.0.7") as trusted:
        trusted.sendmail(shop.address, f"a@{domain}", LETTER)
    assert arrival().data.endswith(LETTER)


def test_revoking_a_key_ends_its_use_in_an_open_session(shop):
    key = json.loads(shop.node.run("keys", "create", "--account", "shop", "--json").stdout)
    with shop.node.smtp("submission") as client:
        client.login("anyone", key["key"])
        shop.node.run("keys", "revoke", key["id"])
        wait_for(lambda: client.rset() and client.mail("")[0] == 530, "the key to be refused")


def test_logins_past_the_limit_get_421_until_one_leaves(shop):
    def connect():
        try:
            client = stack.enter_context(shop.node.smtp("submission"))
            client.login("anyone", shop.account.key)
            return client
        except smtplib.SMTPConnectError as error:
            refusals.append(error.smtp_code)

    with ExitStack() as stack:
        refusals = []
        clients = [wait_for(connect, "a connection") for _ in range(20)]
        assert connect() is None and set(refusals) == {421}
        clients[0].quit()
        wait_for(connect, "the freed connection")


def test_sessions_that_submit_at_once_are_all_served(shop, mx, domain):
    def session(number):
        with shop.node.smtp("submission") as client:
            client.login("anyone", shop.account.key)
            for copy in range(5):
                client.sendmail("a@example.com", f"r{number}-{copy}@{domain}", LETTER)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(session, range(8)))

    wait_for(lambda: len(mx.mail) == 40, "all the mail")
