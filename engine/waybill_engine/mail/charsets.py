"""Turning text in a labelled charset into a string, as a mail client would."""

import codecs
import encodings
import encodings.aliases
import pkgutil
import re
from collections.abc import Iterator

import webencodings  # type: ignore[import-untyped]

from waybill_engine.mail.pieces import PIECE_BYTES, pieces

REPLACEMENT = "\ufffd"

_SURROGATE = re.compile("[\ud800-\udfff]")
# Python also has codecs that are no charset, and some of them take quadratic time.
_FAMILIES = tuple("utf iso cp koi euc shift gb big5 hz johab mac latin tis hp kz ptcp".split())
_CHARSETS = {
    m.name for m in pkgutil.iter_modules(encodings.__path__) if m.name.startswith(_FAMILIES)
}
# Where mail differs from the web. Programs write `us-ascii` by default, and then send UTF-8.
# `utf-16` may have either byte order, and says which in its first two bytes (RFC 2781 §4.3).
_IN_MAIL = {"ascii": "utf-8", "utf_16": "utf-16"}
# WHATWG's decoders of these names read more than Python's codecs of the same names.
_WIDER = {"gbk": "gb18030", "iso-2022-jp": "iso2022_jp_ext"}


def decode(data: bytes, label: str | None) -> str:
    """Decode by the WHATWG labels, which name the wider charsets that senders really use.

    A missing or unknown label means UTF-8. Bytes that do not decode become U+FFFD.
    """
    try:
        return "".join(map(without_surrogates, in_pieces(data, label, "replace")))
    except (RuntimeError, UnicodeError):  # Python's ISO-2022 codecs raise these for a bad escape
        return REPLACEMENT


def is_valid(data: bytes, label: str | None) -> bool:
    """Tell whether `decode` loses nothing."""
    try:
        for text in in_pieces(data, label, "strict"):
            text.encode()
    except (UnicodeError, RuntimeError):
        return False
    return True


def in_pieces(data: bytes, label: str | None, errors: str) -> Iterator[str]:
    """Yield the text a piece at a time. `errors` is as for `bytes.decode`."""
    codec = _codec(label or "")
    if len(data) <= PIECE_BYTES or codec == "utf_7":
        # UTF-7 keeps no state across lines, and its incremental decoder takes quadratic time.
        yield from (piece.decode(codec, errors) for piece in pieces(data))
        return
    # The incremental decoders of these two refuse text without a byte order mark.
    if codec == "utf-16" and not data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        codec = "utf-16-le"
    if codec == "utf_32" and not data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        codec = "utf-32-le"
    decoder = codecs.getincrementaldecoder(codec)(errors)
    yield from map(decoder.decode, pieces(data))
    yield decoder.decode(b"", final=True)


def is_charset(name: str) -> bool:
    """Return whether Python has a codec of this name, and it is a charset."""
    try:
        codec = encodings.normalize_encoding(codecs.lookup(name).name)
    except (LookupError, ValueError):
        return False
    return codec == "ascii" or codec.startswith(_FAMILIES)


def without_surrogates(text: str) -> str:
    """Replace halves of surrogate pairs, which UTF-7 can spell but JSON and SQL cannot hold."""
    return text if text.isascii() else _SURROGATE.sub(REPLACEMENT, text)


def _codec(label: str) -> str:
    if not label.isascii() or len(label) > 60:
        return "utf-8"
    name = encodings.normalize_encoding(label.lower())
    name = encodings.aliases.aliases.get(name, name)
    if name in _IN_MAIL:
        return _IN_MAIL[name]
    web = webencodings.lookup(label)
    if web and web.name not in ("replacement", "x-user-defined"):
        return _WIDER.get(web.name) or str(web.codec_info.name)
    # Browsers refuse some charsets that mail still uses, such as UTF-7 and ISO-2022-KR.
    return name if name in _CHARSETS else "utf-8"
