"""The providers' own SDKs, and Anymail over them, with only a base URL and a key changed."""

import json
import os
import subprocess
import sys
from base64 import b64encode
from email.message import EmailMessage
from pathlib import Path

import pytest

from rig import mailauth
from rig.sender import history

FILE = bytes(range(256))
FROM, SUBJECT = "orders@example.com", "Grüße"
HERE = Path(__file__).parent


def ses_client(service, url, login):
    import boto3
    from botocore.config import Config

    return boto3.client(
        service,
        "eu-west-1",
        endpoint_url=f"{url}/compat/ses",
        aws_access_key_id=login["id"],
        aws_secret_access_key=login["secret"],
        config=Config(retries={"total_max_attempts": 1}, proxies={}),
    )


def by_resend(url, login, to):
    import resend

    resend.api_key, resend.api_url = login["key"], f"{url}/compat/resend"
    attachments = [{"filename": "a.bin", "content": list(FILE)}]
    try:
        resend.Emails.send(
            {
                "from": FROM,
                "to": to,
                "subject": SUBJECT,
                "text": "Sent.",
                "attachments": attachments,
            }
        )
    except resend.exceptions.ResendError as error:
        return type(error).__name__


def by_sendgrid(url, login, to):
    from python_http_client.exceptions import HTTPError
    from sendgrid import SendGridAPIClient
    from sendgrid.helpers.mail import Attachment, Mail

    mail = Mail(FROM, to, SUBJECT, plain_text_content="Sent.")
    mail.attachment = Attachment(b64encode(FILE).decode(), "a.bin")
    try:
        answer = SendGridAPIClient(login["key"], f"{url}/compat/sendgrid").send(mail)
    except HTTPError as error:
        return type(error).__name__
    assert answer.status_code == 202 and answer.headers["X-Message-Id"].startswith("msg_")
    return None


def by_ses(service, url, login, to):
    client, mail = ses_client(service, url, login), EmailMessage()
    mail["From"], mail["Subject"] = FROM, SUBJECT
    mail.set_content("Sent.")
    mail.add_attachment(FILE, "application", "octet-stream", filename="a.bin")
    simple = {
        "Subject": {"Data": SUBJECT},
        "Body": {"Text": {"Data": "Sent."}},
        "Attachments": [{"FileName": "a.bin", "RawContent": FILE}],
    }
    try:
        if service == "ses":
            sent = client.send_raw_email(RawMessage={"Data": bytes(mail)}, Destinations=[to])
        else:
            people = {"FromEmailAddress": FROM, "Destination": {"ToAddresses": [to]}}
            sent = client.send_email(**people, Content={"Simple": simple})
    except client.exceptions.ClientError as error:
        return error.response["Error"]["Code"]
    assert sent["MessageId"].startswith("msg_")
    return None


PYTHON = {
    "resend": by_resend,
    "sendgrid": by_sendgrid,
    "ses2": lambda *arguments: by_ses("sesv2", *arguments),
    "ses1": lambda *arguments: by_ses("ses", *arguments),
}
SES2 = "UnrecognizedClientException", "BadRequestException", "TooManyRequestsException"
SES1 = "InvalidClientTokenId", "InvalidParameterValue", "Throttling"
# For a bad key, a bad address and a rate limit.
ERRORS = {
    "python resend": ("InvalidApiKeyError", "ValidationError", "RateLimitError"),
    "python sendgrid": ("UnauthorizedError", "BadRequestsError", "TooManyRequestsError"),
    "python ses2": SES2,
    "python ses1": SES1,
    "node resend": ("invalid_api_key", "validation_error", "rate_limit_exceeded"),
    "node sendgrid": ("401 null", "400 personalizations.0.to.0", "429 null"),
    "node ses2": SES2,
    "node ses1": SES1,
    "anymail resend": ("403", "422", "429"),
    "anymail sendgrid": ("401", "400", "429"),
    "anymail amazon_ses": SES2,
}


def answers_of(kind, requests):
    """Node and Django each run in a process of their own."""
    if kind == "python":
        return [PYTHON[r["client"]](r["url"], r["login"], r["to"]) or "sent" for r in requests]
    if kind == "node" and (reason := mailauth.why_unavailable()):
        pytest.skip(reason)
    command = (
        ["node", HERE / "clients.cjs"]
        if kind == "node"
        else [sys.executable, HERE / "anymail_site.py"]
    )
    environment = {"PATH": os.environ["PATH"], "NODE_PATH": f"{mailauth.NODE_TOOLS}/node_modules"}
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    done = subprocess.run(command, input=lines, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.parametrize("name", ERRORS)
def test_a_client_sends_signed_mail_and_raises_its_own_errors(host, logins, arrived, domain, name):
    kind, client = name.split()
    good, bad = f"a@{domain}", "a@no..such"
    tries = [(logins.good, good), (logins.wrong, good), (logins.good, bad), (logins.limited, good)]
    if kind == "anymail":  # it refuses that address by itself
        tries[2] = logins.good, f"{'a' * 70}@{domain}"

    requests = [
        {"client": client, "url": host.url, "login": login, "to": to} for login, to in tries
    ]

    assert answers_of(kind, requests) == ["sent", *ERRORS[name]]
    (mail,) = arrived()
    (file,) = mail.iter_attachments()
    assert (mail["Subject"], file.get_filename(), file.get_content()) == (SUBJECT, "a.bin", FILE)


@pytest.mark.parametrize("format", ["resend", "sendgrid"])
def test_anymails_views_give_the_right_signals_and_the_sdk_verifies_the_calls(
    host, new_sender, endpoint, format
):
    sender, wanted = new_sender(host, test=True), ["delivered", "bounced", "complained"]
    hook = {"url": endpoint.url, "format": format, "eventTypes": wanted}
    made = sender.request("POST", "/v1/webhooks", json=hook).raise_for_status().json()
    send = {"client": format, "url": host.url, "login": {"key": sender.account.key}}
    names = ("ann", "bounce", "complaint")
    assert answers_of("anymail", [send | {"to": f"{n}@example.org"} for n in names]) == ["sent"] * 3
    endpoint.request(4)

    secret = made["verificationKey"] or made["signingSecret"]
    calls = [{"body": each.body.decode(), "headers": each.headers} for each in endpoint.requests]
    forged = calls[0] | {"body": calls[0]["body"].replace("example.org", "example.net")}
    *heard, refused = answers_of(
        "anymail", [{"client": format, "secret": secret, **call} for call in [*calls, forged]]
    )

    assert refused == "refused"
    assert sorted((each["recipient"], each["type"], each["reason"]) for each in heard) == [
        ("ann@example.org", "delivered", None),
        ("bounce@example.org", "bounced", "bounced" if format == "resend" else None),
        ("complaint@example.org", "complained", None),
        ("complaint@example.org", "delivered", None),
    ]
    assert {(*each["tags"], each["metadata"]["order"]) for each in heard} == {("receipt", "17")}
    for request in endpoint.requests:
        assert is_verified_by_the_sdk(format, secret, request.body.decode(), request.headers)


def is_verified_by_the_sdk(format, secret, body, headers):
    if format == "sendgrid":
        from sendgrid.helpers.eventwebhook import EventWebhook

        signed = (headers[f"x-twilio-email-event-webhook-{n}"] for n in ("signature", "timestamp"))
        return EventWebhook(secret).verify_signature(body, *signed)
    import resend

    given = {name: headers[f"svix-{name}"] for name in ("id", "timestamp", "signature")}
    resend.Webhooks.verify({"payload": body, "headers": given, "webhook_secret": secret})
    return True


def test_resends_sdk_schedules_once_reads_and_cancels_every_copy(host, mover, domain):
    import resend

    resend.api_key, resend.api_url = mover.account.key, f"{host.url}/compat/resend"
    mail = {"from": f"Shop <{FROM}>", "to": f"a@{domain}", "cc": f"b@{domain}", "html": "<p>Hi"}
    mail |= {"subject": "Soon", "scheduled_at": "in 1 hour", "tags": [{"name": "n", "value": "1"}]}

    first, again = (resend.Emails.send(mail, {"idempotency_key": domain})["id"] for _ in range(2))
    read = resend.Emails.get(first)
    resend.Emails.cancel(first)

    assert first == again and (read["last_event"], read["cc"]) == ("scheduled", [f"b@{domain}"])
    assert (read["html"], read["tags"]) == (mail["html"], mail["tags"])
    copies = mover.sdk.messages.list(search=domain)["data"]
    assert [each["status"] for each in copies] == ["rejected"] * 2
    with pytest.raises(resend.exceptions.ResendError, match="Idempotency-Key"):
        resend.Emails.send(mail | {"subject": "Other"}, {"idempotency_key": domain})


def test_ses_takes_a_form_with_lists_and_a_configuration_set(host, mover, logins, arrived, domain):
    client = ses_client("ses", host.url, logins.good)
    send = {
        "Source": f"=?utf-8?q?J=C3=BCrgen?= <{FROM}>",
        "Destination": {"ToAddresses": [], "BccAddresses": [f"a@{domain}", f"b@{domain}"]},
        "Message": {"Subject": {"Data": "1 + 1 & more"}, "Body": {"Html": {"Data": "é" * 40_000}}},
        "Tags": [{"Name": "order", "Value": "17"}],
    }

    stored = mover.read(client.send_email(**send, ConfigurationSetName="news")["MessageId"])

    assert [mail["To"] for mail in arrived(2)] == [f"a@{domain}", f"b@{domain}"]
    assert (stored["stream"], stored["metadata"]) == ("news", {"order": "17"})
    assert (stored["subject"], stored["content"]["html"]) == ("1 + 1 & more", "é" * 40_000)
    with pytest.raises(client.exceptions.ConfigurationSetDoesNotExistException):
        client.send_email(**send, ConfigurationSetName="gone")
    with pytest.raises(client.exceptions.ClientError, match="ReturnPath"):
        client.send_email(**send, ReturnPath=FROM)


def test_a_suppressed_recipient_is_accepted_and_rejected_on_record(host, mover, logins, mx, domain):
    mover.sdk.suppressions.create(to := f"a@{domain}")

    assert by_sendgrid(host.url, logins.good, to) is None

    (listed,) = mover.sdk.messages.list(to=to)["data"]
    assert history(mover.settled(listed["id"])) == ["accepted", "rejected"] and not mx.mail
