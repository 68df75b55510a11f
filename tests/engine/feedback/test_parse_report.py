import base64
import quopri

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from waybill_engine.config.settings import DeliverySettings
from waybill_engine.failures.outcomes import suppresses
from waybill_engine.feedback.parse_report import read_returned

TOKEN = "abcdefghijklmnopqrstuvwxyz234567abcdefghijklmnopqr"
DAEMON = "From: MAILER-DAEMON@example.net\n"
PERSON = "From: reader@example.org\n"
ENCODERS = {"8bit": bytes, "base64": base64.encodebytes, "quoted-printable": quopri.encodestring}

quick = settings(max_examples=150, deadline=None, derandomize=True)


def part(kind, text, encoding="8bit"):
    body = ENCODERS[encoding](text.encode()).decode()
    return f"Content-Type: {kind}\nContent-Transfer-Encoding: {encoding}\n\n{body}"


def mail(header, *parts, kind="report"):
    body = "".join(f"--{kind}\n{text}\n" for text in parts)
    return f"{header}Content-Type: multipart/{kind}; boundary={kind}\n\n{body}--{kind}--\n"


def block(address="a@example.org", action="failed", status="5.1.1", said="550 No such user"):
    return (
        f"Final-Recipient: rfc822; {address}\nAction: {action}\nStatus: {status}\n"
        f"Diagnostic-Code: smtp; {said}\n"
    )


def dsn(*blocks, encoding="8bit"):
    status = "\n".join(["Reporting-MTA: dns; mx.example.net\n", *blocks])
    return mail(DAEMON, part("message/delivery-status", status, encoding))


def read(text, recipient=None):
    return read_returned(text.replace("\n", "\r\n").encode(), recipient).report


def is_dead(report):
    return report.permanent and suppresses(report.category, DeliverySettings())


@pytest.mark.parametrize("encoding", ENCODERS)
def test_a_status_part_is_read_in_any_encoding(encoding):
    assert read(dsn(block(), encoding=encoding)) == (
        *("failure", "dsn", ("mailbox_unknown", "recipient", "no-such-user"), True),
        *("5.1.1", 550, "550 No such user", "mx.example.net"),
    )


@pytest.mark.parametrize(
    ("status", "said", "category"),
    [
        ("5.7.1", "550 Refused for poor IP reputation", "reputation"),
        ("5.1.1", "550 Rate limit exceeded", "rate_limit"),
        ("5.1.0", "5.1.0 - Unknown address error 550-'5.7.1 Access denied'", "policy"),
        ("5.0.0", "550 Sender verify failed: unrouteable address", "sender"),
        ("5.0.0", "550 No (in reply to end of DATA command)", "content"),
        ("5.0.0", "503 No", "system"),
        ("4.4.7", "450 User unknown", "mailbox_unknown"),
    ],
)
def test_a_failure_that_is_no_refusal_of_the_address_suppresses_nobody(status, said, category):
    report = read(dsn(block(status=status, said=said)))
    assert report.category == category
    assert not is_dead(report)


@pytest.mark.parametrize("action", ["delayed", "delivered", "relayed", "expanded"])
def test_each_recipient_is_judged_by_its_own_block(action):
    both = dsn(block(action=action), block("b@example.org"))
    assert read(both, "A@example.org") is None
    assert is_dead(read(both, "b@example.org"))


def test_a_forwarding_target_counts_for_the_recipient():
    assert is_dead(read(dsn(block("elsewhere@example.com")), "a@example.org"))


def test_malformed_fields_lose_only_themselves():
    report = read(dsn("Final-Recipient: ?\nnonsense\nACTION : Failed (sorry)\nStatus: 5.1.1 (x)\n"))
    assert (report.status, is_dead(report)) == ("5.1.1", True)


@pytest.mark.parametrize(
    ("kind", "complains"), [("Abuse", True), ("not-spam", False), ("auth-failure", False)]
)
def test_only_an_objection_is_a_complaint(kind, complains):
    report = read(mail(PERSON, part("message/feedback-report", f"Feedback-Type: {kind}\n")))
    assert (report and report.kind) == ("complaint" if complains else None)


def test_an_original_under_the_fixed_subject_is_a_complaint():
    header = PERSON + "Subject: complaint about message from 192.0.2.1\n"
    assert (
        read(mail(header, part("message/rfc822", "To: a\n\nHi"), kind="mixed")).kind == "complaint"
    )


@pytest.mark.parametrize(
    "text",
    [
        PERSON + "Auto-Submitted: auto-replied\nSubject: Away\n\nMail is not delivered to me.",
        DAEMON + "Subject: Automatic reply: Undeliverable parcel\n\nBack on Monday.",
        DAEMON + "Subject: Your mail\n\nNot delivered so far. This is only a warning.",
        "From: postmaster@example.org\nSubject: Re: Hello\n\nWe saw 550 user unknown too.",
        "From: postmaster@example.org\nSubject: Hello\n\nThanks.\n> 550 user unknown",
        mail(
            PERSON, part("text/plain", "Look"), part("message/rfc822", dsn(block())), kind="mixed"
        ),
        PERSON + "Subject: Undeliverable\n\n" + block(),
    ],
)
def test_replies_and_warnings_are_no_bounce_whatever_they_quote(text):
    assert read(text) is None


def test_a_notice_in_words_is_read_for_the_recipient_and_without_the_original():
    notice = (
        f"{DAEMON}Auto-Submitted: auto-replied\nSubject: failure notice\n\nGiving up.\n\n"
        "<a@example.org>:\n552 Mailbox full\n\n<b@example.org>:\n550 Benutzer unbekannt\n\n"
        "--- Below this line is a copy of the message.\n\nAbout your rate limit\n"
    )
    assert read(notice, "a@example.org").category == "mailbox_full"
    assert is_dead(read(notice, "b@example.org"))


def test_words_that_give_no_reason_suppress_nobody():
    assert not is_dead(read(DAEMON + "Subject: Undeliverable\n\nSomething happened."))


@pytest.mark.parametrize("encoding", ENCODERS)
@pytest.mark.parametrize("kind", ["message/rfc822", "text/rfc822-headers", "text/plain"])
@pytest.mark.parametrize("field", ["X-Waybill-Ref: {}", "Return-Path: <{}@bounces.example.com>"])
def test_our_token_is_found_however_it_is_encoded_or_cased(field, kind, encoding):
    raw = mail(DAEMON, part(kind, field.format(TOKEN).upper() + "\n\n", encoding)).encode()
    assert read_returned(raw).tokens == [TOKEN]


def test_nesting_and_parts_past_the_limits_are_not_read():
    assert read(DAEMON + "Content-Type: message/rfc822\n\n" * 50_000) is None
    status = part("message/delivery-status", block())
    assert read(mail(DAEMON, *[part("text/plain", "a")] * 50, status))
    assert read(mail(DAEMON, *[part("text/plain", "a")] * 500, status)) is None


@quick
@given(st.binary() | st.text().map(str.encode), st.integers(0, 400), st.integers(1, 600))
def test_a_damaged_report_gives_bounded_storable_text(noise, at, times):
    raw = dsn(block()).encode()
    for text in read_returned(raw[:at] + noise * times + raw[at:]).report or ():
        if isinstance(text, str):
            assert len(text) <= 1000
            assert b"\0" not in text.encode()


@quick
@given(st.text(), st.sampled_from([dsn(block()), block(), "550 User unknown"]))
def test_nothing_enclosed_makes_a_persons_mail_a_report(words, enclosed):
    parts = part("text/plain", words, "base64"), part("message/rfc822", enclosed)
    assert read(mail(PERSON, *parts, kind="mixed")) is None


@pytest.mark.parametrize("address", ["", "<a@example.org>: "])
def test_exchange_onlines_access_denied_means_an_unknown_recipient(address):
    said = f"550 5.4.1 {address}Recipient address rejected: Access denied"
    assert read(dsn(block(status="5.4.1", said=said))).category == "mailbox_unknown"


@pytest.mark.parametrize(
    "said",
    [
        "554 5.2.122 The recipient is over their limit for the hour",
        "550 5.1.1 User unknown (in reply to MAIL FROM command)",
        "554 Invalid address (in reply to end of DATA command)",
    ],
)
def test_a_report_follows_the_same_rules_as_a_live_reply(said):
    status = f"Action: failed\nStatus: 5.0.0\nDiagnostic-Code: smtp; {said}\n"
    report = read_returned(f"Content-Type: message/delivery-status\n\n{status}".encode()).report
    assert report.permanent and not suppresses(report.category, DeliverySettings())
