"""Reading a stored message back, whatever it holds."""

import email.policy
import time
import tracemalloc
from base64 import b64encode
from email.message import EmailMessage

import msgspec
import pytest
import webencodings
from hypothesis import given
from hypothesis import strategies as st

from waybill_engine.mail import charsets, parse, structure
from waybill_engine.mail.parse import decoded_field, find_attachment, parse_message

PICTURE = b"Content-Type: image/png\r\nContent-Disposition: inline\r\n\r\nPNG"


def multipart(subtype, *parts, boundary=None):
    boundary = boundary or subtype.encode()
    header = b"Content-Type: multipart/%s; boundary=%s\r\n\r\n" % (subtype.encode(), boundary)
    body = b"".join(b"--%s\r\n%s\r\n" % (boundary, part) for part in parts)
    return header + body + b"--%s--" % boundary


def text(body, subtype=b"plain", charset=b"utf-8"):
    return b"Content-Type: text/%s; charset=%s\r\n\r\n%s" % (subtype, charset, body)


def nested(depth, inner):
    opening = b"Content-Type: multipart/mixed; boundary=b%d\r\n\r\n--b%d\r\n"
    closings = (b"\r\n--b%d--" % n for n in reversed(range(depth)))
    return b"".join([*(opening % (n, n) for n in range(depth)), inner, *closings])


@pytest.mark.parametrize(
    ("label", "codec", "words"),
    [
        ("windows-31j", "cp932", "①髙橋"),
        ("Shift_JIS", "cp932", "①髙橋"),
        ("cp932", "cp932", "①髙橋"),
        ("gb2312", "gbk", "朱镕基"),
        ("gbk", "gb18030", "𠀀€"),
        ("ks_c_5601-1987", "cp949", "똠방"),
        ("iso-8859-1", "cp1252", "“5 €”"),
        ("iso-8859-8-i", "iso8859-8", "שלום"),
        ("iso-2022-jp", "iso2022_jp_ext", "日本ｶﾅ"),
        ("iso-2022-kr", "iso2022_kr", "한국"),
        ("hz-gb-2312", "hz", "中文"),
        ("utf-7", "utf-7", "Grüße"),
        ("unicode-1-1-utf-7", "utf-7", "Grüße"),
        ("utf-16", "utf-16", "Grüße"),
        ("ibm850", "cp850", "Grüße"),
        ("us-ascii", "utf-8", "Grüße"),
        ("punycode", "utf-8", "Grüße"),
        ("unknown-8bit", "utf-8", "Grüße"),
    ],
)
def test_a_charset_reads_alike_in_a_body_a_field_and_a_file_name(label, codec, words):
    data = words.encode(codec)
    word = f"=?{label}?b?{b64encode(data).decode()}?="
    file = f"Content-Type: a/b; name*={label}''%{data.hex('%')}\r\n\r\n".encode()
    body = text(data, charset=f"{label} (a comment)".encode())

    read = parse_message(f"X-A: {word}\r\n {word}\r\n".encode() + multipart("mixed", body, file))

    assert (read.text, read.attachments[0].filename) == (words, words)
    assert (read.headers, read.not_shown) == ({"X-A": words * 2}, [])


def test_every_label_decodes_every_byte_to_sound_text():
    data = bytes(range(256)) + b"+2AA-\x1b.J\x1bN\0"
    for label in [*webencodings.LABELS, "utf-7", "iso-2022-jp-2", "hex", "idna", "\0", "\udc80"]:
        assert charsets.decode(data, label).encode()


def test_utf_16_follows_its_byte_order_mark():
    assert charsets.decode("\ufeffä".encode("utf-16-be"), "UTF-16") == "ä"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("=?utf-8?q?=C3?= =?UTF-8?q?=A4?=", "ä"),
        ("a =?utf-8*de?b?w6Q?= b", "a ä b"),
        ("=?utf-8?q?a?=\u3000=?utf-8?q?b?=", "a\u3000b"),
        ("=?utf-8?b?a?=", "=?utf-8?b?a?="),
        ("=?utf-7?q?+2AA-?=", "=?utf-7?q?+2AA-?="),
        ("a\r\n b", "a b"),
    ],
)
def test_encoded_words_are_decoded(value, expected):
    assert decoded_field(value) == expected


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("filename*=utf-8''a.pdf; filename*0=b.pdf", "a.pdf"),
        ("filename=Marz.pdf; filename*=utf-8'de'M%C3%A4rz.pdf", "März.pdf"),
        ("filename*2=%41.pdf; filename*1*=%A4; filename*0*=utf-8''%C3", "ä%41.pdf"),
        ('filename*0="=?utf-8?q?M=C3"; filename*1="=A4rz?="', "März"),
        ("filename*=utf-8''%3D%3Futf-8%3Fq%3Fa%3F%3D", "=?utf-8?q?a?="),
        ('filename="März; voilà"', "März; voilà"),
        ("filename=a (1).pdf", "a (1).pdf"),
        ("filename*=a%0D%0Ab%00", "a  b"),
        (f"filename*{'9' * 5000}=a", "attachment"),
    ],
    ids=lambda value: value[:30],
)
def test_a_file_name_is_read_in_every_form(given, name):
    read = parse_message(f"Content-Disposition: attachment; {given}\r\n\r\nx".encode())

    assert [(file.filename, file.content) for file in read.attachments] == [(name, b"x")]


def test_text_continues_after_a_picture_and_earlier_ids_still_work():
    raw = multipart("mixed", text(b"one"), PICTURE, text(b"two"), PICTURE)

    read = parse_message(raw)

    assert read.text == "one\ntwo"
    assert [file.position for file in read.attachments] == [0, 2]
    assert find_attachment(raw, lambda position: position == 1).content == b"two"


def test_versions_of_one_text_and_resources_are_not_joined():
    frame = b"Content-ID: <frame>\r\n" + text(b"frame", b"html")
    page = multipart("related", text(b"<p>1", b"html"), PICTURE, text(b"<p>2", b"html"), frame)
    versions = multipart("alternative", text(b"plain"), text(b"again"), page)

    read = parse_message(multipart("mixed", versions, text(b"footer")))

    assert (read.text, read.html) == ("plain\nfooter", "<p>1\n<p>2")
    assert [file.content for file in read.attachments] == [b"again", b"PNG", b"frame"]


def test_an_enclosed_message_keeps_its_bytes_and_does_not_hide_later_files():
    inner = b"Subject:  a\r\n\tb \r\n" + multipart("digest", *[b""] * 6000)
    plain = b"Content-Type: message/rfc822\r\n\r\n" + inner
    encoded = b"Content-Type: message/rfc822\r\nContent-Transfer-Encoding: base64\r\n\r\n"

    read = parse_message(multipart("mixed", plain, encoded + b64encode(inner)))

    assert [file.content for file in read.attachments] == [inner, inner]
    assert read.not_shown == []


@pytest.mark.parametrize(
    ("encoding", "body"),
    [(b"BASE64 (a)", b"YW\r\n Jj"), (b"x-uuencode", b"begin 644 a\r\n#86)C\r\n`\r\nend\r\n")],
)
def test_a_transfer_encoding_is_undone(encoding, body):
    read = parse_message(b"Content-Transfer-Encoding: %s\r\n\r\n%s" % (encoding, body))

    assert (read.text, read.not_shown) == ("abc", [])


DAMAGED = {
    "The text has characters": text(b"\xff"),
    "X-A has characters": b"X-A: \xff\r\n\r\n",
    "X-A is repeated": b"X-A: 1\r\nX-A: 2\r\n\r\n",
    "name that could not": b"Content-Type: a/b; name*=idna''%FF\r\n\r\n",
    "longer name": b"Content-Type: a/b; name=" + b"a" * 300 + b"\r\n\r\n",
    "damaged base64": b"Content-Transfer-Encoding: base64\r\n\r\nYWJjZ",
    "damaged uuencoding": b"Content-Transfer-Encoding: uuencode\r\n\r\nabc",
    "unknown transfer": b"Content-Transfer-Encoding: rot13\r\n\r\nabc",
    "could not be split": b"Content-Type: multipart/mixed; boundary=b\r\n\r\nabc",
    "too many": multipart("mixed", *[PICTURE] * parse.MAX_SHOWN_PARTS),
    "too deeply": nested(800, text(b"deep")),
    "too long to read": b"Subject: " + b"a" * parse.MAX_SHOWN_HEADER_BYTES + b"\r\n\r\n",
}


@pytest.mark.parametrize("words", DAMAGED)
def test_what_cannot_be_shown_is_named(words):
    assert words in parse_message(DAMAGED[words]).not_shown[0]


def test_deep_mail_and_a_real_replacement_character_are_no_problem():
    read = parse_message(nested(150, text("\ufffd".encode())))

    assert (read.text, read.not_shown) == ("\ufffd", [])


COSTLY = {
    "deep": lambda: nested(800, text(b"a line\r\n" * 375_000)),
    "enclosed": lambda: b"Content-Type: message/rfc822\r\n\r\n" * 800 + b"a\r\n" * 1_000_000,
    "words": lambda: b"X-A:" + b" =?utf-8?q?a?=" * 9000 + b"\r\n\r\n",
    "unfinished words": lambda: b"X-A:" + b"=?a?q?a" * 18_000 + b"\r\n\r\n",
    "parameters": lambda: b'Content-Type: a/b; name="' + b";" * 120_000 + b"\r\n\r\n",
    "parts": lambda: multipart("mixed", *[b""] * 300_000),
}


@pytest.mark.parametrize("kind", COSTLY)
def test_costly_shapes_take_little_time_and_memory(kind):
    raw = COSTLY[kind]()
    started = time.process_time()
    tracemalloc.start()
    try:
        parse_message(raw)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert time.process_time() - started < 5
    assert peak < 4 * len(raw) + (4 << 20)


PIECES = [
    *(b"\r\n", b"\r\n\r\n", b"\r\n--b\r\n", b"\r\n--b--", b"\xff", b"\0", b'"', b";", b"=", b" "),
    *(b"Content-Type: multipart/mixed; boundary=b\r\n", b"Content-Type: message/rfc822\r\n"),
    *(b"Content-Type: text/html; charset=", b"Content-Type: a/b", b"Content-ID: ", b"X-A: "),
    *(b"Content-Transfer-Encoding: base64\r\n", b"; name*=", b"; name*0*=", b"; name=", b"%FF"),
    *(b"utf-7", b"idna", b"''", b"+2AA-", b"=?utf-7?q?", b"=?utf-16?b?", b"?="),
]


@given(st.lists(st.sampled_from(PIECES) | st.binary(max_size=4), min_size=5).map(b"".join))
def test_any_bytes_read_as_text_that_json_and_http_can_carry(raw):
    read = parse_message(raw)

    assert msgspec.json.decode(msgspec.json.encode(read))[0] == read.text
    for file in read.attachments:
        assert 0 < len(file.filename) <= parse.MAX_NAME_LENGTH
        assert min(file.filename + file.content_type + (file.cid or "")) >= " "
        assert find_attachment(raw, file.position.__eq__) == file
    for part in structure.outline(raw).walk():
        assert part.start <= part.body_start <= part.end <= len(raw)
        assert all(part.body_start <= it.start and it.end <= part.end for it in part.children)


words = st.text(st.characters(categories=["L", "N"]), min_size=1, max_size=40)
bodies = st.lists(words, max_size=5).map("\n".join)


@given(
    plain=bodies,
    html=st.none() | bodies,
    encoding=st.sampled_from(["8bit", "base64", "quoted-printable"]),
    charset=st.sampled_from(["utf-8", "gb18030"]),
    note=words,
    files=st.lists(st.tuples(words, st.binary(max_size=100)), max_size=3),
)
def test_well_formed_mail_reads_as_in_python(plain, html, encoding, charset, note, files):
    message = EmailMessage(email.policy.SMTP)
    message["X-Note"] = note
    message.set_content(plain, cte=encoding, charset=charset)
    if html is not None:
        message.add_alternative(html, "html", cte=encoding, charset=charset)
    for name, content in files:
        message.add_attachment(content, "application", "pdf", filename=name)
    raw = message.as_bytes()

    ours, theirs = parse_message(raw), email.message_from_bytes(raw, policy=email.policy.SMTP)

    for subtype, found in (("plain", ours.text), ("html", ours.html)):
        body = theirs.get_body([subtype])
        assert found == (body and body.get_content().replace("\r\n", "\n"))
    assert (ours.headers, ours.not_shown) == ({"X-Note": theirs["X-Note"].lstrip()}, [])
    assert [(file.filename, file.content) for file in ours.attachments] == [
        (part.get_filename(), part.get_content()) for part in theirs.iter_attachments()
    ]
