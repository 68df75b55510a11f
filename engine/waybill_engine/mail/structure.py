"""The outline of a MIME message: where each part lies in the bytes, which are not copied.

It accepts any bytes whose lines end in CRLF. Its time is the message's size times its depth, and
the depth is limited.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from waybill_engine.mail import headers, parameters, transfer_encodings
from waybill_engine.mail.pieces import stop_if_cancelled, windows

MAX_DEPTH = 20
MAX_PARTS = 1000
MAX_HEADER_BYTES = 256 << 10  # more than submission allows, to leave room for our own fields

_NOT_A_FIELD = re.compile(rb"\r\n(?![ \t]|[!-9;-~]{1,200}[ \t]*:(?!//))")


class OutlineLimits(NamedTuple):
    depth: int = MAX_DEPTH
    parts: int = MAX_PARTS
    header_bytes: int = MAX_HEADER_BYTES  # of one header; all together may have twice as many
    enclosed: bool = True  # whether to look inside a message/rfc822


_USUAL_LIMITS = OutlineLimits()


class Entity(NamedTuple):
    """A message or one of its parts (RFC 2045 §2.4), by its offsets in the whole message."""

    start: int
    body_start: int
    end: int
    fields: dict[bytes, bytes]  # the first Content-* field of each name, unfolded
    media_type: str
    # A multipart's parts, or the message inside a message/rfc822.
    children: tuple["Entity", ...] = ()
    cut_short: bool = False  # a limit was reached, so some of its children are not listed

    def value(self, name: bytes) -> str:
        return (
            self.fields.get(name, b"")[: parameters.MAX_FIELD_LENGTH]
            .decode(errors="replace")
            .strip()
        )

    @property
    def encoding(self) -> str:
        value, _ = parameters.split(self.value(b"content-transfer-encoding"))
        return parameters.token(value) or "7bit"

    def walk(self) -> Iterator["Entity"]:
        yield self
        for child in self.children:
            yield from child.walk()


def header_length(
    raw: bytes, start: int = 0, end: int | None = None, most: int = MAX_HEADER_BYTES
) -> int:
    """Return the length of the header fields at `start`, with their CRLFs.

    They end at the first line that is not a field, even if it is not empty.
    """
    limit = min(len(raw) if end is None else end, start + most)
    if raw.startswith((b" ", b"\t", b"\r\n"), start):
        return 0
    if (blank := raw.find(b"\r\n\r\n", start, limit)) >= 0:
        limit = blank + 2
    lines = b"\r\n" + raw[start:limit]
    for window in windows(lines, 0, len(lines)):
        if found := _NOT_A_FIELD.search(lines, *window):
            return found.start()
    return limit - start


def outline(raw: bytes, limits: OutlineLimits = _USUAL_LIMITS) -> Entity:
    return _Outliner(raw, limits).part(0, len(raw), "text/plain", 0)


class _Outliner:
    def __init__(self, raw: bytes, limits: OutlineLimits) -> None:
        self._raw = raw
        self._limits = limits
        self._parts_left = limits.parts
        self._header_bytes_left = 2 * limits.header_bytes

    def part(self, start: int, end: int, default_type: str, depth: int) -> Entity:
        stop_if_cancelled()
        raw, limits = self._raw, self._limits
        header_end = start + header_length(raw, start, end, limits.header_bytes)
        self._parts_left -= 1
        self._header_bytes_left -= header_end - start
        fields = {
            name: field.partition(b":")[2].replace(b"\r\n", b"")
            for name, field in reversed(headers.split_fields(raw[start:header_end]))
            if name.startswith(b"content-")
        }
        # Latin-1 gives the boundary's bytes back unchanged.
        media_type, given = parameters.split(fields.get(b"content-type", b"").decode("latin-1"))
        media_type = parameters.token(media_type)
        if media_type.count("/") != 1:
            media_type = default_type
        body_start = header_end + 2 * raw.startswith(b"\r\n", header_end, end)
        part = Entity(start, body_start, end, fields, media_type)

        boundary = parameters.find(given, "boundary").rstrip(" \t")
        if media_type.startswith("multipart/") and 0 < len(boundary) <= 200:
            spans = self._spans(boundary.encode("latin-1", "replace"), body_start, end)
        elif (
            limits.enclosed
            and media_type == "message/rfc822"
            and part.encoding in transfer_encodings.IDENTITY
        ):
            spans = iter([(body_start, end)])
        else:
            return part
        inner_type = "message/rfc822" if media_type == "multipart/digest" else "text/plain"
        children: list[Entity] = []
        for span in spans:
            if depth >= limits.depth or self._parts_left <= 0 or self._header_bytes_left <= 0:
                return part._replace(children=tuple(children), cut_short=True)
            children.append(self.part(*span, inner_type, depth + 1))
        return part._replace(children=tuple(children))

    def _spans(self, boundary: bytes, start: int, end: int) -> Iterator[tuple[int, int]]:
        """Yield each part's span. The CRLF before a delimiter belongs to it (RFC 2046 §5.1.1)."""
        pattern = re.compile(rb"\r\n--" + re.escape(boundary) + rb"(--)?[ \t]*(?=\r\n|\Z)")
        opened = None
        spans = windows(self._raw, start - 2, end)
        for delimiter in (found for span in spans for found in pattern.finditer(self._raw, *span)):
            if opened is not None:
                yield opened, max(delimiter.start(), opened)
            if delimiter[1]:
                return
            opened = min(delimiter.end() + 2, end)
        if opened is not None:  # the closing delimiter is missing
            yield opened, end
