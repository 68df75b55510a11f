"""Our MIME writer and signer, judged by the standard library's parser and by dkimpy."""

import email
import email.header
import email.policy
import quopri
import re
from base64 import b64encode
from datetime import UTC, datetime

import dkim as dkimpy
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from waybill_engine.intake.from_json import draft_from_json
from waybill_engine.intake.request import AttachmentRequest, SendRequest
from waybill_engine.mail import dkim, headers, mime, parse
from waybill_engine.mail.addresses import Address
from waybill_engine.mail.mailboxes import Mailbox

SIGNER = dkim.Signer("example.com", "s", dkim.new_key())
RECORD = f"v=DKIM1; k=rsa; p={dkim.public_key_text(SIGNER.key)}".encode()

letters = st.characters(codec="utf-8", exclude_characters="\0")
awkward = st.sampled_from(["\r", "\n", "\r\n", " ", "\t", ".", "=", "é", "=?", "x" * 74, "y" * 999])
texts = st.lists(awkward | letters, max_size=30).map("".join)
lines = texts.map(lambda text: re.sub("[\r\n]", "", text)[:2000]).filter(bool)


def signed(header, body):
    unsigned = SIGNER.prepare(header, dkim.body_hash(body), 1)
    return unsigned.completed(unsigned.sign()) + header + b"\r\n" + body


def composed(**fields):
    request = SendRequest(sender="a@example.com", to="b@example.org", **fields)
    header, body, _ = draft_from_json(request).render(datetime.now(UTC), "id@example.com")
    return signed(header, body)


def verifies(raw):
    return dkimpy.verify(raw, dnsfunc=lambda name, timeout: RECORD)


def parsed(raw):
    return email.message_from_bytes(raw, policy=email.policy.default)


def assert_safe_for_any_relay(raw):
    assert raw.isascii() and raw.endswith(b"\r\n")
    for line in raw.split(b"\r\n"):
        assert len(line) <= 998 and b"\r" not in line and b"\n" not in line


@given(text=st.none() | texts, html=texts)
@example(text=None, html="")
@example(text=None, html="x" * 76)
@example(text=None, html="x" * 73 + "é")
@example(text="ends in space \t", html="<p>" + "x" * 5000 + "\r</p>\n \n")
def test_bodies_come_back_whole_with_their_line_breaks_normalised(text, html):
    raw = composed(text=text, html=html)
    assert_safe_for_any_relay(raw)
    assert verifies(raw)
    read = parse.parse_message(raw)
    for given_text, subtype, ours in ((text, "plain", read.text), (html, "html", read.html)):
        expected = given_text and re.sub("\r\n?", "\n", given_text)
        assert ours == expected
        if given_text is not None:
            assert parsed(raw).get_body([subtype]).get_content().replace("\r\n", "\n") == expected


@given(lines)
@example("日本語の件名" * 40)
@example("  spaced   out  ")
@example("=?utf-8?q?looks_encoded?=")
def test_a_subject_decodes_to_exactly_what_was_given(subject):
    raw = composed(subject=subject, text="")
    assert_safe_for_any_relay(raw)
    assert parsed(raw)["Subject"] == subject
    assert verifies(raw)


@given(st.text(letters, min_size=1, max_size=80))
def test_no_encoded_word_splits_a_character(name):
    field = headers.mailboxes("From", [Mailbox(name + "é", Address("a", "example.com"))])
    words = re.findall(r"=\?\S+\?=", field)
    assert "".join(email.header.decode_header(word)[0][0].decode() for word in words) == name + "é"
    assert max(map(len, words)) <= 75


@given(
    name=st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=255),
    content=st.binary(max_size=300),
)
@example(name="Übersicht für März " * 10 + ".pdf", content=b"")
def test_a_file_keeps_its_name_and_bytes(name, content):
    name = name.strip('"<>') or "file"  # the standard library takes these for quotes
    part = mime.compose("see file", None, [mime.Attachment(name, "application/pdf", content)])
    raw = f"{part.fields}\r\n".encode() + part.body
    assert_safe_for_any_relay(raw)
    [ours] = parse.parse_message(raw).attachments
    assert (ours.filename, ours.content) == (name, content)
    assert next(parsed(raw).iter_attachments()).get_content() == content


def test_inline_images_sit_beside_the_html_and_files_outside_it():
    logo = mime.Attachment("logo.png", "image/png", b"1", inline=True, cid="logo")
    part = mime.compose("a", "<p>a</p>", [mime.Attachment("a.pdf", "application/pdf", b"2"), logo])
    message = parsed(f"{part.fields}\r\n".encode() + part.body)
    assert [part.get_content_subtype() for part in message.walk()] == (
        "mixed alternative plain related html png pdf".split()
    )


def test_long_tokens_are_written_literally():
    url, reference = "https://example.com/u/" + "t" * 200, f"<{'r' * 120}@example.com>"
    raw = composed(text="", list_unsubscribe=url, headers={"References": f"{reference} " * 3})
    assert f"List-Unsubscribe: <{url}>\r\n".encode() in raw
    assert raw.count(reference.encode()) == 3
    assert verifies(raw)


@pytest.mark.parametrize(
    "field", ["From", "To", "Subject", "Reply-To", "List-Unsubscribe", "List-Unsubscribe-Post"]
)
def test_adding_a_field_breaks_the_signature(field):
    raw = composed(subject="s", text="t", list_unsubscribe="https://example.com/u")
    assert verifies(raw)
    assert not verifies(f"{field}: x@example.net\r\n".encode() + raw)


@given(st.lists(st.sampled_from([b" ", b"\t", b"\r\n", b"a", b"\xff", b"."]), max_size=20))
def test_any_white_space_is_canonicalised_as_dkimpy_does(pieces):
    text = b"".join(pieces)
    subject = text.replace(b"\r\n", b"\r\n x")
    header = (
        b"From: a@example.com\r\nSUBJECT:" + subject + b"\r\nReferences: 1\r\nReferences: 2\r\n"
    )
    assert verifies(signed(header, text + b"\r\n" if text else b""))


def with_file(name, content, content_type=None):
    file = AttachmentRequest(name, b64encode(content).decode(), content_type)
    raw = composed(text="See the file.", attachments=[file])
    assert_safe_for_any_relay(raw)
    assert verifies(raw)
    return raw


@given(
    st.lists(
        st.sampled_from([b" ", b"\t", b"\n", b"=", b".", b"\xe9", b"x", b"x" * 70]), max_size=30
    ).map(b"".join),
    st.booleans(),
)
@example(b"x" * 75 + b" \n", False)
@example(b"x" * 74 + b"\t\n", False)
@example(b"x" * 71 + b"\xe9 \nx", True)
def test_quoted_printable_lines_have_at_most_76_characters(text, end_softly):
    encoded = mime.quoted_printable(text, end_softly=end_softly).replace(b"\r\n", b"\n")

    assert quopri.decodestring(encoded) == text
    for line in encoded.split(b"\n"):
        assert len(line) <= 76
        assert re.fullmatch(rb"(?:[\t -<>-~]|=[0-9A-F]{2})*=?(?<![ \t])", line)


@given(st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=255))
@example("März.pdf")
@example("a" * 200 + ".pdf")
def test_a_client_without_rfc_2231_reads_the_name_too(name):
    name = name.strip('"<>') or "file"  # the standard library takes these for quotes
    part = mime.compose("a", None, [mime.Attachment(name, "application/pdf", b"")])
    _, file = email.message_from_bytes(f"{part.fields}\r\n".encode() + part.body).get_payload()

    assert " name*" not in file["Content-Type"].partition('name="')[0]
    assert str(email.header.make_header(email.header.decode_header(file.get_param("name")))) == name


@given(st.text(st.characters(categories=["L", "N", "P", "S"]) | st.just(" "), max_size=100))
@example("it's*")
def test_a_parameter_keeps_its_value(value):
    value = value.strip('"<> ')
    escaped = value.replace("\\", "\\\\").replace('"', '\\"')
    raw = with_file("a.bin", b"1", f'application/x-thing; note="{escaped}"')

    assert next(parsed(raw).iter_attachments())["Content-Type"].params["note"] == value


@pytest.mark.parametrize(
    ("method", "subtypes"),
    [
        ("METHOD:REQUEST\n", "mixed alternative plain calendar calendar"),
        ("METHOD:CANCEL\n", "mixed alternative plain calendar calendar"),
        ("METHOD:PUBLISH\n", "mixed plain calendar"),
        ("", "mixed plain calendar"),
    ],
)
def test_only_a_calendar_that_concerns_the_reader_is_an_alternative(method, subtypes):
    calendar = f"BEGIN:VCALENDAR\n{method}END:VCALENDAR\n".encode()
    parts = list(parsed(with_file("a.ics", calendar)).walk())

    assert [part.get_content_subtype() for part in parts] == subtypes.split()
    assert parts[-1].get_payload(decode=True) == calendar


@pytest.mark.parametrize("end", [b"", b"\r\n", b"\r\n\r\n"])
def test_a_seven_bit_message_is_enclosed_as_it_is(end):
    message = b"Subject: Inner\r\n\r\nText" + end
    raw = with_file("a.eml", message)

    assert next(parsed(raw).iter_attachments()).get_content()["Subject"] == "Inner"
    assert b"\r\n\r\n" + message + b"\r\n--=_" in raw


@pytest.mark.parametrize(
    "message",
    [
        b"",
        b"no header",
        b"A: 1\n\nLF\n",
        b"A: \xe9\r\n",
        b"A: \0\r\n",
        b"A: 1\r\n\r\n" + b"x" * 999,
    ],
)
def test_a_message_that_a_relay_would_change_goes_as_bytes(message):
    file = next(parsed(with_file("a.eml", message)).iter_attachments())

    assert (file.get_content_type(), file.get_content()) == ("application/octet-stream", message)


@pytest.mark.parametrize("value", ["é@example.com", f"é <{'a' * 2000}@example.com>"])
def test_a_custom_field_without_a_seven_bit_structure_still_arrives(value):
    raw = composed(text="", headers={"Disposition-Notification-To": value})

    assert_safe_for_any_relay(raw)
    assert parsed(raw)["Disposition-Notification-To"] == value
