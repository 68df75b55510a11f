"""A small MIME writer. All that it writes is 7-bit, in lines that no relay needs to fold."""

import os
from base64 import encodebytes
from binascii import b2a_qp
from collections.abc import Sequence
from typing import NamedTuple

from waybill_engine.mail import headers

MAX_LINE_LENGTH = 900  # some relays break lines a little short of 998

_TEXT_BYTES = bytes([9, 10, *range(32, 127)])


class Attachment(NamedTuple):
    filename: str
    content_type: str
    content: bytes
    inline: bool = False
    cid: str | None = None


class MimePart(NamedTuple):
    fields: str
    body: bytes


def compose(text: str | None, html: str | None, attachments: Sequence[Attachment]) -> MimePart:
    """Nest as mail clients expect: mixed(alternative(text, related(html, images)), files)."""
    images = [file for file in attachments if file.inline and file.cid and html is not None]
    files = [file for file in attachments if not any(file is image for image in images)]
    alone = not attachments and (text is None or html is None)

    versions = []
    if text is not None or html is None:
        versions.append(_text("plain", text or "", alone))
    if html is not None:
        page = [_text("html", html, alone), *map(_file, images)]
        versions.append(_multipart('related; type="text/html"', page))
    return _multipart("mixed", [_multipart("alternative", versions), *map(_file, files)])


def _text(subtype: str, text: str, alone: bool) -> MimePart:
    data = text.encode()
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    # A message must end with a line break. A soft one adds nothing to the text.
    unfinished = alone and data != b"" and not data.endswith(b"\n")
    encoding = "7bit"
    if (
        unfinished
        or not data.isascii()
        or data.translate(None, _TEXT_BYTES)
        or max(map(len, data.split(b"\n"))) > MAX_LINE_LENGTH
    ):
        encoding = "quoted-printable"
        data = quoted_printable(data, end_softly=unfinished)
    return MimePart(
        f"Content-Type: text/{subtype}; charset=utf-8\r\nContent-Transfer-Encoding: {encoding}\r\n",
        data.replace(b"\n", b"\r\n"),
    )


def quoted_printable(text: bytes, *, end_softly: bool = False) -> bytes:
    """Encode text whose lines end in LF. So do the lines of the result."""
    encoded = b2a_qp(text)
    return _end_softly(encoded) if end_softly else encoded


def _end_softly(encoded: bytes) -> bytes:
    if len(encoded) - encoded.rfind(b"\n") <= 76:
        return encoded + b"=\n"
    last = 3 if encoded[-3:-2] == b"=" else 1  # the line is full, so its last character moves down
    return encoded[:-last] + b"=\n" + encoded[-last:] + b"=\n"


def _file(file: Attachment) -> MimePart:
    content_type = file.content_type
    if content_type.startswith(("message/", "multipart/")):
        # These may not be base64 (RFC 2046 §5.1, §5.2.1), and the bytes must arrive unchanged.
        content_type = "application/octet-stream"
    disposition = "inline" if file.inline else "attachment"
    return MimePart(
        f"Content-Type: {content_type}{headers.parameter('name', file.filename)}\r\n"
        f"Content-Disposition: {disposition}{headers.parameter('filename', file.filename)}\r\n"
        + (f"Content-ID: <{file.cid}>\r\n" if file.cid else "")
        + "Content-Transfer-Encoding: base64\r\n",
        encodebytes(file.content).replace(b"\n", b"\r\n"),
    )


def _multipart(subtype: str, parts: list[MimePart]) -> MimePart:
    if len(parts) == 1:
        return parts[0]
    boundary = f"=_{os.urandom(12).hex()}"
    pieces = []
    for part in parts:
        pieces += [f"--{boundary}\r\n{part.fields}\r\n".encode(), part.body, b"\r\n"]
    pieces.append(f"--{boundary}--\r\n".encode())
    return MimePart(
        f'Content-Type: multipart/{subtype};\r\n boundary="{boundary}"\r\n', b"".join(pieces)
    )
