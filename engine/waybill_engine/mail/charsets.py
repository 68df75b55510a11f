"""Turning text in a labelled charset into a string, as a mail client would."""

import encodings
import encodings.aliases
import pkgutil
import re

import webencodings  # type: ignore[import-untyped]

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
        return without_surrogates(data.decode(_codec(label or ""), "replace"))
    except RuntimeError:  # Python's ISO-2022-JP-2 codec raises this for one bad escape
        return REPLACEMENT


def is_valid(data: bytes, label: str | None) -> bool:
    """Tell whether `decode` loses nothing."""
    try:
        data.decode(_codec(label or "")).encode()
    except (UnicodeError, RuntimeError):
        return False
    return True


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
