"""Undoing a Content-Transfer-Encoding (RFC 2045 §6), and saying whether anything was lost."""

import binascii
import io
import re
import string
from typing import NamedTuple

from waybill_engine.mail.pieces import joined, pieces, slices

IDENTITY = ("7bit", "8bit", "binary")

_UUENCODE = ("x-uuencode", "uuencode", "x-uue", "uue")
_NOT_BASE64 = bytes(set(range(256)) - set(f"{string.ascii_letters}{string.digits}+/=".encode()))
_BEGIN = re.compile(rb"begin [0-7]{1,4} ")


class DecodedBody(NamedTuple):
    data: bytes
    problem: str | None = None


def decode(body: bytes, encoding: str) -> DecodedBody:
    if encoding in IDENTITY:
        return DecodedBody(body)
    if encoding == "quoted-printable":
        return DecodedBody(joined(map(binascii.a2b_qp, pieces(body))))
    if encoding == "base64":
        return _from_base64(body)
    if encoding in _UUENCODE:
        return _from_uuencode(body)
    return DecodedBody(body, "has an unknown transfer encoding, and is given as it was sent")


def _from_base64(body: bytes) -> DecodedBody:
    # Other characters are ignored, and padding ends the data (§6.8).
    letters = joined(piece.translate(None, _NOT_BASE64) for piece in slices(body))
    padding = letters.find(b"=")
    length = len(letters) if padding < 0 else padding
    stray = length % 4 == 1  # one digit is less than a byte
    has_more = letters.count(b"=", length) < len(letters) - length
    letters = letters[: length - stray]
    data = joined(binascii.a2b_base64(each + b"=" * (-len(each) % 4)) for each in slices(letters))
    if stray or has_more:
        return DecodedBody(data, "has damaged base64, and its end may be missing")
    return DecodedBody(data)


def _from_uuencode(body: bytes) -> DecodedBody:
    damaged = DecodedBody(body, "has damaged uuencoding, and is given as it was sent")
    lines = (line for piece in pieces(body) for line in io.BytesIO(piece))
    if not any(map(_BEGIN.match, lines)):  # this consumes the lines up to the first that matches
        return damaged
    data = bytearray()
    for line in lines:
        if line.strip() == b"end":
            break
        if not line.strip():
            continue
        # The first character counts the bytes. Some encoders write more after them.
        length = 1 + ((line[0] - 32) % 64 * 4 + 2) // 3
        if len(line.rstrip(b"\r\n")) < length:
            return damaged
        try:
            data += binascii.a2b_uu(line[:length])
        except binascii.Error:
            return damaged
    return DecodedBody(bytes(data))
