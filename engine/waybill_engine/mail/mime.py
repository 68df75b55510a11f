"""A small MIME writer. All that it writes is 7-bit, in lines that no relay needs to fold."""

import os
import re
from base64 import encodebytes
from binascii import b2a_qp
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from waybill_engine.mail import headers, media_types
from waybill_engine.mail.pieces import has_only_crlf, joined, pieces, replaced, slices

MAX_LINE_LENGTH = 900  # some relays break lines a little short of 998
MAX_INVITATION_BYTES = 1 << 20  # an invitation travels twice
CALENDAR_TYPES = ("text/calendar", "application/ics")
TOKEN = re.compile(r"[\w!#$%&'*+.^`{|}~-]+", re.ASCII)  # RFC 2045 §5.1

_TEXT_BYTES = bytes([9, 10, *range(32, 127)])
_LONG_ENCODED_LINE = re.compile(rb"\n(.{77,})")  # much quicker than one that starts with ^
_FIELD_NAME = re.compile(rb"[!-9;-~]{1,%d}:" % MAX_LINE_LENGTH)


class Attachment(NamedTuple):
    filename: str
    content_type: str
    content: bytes
    inline: bool = False
    cid: str | None = None
    parameters: tuple[tuple[str, str], ...] = ()  # of the content type, except its `name`


class MimePart(NamedTuple):
    fields: str
    body: bytes


def compose(text: str | None, html: str | None, attachments: Sequence[Attachment]) -> MimePart:
    """Nest as mail clients expect: mixed(alternative(text, related(html, images)), files).

    The first invitation among the files is also the last alternative. That is where Gmail and
    Outlook look for one, to show it with buttons for the answer.
    """
    images = [file for file in attachments if file.inline and file.cid and html is not None]
    files = [file for file in attachments if not any(file is image for image in images)]
    alone = not attachments and (text is None or html is None)

    versions = []
    if text is not None or html is None:
        versions.append(_text("plain", text or "", alone))
    if html is not None:
        page = [_text("html", html, alone), *map(_file, images)]
        versions.append(_multipart('related; type="text/html"', page))
    if invitation := next(filter(_is_invitation, attachments), None):
        versions.append(_calendar(invitation))
    return _multipart("mixed", [_multipart("alternative", versions), *map(_file, files)])


def _text(subtype: str, text: str, alone: bool) -> MimePart:
    data = _with_lf(text.encode())
    # A message must end with a line break. A soft one adds nothing to the text.
    unfinished = alone and data != b"" and not data.endswith(b"\n")
    if unfinished or not all(map(_is_plain, pieces(data))):
        encoding, body = "quoted-printable", quoted_printable(data, end_softly=unfinished)
    else:
        encoding, body = "7bit", replaced(data, b"\n", b"\r\n")
    return MimePart(
        f"Content-Type: text/{subtype}; charset=utf-8\r\nContent-Transfer-Encoding: {encoding}\r\n",
        body,
    )


def _with_lf(data: bytes) -> bytes:
    return replaced(replaced(data, b"\r\n", b"\n"), b"\r", b"\n") if b"\r" in data else data


def _is_plain(piece: bytes) -> bool:
    """Tell whether text whose lines end in LF can travel as it is."""
    return (
        piece.isascii()
        and not piece.translate(None, _TEXT_BYTES)
        and max(map(len, piece.split(b"\n"))) <= MAX_LINE_LENGTH
    )


def _has_short_lines(piece: bytes) -> bool:
    return max(map(len, piece.splitlines()), default=0) <= MAX_LINE_LENGTH


def quoted_printable(text: bytes, *, end_softly: bool = False) -> bytes:
    """Encode text whose lines end in LF. The lines of the result end in CRLF."""

    def encoded_pieces() -> Iterator[bytes]:
        left = len(text)
        for piece in pieces(text):
            left -= len(piece)
            # b2a_qp escapes a line's last space after it has measured the line.
            lines = b"\n" + b2a_qp(piece)
            encoded = _LONG_ENCODED_LINE.sub(lambda line: b"\n" + _broken(line[1]), lines)[1:]
            is_soft = not piece.endswith(b"\n") if left else end_softly
            yield (_end_softly(encoded) if is_soft else encoded).replace(b"\n", b"\r\n")

    return joined(encoded_pieces())


def base64_lines(content: bytes) -> bytes:
    """Encode in lines of 76 characters, each of which holds 57 bytes and ends in CRLF."""
    return joined(encodebytes(each).replace(b"\n", b"\r\n") for each in slices(content, 57 << 10))


def _broken(line: bytes) -> bytes:
    """Break an encoded line softly into lines of at most 76 characters (RFC 2045 §6.7)."""
    lines, start = [], 0
    while len(line) - start > 76:
        escape = line.find(b"=", start + 73, start + 75)
        end = start + 75 if escape < 0 else escape
        lines.append(line[start:end])
        start = end
    return b"=\n".join([*lines, line[start:]])


def _end_softly(encoded: bytes) -> bytes:
    if len(encoded) - encoded.rfind(b"\n") <= 76:
        return encoded + b"=\n"
    last = 3 if encoded[-3:-2] == b"=" else 1  # the line is full, so its last character moves down
    return encoded[:-last] + b"=\n" + encoded[-last:] + b"=\n"


def _is_invitation(file: Attachment) -> bool:
    """A calendar that is only published asks for no answer (RFC 5546 §3.2.1), so it is a file."""
    return (
        file.content_type in CALENDAR_TYPES
        and dict(file.parameters).get("method", "").upper() not in ("", "PUBLISH")
        and len(file.content) <= MAX_INVITATION_BYTES
    )


def _calendar(file: Attachment) -> MimePart:
    text = _with_lf(file.content.removeprefix(b"\xef\xbb\xbf"))
    if text and not text.endswith(b"\n"):
        text += b"\n"
    fields = f"Content-Type: text/calendar{_parameters(file)}\r\n"
    return _base64(fields, replaced(text, b"\n", b"\r\n"))


def _file(file: Attachment) -> MimePart:
    content_type = file.content_type + _parameters(file)
    is_enclosed = file.content_type == "message/rfc822" and _can_be_enclosed(file.content)
    if file.content_type.startswith(("message/", "multipart/")) and not is_enclosed:
        # These may not be base64 (RFC 2046 §5.1, §5.2.1), and the bytes must arrive unchanged.
        content_type = media_types.UNKNOWN
    disposition = "inline" if file.inline else "attachment"
    fields = (
        f"Content-Type: {content_type}{headers.name_parameter(file.filename)}\r\n"
        f"Content-Disposition: {disposition}{headers.parameter('filename', file.filename)}\r\n"
        + (f"Content-ID: <{file.cid}>\r\n" if file.cid else "")
    )
    if is_enclosed:
        return MimePart(fields + "Content-Transfer-Encoding: 7bit\r\n", file.content)
    return _base64(fields, file.content)


def _can_be_enclosed(message: bytes) -> bool:
    """Return whether this is a message that every relay will pass on as it is (RFC 2045 §2.7)."""
    return (
        _FIELD_NAME.match(message) is not None
        and message.isascii()
        and b"\0" not in message
        and has_only_crlf(message)
        and all(map(_has_short_lines, pieces(message)))
    )


def _parameters(file: Attachment) -> str:
    return "".join(_parameter(name, value) for name, value in file.parameters)


def _parameter(name: str, value: str) -> str:
    # A starred parameter is already in the form of RFC 2231. In any other, a bare `'` or `*`
    # would make some parsers look for that form.
    if TOKEN.fullmatch(value) and ("*" in name or not {"'", "*"} & set(value)):
        return f";\r\n {name}={value}"
    return headers.parameter(name, value)


def _base64(fields: str, content: bytes) -> MimePart:
    return MimePart(fields + "Content-Transfer-Encoding: base64\r\n", base64_lines(content))


def _multipart(subtype: str, parts: list[MimePart]) -> MimePart:
    if len(parts) == 1:
        return parts[0]
    boundary = f"=_{os.urandom(12).hex()}"
    chunks = []
    for part in parts:
        chunks += [f"--{boundary}\r\n{part.fields}\r\n".encode(), part.body, b"\r\n"]
    chunks.append(f"--{boundary}--\r\n".encode())
    return MimePart(
        f'Content-Type: multipart/{subtype};\r\n boundary="{boundary}"\r\n', b"".join(chunks)
    )
