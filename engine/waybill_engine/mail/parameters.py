"""Reading a MIME field's value and its parameters (RFC 2045 §5.1), in linear time."""

import re

MAX_PARAMETERS = 100

_QUOTED = r'"[^"\\]*(?:\\.[^"\\]*)*"?'
_ITEM = re.compile(rf'(?:{_QUOTED}|[^;"]+)+', re.DOTALL)
_ESCAPE = re.compile(r'\\(["\\])')


def split(text: str) -> tuple[str, list[tuple[str, str]]]:
    """Split `text/plain; charset="utf-8"` into its value and its parameters.

    The value and the names are in lower case. Nothing is refused: an item without `=` is skipped.
    Names keep the stars of RFC 2231, and their values stay encoded.
    """
    value, _, rest = text.partition(";")
    found = []
    for item, _ in zip(_ITEM.finditer(rest), range(MAX_PARAMETERS), strict=False):
        name, equals, given = item[0].partition("=")
        if equals:
            found.append((name.strip().lower(), _unquoted(given.strip())))
    return value.strip().lower(), found


def _unquoted(text: str) -> str:
    # Only these two escapes count, because Windows paths come with bare backslashes.
    if quoted := re.match(_QUOTED, text, re.DOTALL):
        return _ESCAPE.sub(r"\1", quoted[0][1:].removesuffix('"'))
    return text
