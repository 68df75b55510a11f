"""What the adapters do with requests as they are on the wire, and SMTP with providers' fields."""

import json
from base64 import b64encode
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

import httpx
import pytest

SENDGRID, SES = "/compat/sendgrid/v3/mail/send", "/compat/ses/v2/email/outbound-emails"


def personalizations(*people, **more):
    content = [{"type": "text/plain", "value": "Dear -name-, -name--name--names-."}]
    return {
        "personalizations": people,
        "from": {"email": "orders@example.com"},
        "content": content,
    } | more


def test_each_personalization_has_its_own_values_which_are_not_searched_again(
    mover, arrived, domain
):
    people = [
        {
            "to": [{"email": f"a@{domain}", "name": 'Doe, "A"'}],
            "substitutions": {"-name-": "-names-"},
        },
        {
            "to": [{"email": f"b@{domain}"}],
            "substitutions": {"-name-": "B\r\nBcc: x", "-names-": 2},
        },
    ]
    mail = personalizations(
        *people, subject="To -name-", tracking_settings={"x": {"enable": False}}
    )

    assert mover.request("POST", SENDGRID, json=mail).status_code == 202

    first, second = arrived(2)
    assert first["To"].addresses[0].display_name == 'Doe, "A"'
    assert first.get_content().strip() == "Dear -names-, -names--names--names-."
    assert (second["Subject"], second["Bcc"]) == ("To B Bcc: x", None)
    assert second.get_content().strip().endswith("x2.")


@pytest.mark.parametrize(
    ("more", "field"),
    [
        ({"asm": {"group_id": 1}}, "asm"),
        (
            {"tracking_settings": {"open_tracking": {"enable": True}}},
            "tracking_settings.open_tracking",
        ),
        ({"content": [{"type": "text/x-amp-html", "value": "x"}]}, "content.0.type"),
        ({"surprise": 1}, "surprise"),
        ({"template_id": "d-unknown"}, "content"),
        ({"template_id": "d-unknown", "content": []}, "template_id"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(mover, domain, more, field):
    mail = personalizations({"to": [{"email": f"a@{domain}"}]}, **more)

    refused = mover.request("POST", SENDGRID, json=mail)

    assert (refused.status_code, refused.json()["errors"][0]["field"]) == (400, field)
    assert mover.sdk.messages.list(search=domain)["data"] == []


def test_a_request_is_taken_whole_or_not_at_all(host, new_sender):
    sender = new_sender(host, test=True)
    host.run("accounts", "limit", sender.account.name, "--daily", "5")
    people = [{"to": [{"email": f"r{n}@example.org"}]} for n in range(3)]
    sandbox = {"mail_settings": {"sandbox_mode": {"enable": True}}}

    def status(*people, **more):
        return sender.request("POST", SENDGRID, json=personalizations(*people, **more)).status_code

    assert status(*people, {"to": [{"email": "nobody"}]}) == 400
    assert [status(*people, **sandbox), status(*people), status(*people)] == [200, 202, 429]
    assert len(sender.sdk.messages.list()["data"]) == 3 and status(*people[:2]) == 202


def test_a_permissive_resend_batch_names_its_bad_messages(mover, arrived, domain):
    batch = [mover.draft(f"a@{domain}"), mover.draft(f"b@{domain}", **{"from": "a@other.example"})]
    path, permissive = "/compat/resend/emails/batch", {"x-batch-validation": "permissive"}

    strict = mover.request("POST", path, json=batch)
    answer = mover.request("POST", path, json=batch, headers=permissive).json()

    assert strict.status_code == 403 and strict.json()["message"].startswith("1.from")
    assert (len(answer["data"]), answer["errors"][0]["index"], len(arrived())) == (1, 1, 1)


def test_a_large_file_may_come_as_a_list_of_numbers(mover, arrived, domain):
    file = bytes(range(256)) * 2000
    mail = mover.draft(f"a@{domain}", attachments=[{"filename": "a.pdf", "content": list(file)}])

    mover.request("POST", "/compat/resend/emails", json=mail).raise_for_status()

    assert next(arrived()[0].iter_attachments()).get_content() == file


def test_ses_credentials_need_a_right_and_fresh_signature_and_open_nothing_else(
    host, logins, domain
):
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    simple = {"Subject": {"Data": "Hi"}, "Body": {"Text": {"Data": "Sent."}}}
    people = {
        "FromEmailAddress": "orders@example.com",
        "Destination": {"ToAddresses": [f"a@{domain}"]},
    }
    body, login = json.dumps(people | {"Content": {"Simple": simple}}).encode(), logins.good

    def answer(path=SES, secret=login["secret"], sent=body, age=timedelta(0)):
        request = AWSRequest("POST", host.url + path, data=body)
        with patch("botocore.auth.get_current_datetime", lambda: datetime.now(UTC) - age):
            SigV4Auth(Credentials(login["id"], secret), "ses", "mars-1").add_auth(request)
        reply = httpx.post(
            request.url, content=sent, headers=dict(request.headers), trust_env=False
        )
        return reply.headers.get("x-amzn-errortype", reply.status_code)

    assert answer() == 200
    wrong = answer(secret="x"), answer(sent=body + b" "), answer(age=timedelta(minutes=6))
    assert set(wrong) == {"InvalidSignatureException"}
    assert answer("/v1/emails") == 401
    assert host.request("POST", SES, login["id"], content=body).status_code == 403
    assert login["secret"] not in host.log


def raw_message(domain, *fields):
    head = [
        "From: orders@example.com",
        f'To: "A, b: c" (team): a@{domain};',
        f"Bcc: b@{domain}",
        *fields,
    ]
    return "\n".join([*head, "Subject: Raw", "", "Sent.", ""]).encode()


def test_raw_mime_goes_to_the_recipients_that_it_names_or_that_are_given(mover, arrived, domain):
    raw = raw_message(domain, "X-Waybill-Metadata-orderId: 17")
    as_json = {"raw": b64encode(raw).decode(), "to": f"c@{domain}", "tags": ["t"]}

    sent = mover.request("POST", "/v1/emails/raw", content=raw).raise_for_status().json()
    other = mover.request("POST", "/v1/emails/raw", json=as_json).raise_for_status().json()

    assert [each["to"] for each in sent["emails"]] == [f"a@{domain}", f"b@{domain}"]
    assert [mail["Bcc"] for mail in arrived(3)] == [None] * 3
    stored = mover.read(other["id"])
    assert (stored["tags"], stored["metadata"]) == (["t"], {"orderId": "17"})


def submit(mover, raw, to):
    with mover.node.smtp("submission") as client:
        client.login("any", mover.account.key)
        client.mail("orders@example.com")
        client.rcpt(to)
        return client.data(raw.replace(b"\n", b"\r\n"))


@pytest.mark.parametrize(
    ("fields", "stream", "tags"),
    [
        (['X-SMTPAPI: {"category": "t", "to": [],\n "unique_args": {"Order": 17}}'], None, ["t"]),
        (["X-SES-CONFIGURATION-SET: news", "X-SES-MESSAGE-TAGS: Order=17, "], "news", []),
        (["X-PM-Message-Stream: outbound", "X-PM-Tag: t", "X-PM-Metadata-Order: 17"], None, ["t"]),
    ],
)
def test_providers_fields_are_read_and_kept_from_recipients(
    mover, arrived, domain, fields, stream, tags
):
    code, reply = submit(mover, raw_message(domain, *fields), f"a@{domain}")

    stored = mover.read(reply.split()[-1].decode())
    assert (code, stored["stream"], stored["tags"]) == (250, stream or "transactional", tags)
    assert stored["metadata"] == {"Order": "17"}
    assert not [name for name in arrived()[0] if name.startswith(("X-SMTP", "X-SES", "X-PM"))]


@pytest.mark.parametrize(
    ("field", "named"),
    [
        ('X-SMTPAPI: {"to": ["x@example.org"]}', b"X-SMTPAPI.to"),
        ('X-SMTPAPI: {"sub": {"-a-": ["b"]}}', b"X-SMTPAPI.sub"),
        ('X-SMTPAPI: {"filters": {"footer": {"settings": {"enable": 1}}}}', b"filters.footer"),
        ("X-SMTPAPI: {", b"not valid JSON"),
        ("X-PM-TrackOpens: true", b"X-PM-TrackOpens"),
    ],
)
def test_a_field_that_cannot_be_honoured_refuses_its_message(mover, domain, field, named):
    code, reply = submit(mover, raw_message(domain, field), f"a@{domain}")

    assert code // 100 == 5 and named in reply


def test_a_used_key_refuses_a_longer_batch_whole(mover, domain):
    batch, key = [mover.draft(f"r{n}@{domain}") for n in range(3)], {"Idempotency-Key": domain}

    answers = [
        mover.request("POST", "/compat/resend/emails/batch", json=some, headers=key)
        for some in (batch[:2], batch, batch[:2])
    ]

    assert [each.status_code for each in answers] == [200, 409, 200]
    assert answers[0].json() == answers[2].json()
    assert len(mover.sdk.messages.list(search=domain)["data"]) == 2


def test_a_variable_named_content_is_no_attachment(mover, arrived, domain):
    declared = [{"name": "content"}]
    mover.sdk.templates.create(slug=domain, name="A", text="{{ content }}", variables=declared)
    template = {"id": domain, "variables": {"content": [1, 2]}}
    mail = {"from": mover.address, "to": f"a@{domain}", "template": template}
    mail["attachments"] = [{"filename": "a.bin", "content": [1, 2]}]

    mover.request("POST", "/compat/resend/emails", json=mail).raise_for_status()

    (sent,) = arrived()
    assert sent.get_body().get_content().strip() == "12"
    assert next(sent.iter_attachments()).get_content() == b"\1\2"


def test_links_are_filled_in_and_one_click_is_never_invented(mover, arrived, domain):
    content = [{"type": "text/plain", "value": "{{ unsubscribe_url }}"}]
    fields = {"X-Waybill-Stream": "news", "List-Unsubscribe": "<https://example.com/settings>"}
    mail = personalizations({"to": [{"email": f"a@{domain}"}]}, content=content, headers=fields)

    mover.request("POST", SENDGRID, json=mail).raise_for_status()

    (sent,) = arrived()
    assert sent.get_content().startswith("https://mail.example.com/u/")
    assert "settings" in sent["List-Unsubscribe"] and sent["List-Unsubscribe-Post"] is None
