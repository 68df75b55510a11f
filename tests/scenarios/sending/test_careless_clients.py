"""Mail as printers, cron jobs and PHP write it arrives at a plain MX, with valid signatures."""

import re
import ssl

import pytest

from rig.sender import detail, notes
from rig.waiting import wait_for

FROM = b"From: orders@shop.example.com\r\n"
SIGNERS = ["shop.example.com", "operator.example.net"]


@pytest.fixture
def relay(shop, dns, listen, domain, mailauth):
    """Submit a message. Give it as it arrived at an MX with no extensions, and its record."""
    mx = listen(extensions=())
    dns.route(domain, mx.host)

    def relay(raw):
        with shop.node.smtp("submission") as client:
            client.login("anyone", shop.account.key)
            client.mail(shop.address)
            client.rcpt(f"a@{domain}")
            code, reply = client.data(raw)
        assert code == 250, reply
        message = shop.settled(re.search(rb"msg_[\w-]+", reply)[0].decode())
        assert message["status"] == "delivered" and message["recordIntact"]
        mail = mx.mail[-1]
        tags = [
            dict(re.findall(r"\b([sd])=([\w.-]+);", f))
            for f in mail.parsed.get_all("DKIM-Signature")
        ]
        names = [f"{each['s']}._domainkey.{each['d']}" for each in tags]
        judgement = mailauth.judge(mail.data, {name: dns.txt(name).decode() for name in names})
        assert judgement == ([shop.address], SIGNERS)
        assert max(map(len, mail.data.split(b"\r\n"))) <= 998
        return mail, message

    return relay


@pytest.mark.parametrize(
    ("raw", "subject", "text", "repair"),
    [
        (
            (b"Subject: Hi\r\n" + FROM + b"Bcc: b@example.org\r\n\r\nx\r\n").replace(
                b"\r", b"\r\r"
            ),
            "Hi",
            "x",
            "line_endings",
        ),
        (FROM + "Subject: Größe\r\n\r\nx\r\n".encode(), "Größe", "x", "field_encoded:subject"),
        (
            b"From: orders@shop.example.com <orders@shop.example.com>\r\n\r\nx\r\n",
            None,
            "x",
            "from_rewritten",
        ),
        (FROM + b"Subject: Hi\r\nDear reader\r\n", "Hi", "Dear reader", "blank_line"),
        (b"Subject: Hi\r\n\r\nx\r\n", "Hi", "x", "from_envelope"),
        (FROM + b"\r\n" + b"x" * 2400 + b"\r\n", None, "x" * 2400, "body_encoded"),
        (
            FROM + b"Subject: " + b"x" * 2400 + b"\r\n\r\nx\r\n",
            "x" * 2400,
            "x",
            "field_folded:subject",
        ),
    ],
    ids=["CR CR LF", "umlaut", "bare name", "no blank line", "no From", "long line", "long field"],
)
def test_it_is_repaired_before_signing_and_the_repair_is_on_record(
    relay, raw, subject, text, repair
):
    mail, message = relay(raw)
    assert (mail.parsed["Subject"], mail.parsed.get_content().strip()) == (subject, text)
    assert b"b@example.org" not in mail.data and mail.data.isascii()
    assert detail(message, "accepted")["repairs"] == [repair]


def test_we_sign_no_other_domains_sender_and_no_other_accounts_feedback_id(relay):
    mail, message = relay(
        FROM + b"Sender: ceo@example.net\r\nFeedback-ID: a:1234567:waybill\r\n\r\n"
    )
    assert mail.parsed["Sender"] is None and b"1234567:" not in mail.data
    assert len(mail.parsed.get_all("Feedback-ID")) == 1
    repairs = detail(message, "accepted")["repairs"]
    assert repairs == ["field_removed:feedback-id", "field_removed:sender"]

    mail, _ = relay(FROM + b"Sender: desk@shop.example.com\r\n\r\n")
    assert mail.parsed["Sender"] == "desk@shop.example.com"


def test_an_8_bit_body_goes_to_an_mx_without_8bitmime_with_a_note(relay):
    mail, message = relay(FROM + "\r\nGrüße\r\n".encode())
    assert mail.data.endswith("Grüße\r\n".encode()) and "not offer 8BITMIME" in notes(message)


def test_one_received_field_is_added_without_the_clients_address(relay):
    (received,) = relay(FROM + b"\r\nx\r\n")[0].parsed.get_all("Received")
    assert "(Waybill)" in received and "127.0.0.1" not in received


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_log_says_why_a_client_with_only_tls_1_0_is_refused(shop):
    old = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    old.check_hostname, old.verify_mode = False, ssl.CERT_NONE
    old.set_ciphers("ALL:@SECLEVEL=0")
    old.minimum_version = old.maximum_version = ssl.TLSVersion.TLSv1
    client = shop.node.smtp("submission")
    with pytest.raises(ssl.SSLError):
        client.starttls(context=old)
    client.close()
    wait_for(lambda: "older than TLS 1.2" in shop.node.log, "the reason in the log")
