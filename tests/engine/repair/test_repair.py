"""Repair keeps the meaning, makes the message fit SMTP, and has nothing to do the second time."""

import re
from base64 import b64encode
from email import message_from_bytes, policy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from waybill_engine.errors import Refusal
from waybill_engine.mail import dkim
from waybill_engine.repair.fields import repair_fields
from waybill_engine.repair.log import RepairLog

FROM = b"From: app@example.com\r\n"
KEY = dkim.new_key()


def parsed(raw):
    return message_from_bytes(raw, policy=policy.default)


@pytest.mark.parametrize("ending", [b"\r\r\n", b"\r\r\r\n", b"\n", b"\r", b"\n\r", b"\r\n\r"])
def test_any_line_ending_counts_once_and_bcc_stays_private(submit, ending):
    lines = [
        b"Subject: Hi",
        FROM.strip(),
        b"Bcc: hidden@example.org",
        b"",
        b"One",
        b"",
        b"Two",
        b"",
    ]
    draft, sent = submit(ending.join(lines))
    assert sent.endswith(b"Subject: Hi\r\n" + FROM + b"\r\nOne\r\n\r\nTwo\r\n")
    assert draft.repairs == ("line_endings",)


@pytest.mark.parametrize(
    "raw",
    [
        FROM
        + b"Subject: a\r\nbroken line\r\nBcc: hidden@example.org,\r\n hidden@b.example\r\n\r\nx",
        FROM + b"Bcc: one@example.org,\r\nhidden@example.org\r\n\r\nx",
        FROM + b"    Bcc: hidden@example.org\r\n\r\nx",
        FROM + b"\xef\xbb\xbfBcc: hidden@example.org\r\n\r\nx",
        b"\r\n" + FROM + b"Bcc: hidden@example.org\r\n\r\nx",
        b"\xef\xbb\xbfBcc: hidden@example.org\r\n" + FROM + b"\r\nx",
        b"From app Thu Jan  1 00:00:00 2026\r\nBCC : hidden@example.org\r\n" + FROM + b"\r\nx",
    ],
)
def test_a_damaged_header_does_not_show_bcc(submit, raw):
    draft, sent = submit(raw)
    assert b"hidden" not in sent and sent.endswith(b"x\r\n") and draft.repairs


@pytest.mark.parametrize(
    ("field", "name", "text"),
    [
        ("Subject: Größe".encode(), "Subject", "Größe"),
        ("Subject: Größe".encode("latin-1"), "Subject", "Größe"),
        (b"Content-Type: text/plain; charset=koi8-r\r\nSubject: \xe4\xc1", "Subject", "Да"),
        ("Subject: =?utf-8?q?Gr=C3=B6?= ße".encode(), "Subject", "Grö ße"),
        ("To: Jörg <j@bücher.example>".encode(), "To", "Jörg <j@xn--bcher-kva.example>"),
        (b"Subject: " + b"x" * 2400, "Subject", "x" * 2400),
        (b"Subject: " + b"word " * 500 + b"end", "Subject", "word " * 500 + "end"),
        (b"Cc: " + b",".join([b"a@example.org"] * 99), "Cc", ", ".join(["a@example.org"] * 99)),
        (b"To: a@example.org\r\nTo: b@example.org", "To", "a@example.org, b@example.org"),
        ("Subject: Привет".encode()[:-1], "Subject", "Приве\ufffd"),
        ("Subject: 社員".encode("iso-2022-jp"), "Subject", "社員"),
        ("Reply-To: zoë@example.org".encode(), "Reply-To", '"zoë@example.org":;'),
        (b"Subject:\r\nSubject: two", "Subject", "two"),
        (b"Subject: one\r\nSubject: two", "Subject", "one"),
        (b"Subject : a\0b\r\n ", "Subject", "ab"),
        (b"Message-ID: 1@example.com", "Message-ID", "<1@example.com>"),
        (b"Message-ID:", "Message-ID", "<id@example.com>"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_repaired_field_reads_as_it_was_meant(submit, field, name, text):
    draft, sent = submit(FROM + field + b"\r\n\r\nx\r\n")
    assert parsed(sent).get_all(name) == [text] and sent.isascii()
    assert [repair.partition(":")[2] for repair in draft.repairs] == [name.lower()]


def test_a_line_break_in_a_subject_does_not_end_the_header(submit):
    draft, sent = submit(b"Subject: one\r\ntwo\r\nFrom: a@example.com\r\n\r\nx\r\n")
    assert (draft.subject, str(draft.sender), parsed(sent).get_content()) == (
        "one two",
        "a@example.com",
        "x\r\n",
    )


def test_a_link_straight_after_the_header_is_the_body(submit):
    assert submit(FROM + b"https://example.com/\r\n")[1].endswith(
        b"\r\n\r\nhttps://example.com/\r\n"
    )


def test_a_multiparts_8_bit_header_is_read_in_the_charset_of_its_text(submit):
    fields = b'Subject: \xe4\xc1\r\nContent-Type: multipart/mixed; boundary="\xfc"\r\n\r\n'
    body = b"--\xfc\r\nContent-Type: text/plain; charset=koi8-r\r\n\r\nx\r\n--\xfc--\r\n"
    draft, sent = submit(FROM + fields + body)
    assert (draft.subject, parsed(sent).get_body().get_content()) == ("Да", "x")


def test_only_an_address_under_smtputf8_keeps_a_header_8_bit(submit):
    raw = FROM + "To: zoë@example.org\r\n\r\nx\r\n".encode()
    draft, sent = submit(raw, smtputf8=True)
    assert sent.endswith(raw) and not draft.repairs


def test_only_the_part_that_does_not_fit_is_encoded(submit):
    fine = "--b\r\nContent-Type: text/plain; charset=utf-8\r\n\r\nGrüße \r\n--b\r\n".encode()
    page, data = "<p>é " * 600, bytes(range(256)) * 9
    draft, sent = submit(
        FROM
        + b"Content-Type: multipart/mixed; boundary=b\r\n\r\n"
        + fine
        + f"Content-Type: text/html; charset=utf-8\r\n\r\n{page}\r\n--b\r\n".encode()
        + b"Content-Type: image/png\r\nContent-Transfer-Encoding: base64\r\n\r\n"
        + b64encode(data)
        + b"\r\n--b\r\nContent-Type: message/rfc822\r\n\r\nSubject: in\r\n\r\n"
        + b"x" * 75
        + b"--b"
        + b" " * 1000
        + b"\r\n--b--\r\n"
    )
    _, html, image, enclosed = parsed(sent).iter_parts()
    assert fine in sent and draft.repairs == ("body_encoded",)
    assert (html.get_content(), image.get_content()) == (page, data)
    assert enclosed.get_content().get_content() == "x" * 75 + "--b" + " " * 1000


LINES = st.sampled_from(
    [
        *[FROM.strip(), b"From: root", b"To: a@example.org", b"Bcc: a@example.org", b"Date:"],
        *[b"Subject: ", b"Sender: a@example.com", b"References: ", b"X-Note : ", b"Cc: "],
        *[b"Content-Type: multipart/mixed; boundary=b", b"Content-Type: message/rfc822"],
        *[b"Content-Transfer-Encoding: base64", b"Content-Transfer-Encoding: quoted-printable"],
        *[b"Content-Type: text/plain; name=", b"", b"", b"--b", b"--b--", b" ", b"text"],
    ]
)
TAILS = st.sampled_from(
    [b"", b"", b"x" * 1200, b" " * 1200, b"a b," * 300, "é".encode() * 600, b"\0", b"\xff", b"=0A"]
) | st.binary(max_size=6)
ENDINGS = st.sampled_from([b"\r\n"] * 8 + [b"\n", b"\r", b"\r\r\n"])
MESSAGES = st.lists(st.tuples(LINES, TAILS, ENDINGS).map(b"".join), max_size=12).map(b"".join)


@settings(max_examples=500)
@given(MESSAGES)
def test_what_is_accepted_fits_smtp_verifies_and_needs_no_more_repair(submit, mailauth, raw):
    try:
        draft, sent = submit(raw)
    except Refusal as refusal:
        if refusal.field == "From":
            return
        raise
    *lines, rest = sent.split(b"\r\n")
    assert not rest and not any(len(line) > 998 or re.search(b"[\0\r\n]", line) for line in lines)
    assert submit(sent)[1] == sent
    (draft.subject or "").encode()

    header, _, body = sent.partition(b"\r\n\r\n")
    signature = dkim.Signer("example.com", "s", KEY).prepare(header, dkim.body_hash(body), 1)
    records = {"s._domainkey.example.com": f"v=DKIM1; p={dkim.public_key_text(KEY)}"}
    judgement = mailauth.judge(signature.completed(signature.sign()) + sent, records)
    assert judgement.signed_by == ["example.com"]


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\r\n")), max_size=4))
def test_text_with_a_long_line_decodes_to_what_was_submitted(submit, lines):
    body = "\r\n".join(["y" * 999, *lines, ""]).encode()
    assert parsed(submit(FROM + b"\r\n" + body)[1]).get_payload(decode=True) == body


FIELD_PARTS = [b" ", b"\t", b"\r\n ", b"\0", b"\v", b"\x1b$B", b"\xe9", b"<", b"a@b", b"x" * 990]


@given(
    st.sampled_from([b"Subject", b"Subject ", b"Message-ID", b"To"]),
    st.lists(st.lists(st.sampled_from(FIELD_PARTS), max_size=3), min_size=1, max_size=2),
)
def test_a_field_is_repaired_alike_whether_or_not_another_needs_repair(label, values):
    fields = [(label.strip().lower(), label + b":" + b"".join(parts)) for parts in values]
    alone, beside = RepairLog(), RepairLog()
    expected = repair_fields([*fields, (b"x", b"X : y")], b"", beside, smtputf8=False)
    assert repair_fields(fields, b"", alone, smtputf8=False) == expected[:-1]
    assert alone == beside[:-1]
