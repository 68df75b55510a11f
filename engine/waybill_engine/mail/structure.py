"""The outline of a MIME message: where each part lies in the bytes, which are not copied.

It accepts any bytes whose lines end in CRLF. Its time is the message's size times its depth, and
the depth is limited.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from waybill_engine.mail import headers, parameters

MAX_DEPTH = 20
MAX_PARTS = 1000
MAX_HEADER_BYTES = 256 << 10  # more than submission allows, to leave room for our own fields

_NOT_A_FIELD = re.compile(rb"\r\n(?![ \t]|[!-9;-~]{1,200}[ \t]*:)")
_AS_THEY_ARE = ("7bit", "8bit", "binary")


class Entity(NamedTuple):
    """A message or one of its parts (RFC 2045 §2.4), by its offsets in the whole message."""

    start: int
    body_start: int
    end: int
    fields: dict[bytes, bytes]  # the first Content-* field of each name, unfolded
    media_type: str
    children: tuple[
        "Entity", ...
    ] = ()  # a multipart's parts, or the message inside a message/rfc822
    cut_short: bool = False  # a limit was reached, so some of its children are not listed

    def value(self, name: bytes) -> str:
        return self.fields.get(name, b"").decode(errors="replace").strip()

    @property
    def encoding(self) -> str:
        return parameters.split(self.value(b"content-transfer-encoding"))[0] or "7bit"

    def walk(self) -> Iterator["Entity"]:
        yield self
        for child in self.children:
            yield from child.walk()


def header_length(raw: bytes, start: int = 0, end: int | None = None) -> int:
    """Return the length of the header fields at `start`, with their CRLFs.

    They end at the first line that is not a field, even if it is not empty.
    """
    limit = min(len(raw) if end is None else end, start + MAX_HEADER_BYTES)
    if raw.startswith((b" ", b"\t"), start):
        return 0
    if raw.startswith(b"\r\n", start):
        return 0
    if (blank := raw.find(b"\r\n\r\n", start, limit)) >= 0:
        limit = blank + 2
    found = _NOT_A_FIELD.search(b"\r\n" + raw[start:limit])
    return found.start() if found else limit - start


def outline(raw: bytes) -> Entity:
    return _Outliner(raw).part(0, len(raw), "text/plain", 0)


class _Outliner:
    def __init__(self, raw: bytes) -> None:
        self._raw = raw
        self._parts_left = MAX_PARTS
        self._header_bytes_left = 2 * MAX_HEADER_BYTES

    def part(self, start: int, end: int, default_type: str, depth: int) -> Entity:
        raw = self._raw
        header_end = start + header_length(raw, start, end)
        self._parts_left -= 1
        self._header_bytes_left -= header_end - start
        fields = {
            name: field.partition(b":")[2].replace(b"\r\n", b"")
            for name, field in reversed(headers.split_fields(raw[start:header_end]))
            if name.startswith(b"content-")
        }
        # Latin-1 gives the boundary's bytes back unchanged.
        media_type, given = parameters.split(fields.get(b"content-type", b"").decode("latin-1"))
        media_type = media_type.split()[0] if "/" in media_type else default_type
        body_start = header_end + 2 * raw.startswith(b"\r\n", header_end, end)
        part = Entity(start, body_start, end, fields, media_type)

        boundary = next((value for name, value in given if name == "boundary"), "").rstrip()
        if media_type.startswith("multipart/") and 0 < len(boundary) <= 200:
            spans = self._spans(boundary.encode("latin-1"), body_start, end)
        elif media_type == "message/rfc822" and part.encoding in _AS_THEY_ARE:
            spans = iter([(body_start, end)])
        else:
            return part
        inner_type = "message/rfc822" if media_type == "multipart/digest" else "text/plain"
        children: list[Entity] = []
        for span in spans:
            if depth >= MAX_DEPTH or self._parts_left <= 0 or self._header_bytes_left <= 0:
                return part._replace(children=tuple(children), cut_short=True)
            children.append(self.part(*span, inner_type, depth + 1))
        return part._replace(children=tuple(children))

    def _spans(self, boundary: bytes, start: int, end: int) -> Iterator[tuple[int, int]]:
        """Yield each part's span. The CRLF before a delimiter belongs to it (RFC 2046 §5.1.1)."""
        pattern = re.compile(rb"\r\n--" + re.escape(boundary) + rb"(--)?[ \t]*(?=\r\n|\Z)")
        opened = None
        for delimiter in pattern.finditer(self._raw, start - 2, end):
            if opened is not None:
                yield opened, max(delimiter.start(), opened)
            if delimiter[1]:
                return
            opened = min(delimiter.end() + 2, end)
        if opened is not None:  # the closing delimiter is missing
            yield opened, end
