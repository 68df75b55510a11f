"""What is asked for in a send is what arrives."""

import re
from email.utils import parsedate_to_datetime
from hashlib import sha256

import dkim
import pytest
from posthaste import types

from rig.sender import detail, history

TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z")


def signature_holds(data, dns):
    return dkim.verify(data, dnsfunc=lambda name, timeout=5: dns.txt(name.decode()))


def addresses(header):
    return [address.addr_spec for address in header.addresses]


def test_a_send_is_acknowledged_with_202_and_an_id(live, mx, domain):
    response = live.request("POST", "/v1/emails", json=live.draft(f"a@{domain}"))

    assert (response.status_code, response.json()["status"]) == (202, "queued")
    assert re.fullmatch(r"msg_[\w-]{22}", response.json()["id"], re.ASCII)


def test_a_delivered_message_reads_back_in_the_shape_the_sdk_expects(live, mx, domain):
    sent = live.send(f"a@{domain}", tags=["receipt", "eu"], metadata={"order": "1042"})
    live.settled(sent["id"])

    message = live.sdk.messages.get(sent["id"])

    assert message.keys() >= types.Message.__annotations__.keys()
    assert message["content"].keys() >= types.MessageContent.__required_keys__
    assert message["waybill"][0].keys() >= types.WaybillEntry.__required_keys__ | {"id"}
    assert history(message) == ["accepted", "attempted", "delivered"]
    assert TIME.fullmatch(message["createdAt"]) and TIME.fullmatch(message["updatedAt"])
    expected = {
        "id": sent["id"],
        "accountId": live.account.id,
        "from": "orders@example.com",
        "to": f"a@{domain}",
        "subject": "Your order",
        "status": "delivered",
        "attempts": 1,
        "smtp": {"code": 250, "message": "2.0.0 Ok: queued"},
        "tags": ["receipt", "eu"],
        "metadata": {"order": "1042"},
        "stream": "transactional",
        "replayOf": None,
        "queue": None,
        "recordIntact": True,
    }
    assert {key: message[key] for key in expected} == expected


def test_every_field_reaches_the_receiver_under_a_valid_signature(live, mx, domain, dns):
    unsubscribe = f"<https://example.com/unsubscribe?token={'t' * 120}>"
    message = live.attempt(
        f"Accounts Payable <Payable@{domain}>",
        from_="Büro Versand <orders@example.com>",
        subject="Grüße: your order is on its way ✓",
        text="Plain façade",
        html="<p>Rich façade</p>",
        reply_to="support@example.net",
        headers={"X-Order": "1042"},
        list_unsubscribe=unsubscribe,
        stream="transactional",
    )

    (mail,) = mx.mail
    parsed = mail.parsed
    assert mail.recipient == f"Payable@{domain}"
    assert parsed["From"].addresses[0].display_name == "Büro Versand"
    assert parsed["To"].addresses[0].display_name == "Accounts Payable"
    assert parsed["Subject"] == "Grüße: your order is on its way ✓"
    assert addresses(parsed["Reply-To"]) == ["support@example.net"]
    assert parsed["X-Order"] == "1042"
    assert unsubscribe.encode() in mail.data
    assert parsed["Message-ID"] and parsedate_to_datetime(parsed["Date"])
    assert parsed.get_body(["plain"]).get_content().strip() == "Plain façade"
    assert parsed.get_body(["html"]).get_content().strip() == "<p>Rich façade</p>"
    assert mail.data.isascii() and "SMTPUTF8" not in mail.parameters
    assert signature_holds(mail.data, dns)
    assert not signature_holds(b"Subject: Another\r\n" + mail.data, dns)
    content = message["content"]
    assert (content["text"], content["html"]) == ("Plain façade", "<p>Rich façade</p>")
    assert (content["replyTo"], content["headers"]) == ("support@example.net", {"X-Order": "1042"})


@pytest.mark.parametrize(
    "text",
    [".\n..\n.leading dot\n.", "lone\rCR and lone\nLF", "x" * 5000, "ends in space \t\n\n\n"],
    ids=["dots", "lone line ends", "long line", "white space"],
)
def test_raw_content_is_the_very_bytes_that_the_receiver_got(live, mx, domain, dns, text):
    message = live.attempt(f"a@{domain}", text=text)

    (mail,) = mx.mail
    assert message["content"]["raw"].encode() == mail.data
    assert detail(message, "accepted")["contentSha256"] == sha256(mail.data).hexdigest()
    assert mail.parsed.get_content().split() == text.split()
    assert all(re.fullmatch(rb"[^\r\n]{0,998}", line) for line in mail.data.split(b"\r\n"))
    assert signature_holds(mail.data, dns)


def test_each_recipient_gets_a_copy_that_shows_to_and_cc_but_never_bcc(live, mx, domain, dns):
    to, cc, bcc = [f"a@{domain}", f"b@{domain}"], [f"c@{domain}"], [f"hidden@{domain}"]

    sent = live.send(to, cc=cc, bcc=bcc)

    assert [(copy["to"], copy["kind"]) for copy in sent["emails"]] == list(
        zip(to + cc + bcc, ["to", "to", "cc", "bcc"], strict=True)
    )
    for copy in sent["emails"]:
        message = live.settled(copy["id"])
        assert (message["to"], message["status"]) == (copy["to"], "delivered")
        assert detail(message, "accepted")["groupId"] == sent["groupId"]
    assert sorted(mail.recipient for mail in mx.mail) == to + cc + bcc
    for mail in mx.mail:
        assert (addresses(mail.parsed["To"]), addresses(mail.parsed["Cc"])) == (to, cc)
        assert b"hidden@" not in mail.data and "Bcc" not in mail.parsed
        assert signature_holds(mail.data, dns)


def test_an_address_named_twice_gets_one_copy(live, mx, domain):
    sent = live.send([f"a@{domain}", f"b@{domain}"], cc=[f"A@{domain.upper()}"])

    assert [copy["to"] for copy in sent["emails"]] == [f"a@{domain}", f"b@{domain}"]


def test_each_copy_has_its_own_return_path_at_the_bounce_domain(live, mx, domain):
    for copy in live.send([f"a@{domain}", f"b@{domain}"])["emails"]:
        live.settled(copy["id"])

    assert len({mail.sender for mail in mx.mail}) == 2
    for mail in mx.mail:
        local_part, _, host = mail.sender.partition("@")
        assert host == "bounces.example.com"
        assert len(local_part) <= 64 and local_part == local_part.lower()
        assert mail.parsed["X-Waybill-Ref"].strip() in local_part


def test_attached_and_inline_files_arrive_unchanged(live, mx, domain, dns):
    report, logo = bytes(range(256)) * 4000, b"\x89PNG\r\n\x1a\n\x00\r\n.\r\n"
    name = "Übersicht für das vierte Quartal, mit sämtlichen Anhängen und Erläuterungen.pdf"
    inline = {"disposition": "inline", "cid": "logo"}

    message = live.attempt(
        f"a@{domain}",
        html='<img src="cid:logo">',
        attachments=[
            {"filename": name, "content_type": "application/pdf", "content": report},
            {"filename": "logo.png", "content_type": "image/png", "content": logo} | inline,
        ],
    )

    (mail,) = mx.mail
    parts = {part.get_content_type(): part for part in mail.parsed.walk()}
    attached, image = parts["application/pdf"], parts["image/png"]
    assert (attached.get_filename(), attached.get_content()) == (name, report)
    assert attached.get_content_disposition() == "attachment"
    assert (image["Content-ID"], image.get_content()) == ("<logo>", logo)
    assert image in parts["multipart/related"].get_payload()
    assert signature_holds(mail.data, dns)
    assert {
        (file["filename"], file["contentType"], file["disposition"], file["cid"], file["sizeBytes"])
        for file in message["content"]["attachments"]
    } == {
        (name, "application/pdf", "attachment", None, len(report)),
        ("logo.png", "image/png", "inline", "logo", len(logo)),
    }


def test_the_largest_allowed_send_is_delivered(sandbox):
    file = {"filename": "part.bin", "content_type": "application/octet-stream"}

    message = sandbox.attempt(
        "a@example.org",
        tags=[f"tag-{n}" for n in range(10)],
        attachments=[file | {"content": bytes(2**20)}] * 10,
    )

    assert message["status"] == "delivered"


def test_fifty_recipients_are_allowed(sandbox):
    sent = sandbox.send([f"r{n}@example.org" for n in range(50)])

    assert len({copy["id"] for copy in sent["emails"]}) == 50
