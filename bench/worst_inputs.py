"""The most costly inputs that are known for each parser that meets outside input."""

import json
from collections.abc import Callable
from typing import NamedTuple

from waybill_api.http.decoding import decode_json
from waybill_engine.failures.classify import Classifier
from waybill_engine.feedback.parse_report import read_returned
from waybill_engine.intake.draft import Draft
from waybill_engine.intake.from_json import draft_from_json
from waybill_engine.intake.from_smtp import draft_from_smtp
from waybill_engine.intake.request import SendRequest
from waybill_engine.mail import dkim
from waybill_engine.mail.addresses import Address, normal_host
from waybill_engine.mail.parse import parse_message
from waybill_engine.mail.pieces import slices
from waybill_engine.smtp.server_input import LineReader
from waybill_storage.ids import now

LARGE = 24_000_000
HEADER = 120_000
REPORT = 1_000_000

_FROM = b"From: a@example.com\r\n"
_DAEMON = b"From: MAILER-DAEMON@example.org\r\n"


class Shape(NamedTuple):
    name: str
    parse: Callable[[bytes], object]
    make: Callable[[int], bytes]  # given a size
    size: int  # near the limit


def repeated(start: bytes, unit: bytes, end: bytes = b"") -> Callable[[int], bytes]:
    return lambda size: start + unit * (size // len(unit)) + end


def nested(size: int, depth: int = 800) -> bytes:
    level = b"Content-Type: multipart/mixed; boundary=%d\r\n\r\n--%d\r\n"
    return _FROM + b"".join(level % (n, n) for n in range(depth)) + b"\r\n--\r\n" * (size // 6)


def _send(**fields: object) -> bytes:
    request = {"from": "a@example.com", "to": "b@example.org", "text": "."} | fields
    return json.dumps(request, ensure_ascii=False).encode()


def _international(size: int) -> bytes:
    return _send(replyTo=[f"a@{n}.{'.'.join(['ü' * 40] * 4)}.example" for n in range(size)])


def _file(size: int) -> bytes:
    return _send(attachments=[{"filename": "a.ics", "content": "CgoK" * (size // 4)}])


def _compose(draft: Draft) -> None:
    dkim.body_hash(draft.render(now(), "id@example.com").body)


def _post(data: bytes) -> None:
    normal_host.cache_clear()
    _compose(draft_from_json(decode_json(data, SendRequest)))


def _submit(raw: bytes) -> None:
    _compose(draft_from_smtp(raw, "a@example.com", [Address("b", "example.org")], "example.com"))


def _receive(data: bytes) -> None:
    reader = LineReader()
    for piece in slices(data):
        reader.feed(piece)
        reader.next_message(len(data))


def _classify(text: bytes) -> None:
    Classifier().diagnose_text(text.decode(), 550, None)


def _field(name: bytes, unit: bytes) -> Callable[[int], bytes]:
    return repeated(_FROM + name, unit, b"\r\n\r\n.")


def _body(fields: bytes, unit: bytes) -> Callable[[int], bytes]:
    return repeated(fields + b"\r\n", unit)


_ENCODED = b"Content-Transfer-Encoding: %b\r\n"
_ENCLOSED = b"Content-Type: message/rfc822; charset=latin1\r\n\r\n"
_KEYED = _FROM + b"X-Waybill-Idempotency-Key: k\r\nContent-Type: text/plain; boundary=b\r\n"

SHAPES = [
    Shape("JSON, zeros", _post, repeated(b'{"to":[', b"0,", b"0]}"), LARGE),
    Shape("JSON, deep with NUL", _post, repeated(b"[" * 800, b'"\\u0000",'), 2_000_000),
    Shape("JSON, escapes", _post, repeated(b'{"text":"', b"\\u00e9", b'"}'), LARGE),
    Shape("JSON, lone surrogates", _post, repeated(b'{"text":"', b"\\ud800", b'"}'), 2_000_000),
    Shape("Send, international addresses", _post, _international, 500),
    Shape("Send, commas", _post, lambda n: _send(cc=["," * 20_000] * (n // 20_000)), 2_000_000),
    Shape("Send, spaces", _post, lambda n: _send(listUnsubscribe=f"a{' ' * n}b"), 7998),
    Shape("Send, empty lines", _post, lambda n: _send(text="\n" * n), 5_000_000),
    Shape("Send, one long line", _post, lambda n: _send(text="é" * n), 5_000_000),
    Shape("Send, calendar", _post, _file, 13_000_000),
    Shape("SMTP, stuffed lines", _receive, repeated(b"", b"..\r\n", b".\r\n"), LARGE),
    Shape("Submit, bare LF", _submit, _body(_FROM, b"\n"), LARGE),
    Shape("Submit, double spaces", _submit, _body(_FROM, b"a  " * 20 + b"\r\n"), LARGE),
    Shape("Submit, NUL", _submit, _body(_FROM, b"\0"), LARGE),
    Shape("Submit, with a key", _submit, _body(_KEYED, b"b" * 70 + b"\r\n"), LARGE),
    Shape("Submit, tags", _submit, _field(b"X-Waybill-Tags:", b" =?utf-8?q?a?="), HEADER),
    Shape("Submit, many fields", _submit, _field(b"A:", "é\r\nA:".encode()), HEADER),
    Shape("Submit, comments", _submit, _field(b"Cc:", "(é".encode()), HEADER),
    Shape("Submit, spaces", _submit, _field(b"Subject: \x01", b" \v"), HEADER),
    Shape("Read, nested", parse_message, nested, LARGE),
    Shape("Read, base64", parse_message, _body(_ENCODED % b"base64", b"QQ\r\n"), LARGE),
    Shape("Read, quoted", parse_message, _body(_ENCODED % b"quoted-printable", b"=FF\r\n"), LARGE),
    Shape("Read, quotes", parse_message, repeated(b"Content-Type: a/b;", b'""'), 2_000_000),
    Shape("Report, enclosed", read_returned, repeated(_ENCLOSED * 8, b"\xff"), REPORT),
    Shape("Report, fields", read_returned, repeated(b"A:", b"\nb"), REPORT),
    Shape("Report, markup", read_returned, _body(b"Content-Type: text/html\r\n", b"<a>"), REPORT),
    Shape("Report, one word", read_returned, _body(_DAEMON, b"deliver"), 16_000),
    Shape("Refusal, quotes", _classify, repeated(b"", b'"'), 4000),
    Shape("Refusal, one word", _classify, repeated(b"", b"exceed"), 4000),
]
