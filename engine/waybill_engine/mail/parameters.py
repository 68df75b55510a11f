"""Reading a MIME field's value and its parameters (RFC 2045 §5.1), in linear time."""

import re
from itertools import groupby
from urllib.parse import unquote_to_bytes

from waybill_engine.mail import charsets, encoded_words

MAX_PARAMETERS = 100
MAX_FIELD_LENGTH = 128 << 10  # as long as a whole submitted header

_QUOTED = r'"[^"\\]*(?:\\.[^"\\]*)*"?'
_ITEM = re.compile(rf'(?:{_QUOTED}|[^;"]+)+', re.DOTALL)
_ESCAPE = re.compile(r'\\(["\\])')
_TOKEN = re.compile(r"[^\s(]*")
_SECTION = re.compile(r"\*([0-9]{1,4})(\*?)")


def split(text: str) -> tuple[str, list[tuple[str, str]]]:
    """Split `text/plain; charset="utf-8"` into its value and its parameters.

    The value and the names are in lower case. Nothing is refused: an item without `=` is skipped.
    Names keep the stars of RFC 2231, and their values stay encoded.
    """
    value, _, rest = text[:MAX_FIELD_LENGTH].partition(";")
    found = []
    for item, _ in zip(_ITEM.finditer(rest), range(MAX_PARAMETERS), strict=False):
        name, equals, given = item[0].partition("=")
        if equals:
            found.append((name.strip().lower(), _unquoted(given.strip())))
    return value.strip().lower(), found


def token(text: str) -> str:
    """Return a one-word value without what follows it, as in `us-ascii (Plain text)`."""
    found = _TOKEN.match(text.lstrip())
    return found[0] if found else ""


def find(given: list[tuple[str, str]], name: str, *, words: bool = False) -> str:
    """Return one of the parameters from `split`, joined and decoded (RFC 2231), or "".

    `name*` wins over `name*0`, and that over `name`, which is there for older readers. Of two with
    the same name, the first wins. With `words`, a value that names no charset may hold encoded
    words: RFC 2047 §5 forbids that, but many clients write file names so.
    """
    forms = {key[len(name) :]: value for key, value in reversed(given) if key.startswith(name)}
    numbered = {
        int(section[1]): (bool(section[2]), value)
        for suffix, value in forms.items()
        if (section := _SECTION.fullmatch(suffix))
    }
    if forms.get("*"):
        sections = [(True, forms["*"])]
    else:
        sections = [numbered[n] for n in sorted(numbered)] or [(False, forms.get("", ""))]
    if any(escaped for escaped, _ in sections):
        return _unescaped(sections)
    text = "".join(value for _, value in sections)
    return encoded_words.decode(text) if words else text


def _unescaped(sections: list[tuple[bool, str]]) -> str:
    charset = None
    escaped, first = sections[0]
    if escaped and first.count("'") >= 2:
        charset, _language, first = first.split("'", 2)
    pieces = []
    # A character may be cut in two between sections, so neighbours are decoded together.
    for is_escaped, run in groupby([(escaped, first), *sections[1:]], key=lambda it: it[0]):
        text = "".join(value for _, value in run)
        pieces.append(charsets.decode(unquote_to_bytes(text), charset) if is_escaped else text)
    return "".join(pieces)


def _unquoted(text: str) -> str:
    # Only these two escapes count, because Windows paths come with bare backslashes.
    if quoted := re.match(_QUOTED, text, re.DOTALL):
        return _ESCAPE.sub(r"\1", quoted[0][1:].removesuffix('"'))
    return text
