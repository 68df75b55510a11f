"""Reading the encoded words of RFC 2047, in time that is linear in the text."""

import binascii
import re
from itertools import groupby

from waybill_engine.mail import charsets

# The charset may be followed by a language (RFC 2231 §5).
WORD = re.compile(r"=\?([^?*\s]{1,40})(?:\*[^?\s]{0,40})?\?([bq])\?([ ->@-~]*)\?=", re.I | re.A)

# Each word in these starts afresh, with a byte-order mark or outside base64.
_NEVER_JOINED = re.compile(r"utf-?(?:7|16|32)$")


def decode(text: str) -> str:
    """Return `text` with its encoded words decoded. A malformed word is left as it is."""
    if "=?" not in text:
        return text
    pieces: list[tuple[str | None, str | bytes]] = []
    position = 0
    for word in WORD.finditer(text):
        if (data := _bytes_of(word)) is None:
            continue
        between = text[position : word.start()]
        if between.strip(" \t\r\n") or not pieces:  # space between two words is not text (§6.2)
            pieces.append((None, between))
        charset = word[1].lower()
        if _NEVER_JOINED.search(charset):
            decoded = charsets.decode(data, charset)
            pieces.append((None, word[0] if charsets.REPLACEMENT in decoded else decoded))
        else:
            pieces.append((charset, data))
        position = word.end()
    pieces.append((None, text[position:]))
    # Some clients cut a character in two, so neighbours in one charset are decoded together.
    return "".join(
        _joined(charset, [piece for _, piece in run])
        for charset, run in groupby(pieces, key=lambda piece: piece[0])
    )


def _bytes_of(word: re.Match[str]) -> bytes | None:
    if word[2] in "qQ":
        return binascii.a2b_qp(word[3], header=True)
    try:
        return binascii.a2b_base64(word[3] + "==")
    except binascii.Error:
        return None


def _joined(charset: str | None, pieces: list[str | bytes]) -> str:
    data = b"".join(piece for piece in pieces if isinstance(piece, bytes))
    return "".join(p for p in pieces if isinstance(p, str)) + charsets.decode(data, charset)
