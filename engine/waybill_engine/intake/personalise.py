"""Content that is made for one send: from a template, by substitution, or with its own link.

A request of a few kilobytes can stand for many large messages. So large content is made again when
its message is composed, and is not kept in between.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from waybill_engine.errors import invalid
from waybill_engine.intake.draft import QUICK_BYTES
from waybill_engine.intake.request import MAX_BODY_LENGTH
from waybill_engine.mail.pieces import stop_if_cancelled
from waybill_engine.templates.compiled import RENDER_SECONDS, UNSUBSCRIBE_URL, CompiledTemplate

MAX_KEYS = 1000
MAX_PLACES = 20_000

LINK_PLACEHOLDERS = (f"{{{{{UNSUBSCRIBE_URL}}}}}", f"{{{{ {UNSUBSCRIBE_URL} }}}}")


class PersonalContent(NamedTuple):
    subject: str | None
    size: int
    bodies: Callable[[], tuple[str | None, str | None]]  # the text and the HTML


def encoded_size(text: str | None) -> int:
    """Estimate a text's size in the message. Quoted-printable triples what is not ASCII."""
    if text is None or text.isascii():
        return len(text or "")
    return len(text) + 4 * (len(text.encode()) - len(text))


def from_template(
    template: CompiledTemplate, values: Mapping[str, Any], seconds: float
) -> PersonalContent:
    subject, html, text = template.fill(values, seconds)
    if (size := encoded_size(text) + encoded_size(html)) <= QUICK_BYTES:
        return PersonalContent(subject, size, lambda: (text, html))

    def again() -> tuple[str | None, str | None]:
        filled = template.fill(values, 4 * RENDER_SECONDS)
        return filled.text, filled.html

    return PersonalContent(subject, size, again)


class CutText:
    """A text that is cut at its keys once, and then filled in for each recipient."""

    def __init__(self, text: str | None, keys: Iterable[str]) -> None:
        self._is_absent = text is None
        self._pieces: list[str] = []  # text, key, text, and so on
        text, end = text or "", 0
        for start, _, key in sorted(_places(text, [*keys, *LINK_PLACEHOLDERS])):
            if start >= end:
                self._pieces += text[end:start], key
                end = start + len(key)
        self._pieces.append(text[end:])
        self._counts, self._size = Counter(self._pieces[1::2]), encoded_size(text)
        self.has_link = any(each in self._counts for each in LINK_PLACEHOLDERS)

    def size(self, values: Mapping[str, str]) -> int:
        more = sum(self._counts[key] * encoded_size(value) for key, value in values.items())
        if more > MAX_BODY_LENGTH:
            raise invalid("substitutions", f"they add more than {MAX_BODY_LENGTH:,} characters")
        return self._size + more

    def filled(self, values: Mapping[str, str]) -> str | None:
        """A value is never searched for keys. A key that has no value stays as it is."""
        pieces = self._pieces[:]
        pieces[1::2] = [values.get(key, key) for key in pieces[1::2]]
        return None if self._is_absent else "".join(pieces)


def _places(text: str, keys: Iterable[str]) -> list[tuple[int, int, str]]:
    """Where two keys start at one place, the longer sorts first."""
    places: list[tuple[int, int, str]] = []
    for number, key in enumerate(filter(None, keys)):
        if len(text) > QUICK_BYTES:
            stop_if_cancelled()
        start = text.find(key)
        while start >= 0 and len(places) <= MAX_PLACES:
            places.append((start, -len(key), key))
            start = text.find(key, start + len(key))
        if number >= MAX_KEYS or len(places) > MAX_PLACES:
            problem = f"there may be {MAX_KEYS:,} keys, in {MAX_PLACES:,} places"
            raise invalid("substitutions", problem)
    return places


class Substitution(NamedTuple):
    text: CutText
    html: CutText
    subject: str | None
    values: Mapping[str, str]


def by_substitution(given: Substitution) -> PersonalContent:
    text, html, subject, values = given
    cut = CutText(subject, values)
    if cut.size(values) > 8000:
        raise invalid("subject", "is too long after its substitutions")
    one_line = re.sub(r"[\r\n]+", " ", cut.filled(values) or "")[:2000] or None
    size = text.size(values) + html.size(values)
    return PersonalContent(one_line, size, lambda: (text.filled(values), html.filled(values)))
