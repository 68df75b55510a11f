"""Undoing a Content-Transfer-Encoding (RFC 2045 §6), and saying whether anything was lost."""

import binascii
import io
import re
import string
from typing import NamedTuple

IDENTITY = ("7bit", "8bit", "binary")

_UUENCODE = ("x-uuencode", "uuencode", "x-uue", "uue")
_NOT_BASE64 = bytes(set(range(256)) - set(f"{string.ascii_letters}{string.digits}+/=".encode()))
_BEGIN = re.compile(rb"^begin [0-7]{1,4} ", re.MULTILINE)


class DecodedBody(NamedTuple):
    data: bytes
    problem: str | None = None


def decode(body: bytes, encoding: str) -> DecodedBody:
    if encoding in IDENTITY:
        return DecodedBody(body)
    if encoding == "quoted-printable":
        return DecodedBody(binascii.a2b_qp(body))
    if encoding == "base64":
        return _from_base64(body)
    if encoding in _UUENCODE:
        return _from_uuencode(body)
    return DecodedBody(body, "has an unknown transfer encoding, and is given as it was sent")


def _from_base64(body: bytes) -> DecodedBody:
    # Other characters are ignored, and padding ends the data (§6.8).
    digits, _, rest = body.translate(None, _NOT_BASE64).partition(b"=")
    stray = len(digits) % 4 == 1  # one digit is less than a byte
    digits = digits[:-1] if stray else digits
    data = binascii.a2b_base64(digits + b"=" * (-len(digits) % 4))
    if stray or rest.strip(b"="):
        return DecodedBody(data, "has damaged base64, and its end may be missing")
    return DecodedBody(data)


def _from_uuencode(body: bytes) -> DecodedBody:
    damaged = DecodedBody(body, "has damaged uuencoding, and is given as it was sent")
    if not (begin := _BEGIN.search(body)):
        return damaged
    lines, data = io.BytesIO(body), bytearray()
    lines.seek(begin.end())
    lines.readline()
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
