"""Splitting returned mail into its own MIME parts and those of the messages that it encloses.

The standard parser bounds neither its depth nor its work, and gives up on the broken MIME that
bounces often are. Text here is Latin-1, a character for a byte, until a leaf is decoded.
"""

import html
import re
from collections.abc import Iterator
from email.message import Message
from itertools import islice
from typing import NamedTuple

from waybill_engine.mail.parse import text_of
from waybill_engine.mail.pieces import stop_if_cancelled

MAX_BYTES = 1 << 20
MAX_PARTS = 100
MAX_DEPTH = 8
MAX_FIELD_LENGTH = 4000

Fields = dict[str, str]

# Only the start of a value is kept, so the pattern need not follow it for more lines than this.
_FIELD = re.compile(
    r"^([\w-]{1,80})[ \t]*+:(.*+(?:\n(?![\w-]{1,80}[ \t]*+:).++){0,2000})", re.MULTILINE
)
_BOUNDARY = re.compile(r'boundary ?= ?(?:"([^"]{1,200})"|([^\s;"]{1,200}))', re.IGNORECASE)
_FIRST_DELIMITER = re.compile(r"^--(\S{1,200})\ncontent-", re.IGNORECASE | re.MULTILINE)
_CHARSET = re.compile(r'charset ?= ?"?([a-z0-9_.:-]{1,60})')
_MARKUP = re.compile(r"<(/?[a-z!][^<>@\s]*+)(?:\s[^<>]*+)?>", re.IGNORECASE)
_ENTITY = re.compile(r"&#?\w{1,8};")
_TAGS = {"blockquote": "\nOriginal message\n", "br": "\n", "br/": "\n", "/p": "\n", "/div": "\n"}


class ParsedPart(NamedTuple):
    type: str
    fields: Fields
    text: str  # decoded, and empty for a container
    enclosed: bool  # it belongs to another message, which this one carries


def fields_in(text: str) -> Fields:
    """Return the first field of each name.

    A line that starts no field continues the one before, even if it is not indented.
    """
    found: Fields = {}
    for match in islice(_FIELD.finditer(text), 500):
        found.setdefault(match[1].lower(), " ".join(match[2][:MAX_FIELD_LENGTH].split()))
    return found


def parts_of(raw: bytes) -> list[ParsedPart]:
    """Return the message itself and then its parts, depth first."""
    source = raw[:MAX_BYTES].decode("latin-1").replace("\r\n", "\n").replace("\r", "\n")
    return list(islice(_walk(source.lstrip("\n"), 0, enclosed=False), MAX_PARTS))


def _walk(source: str, depth: int, *, enclosed: bool) -> Iterator[ParsedPart]:
    stop_if_cancelled()
    header, _, body = ("\n" + source).partition("\n\n")
    fields = fields_in(header)
    kind = re.split(r"[;\s]", fields.get("content-type") or "text/plain", maxsplit=1)[0].lower()
    if kind.startswith("multipart/") and (children := _children(fields, body)):
        yield ParsedPart(kind, fields, "", enclosed)
        for child in children if depth < MAX_DEPTH else ():
            yield from _walk(child, depth + 1, enclosed=enclosed)
        return
    text = _decoded(fields, body if fields else source)
    if kind in ("message/rfc822", "message/global"):
        yield ParsedPart(kind, fields, "", enclosed)
        if depth < MAX_DEPTH:
            # Each level of decoding can triple the bytes that are not ASCII, so it may not grow.
            inner = text.lstrip("\n").encode()[: len(source)]
            yield from _walk(inner.decode("latin-1"), depth + 1, enclosed=True)
    else:
        yield ParsedPart(
            kind, fields, _without_markup(text) if kind == "text/html" else text, enclosed
        )


def _children(fields: Fields, body: str) -> list[str]:
    named = _BOUNDARY.search(fields["content-type"])
    boundary = named and (named[1] or named[2])
    if not boundary or f"--{boundary}" not in body:
        if not (seen := _FIRST_DELIMITER.search(body)):
            return []
        boundary = seen[1]
    delimiter = rf"\n[ \t]?--{re.escape(boundary)}(?:--)?[ \t]*+(?:\n|\Z)"
    pieces = re.split(delimiter, "\n" + body, maxsplit=MAX_PARTS)
    return [piece for piece in pieces[1:] if piece.strip()]


def _decoded(fields: Fields, body: str) -> str:
    leaf = Message()
    if (encoding := fields.get("content-transfer-encoding", "").lower()) in (
        "base64",
        "quoted-printable",
    ):
        leaf["content-transfer-encoding"] = encoding
    if charset := _CHARSET.search(fields.get("content-type", "").lower()):
        leaf["content-type"] = f"text/plain; charset={charset[1]}"
    leaf.set_payload(body.encode("latin-1").decode("ascii", "surrogateescape"))
    return text_of(leaf)


def _without_markup(text: str) -> str:
    bare = _MARKUP.sub(lambda tag: _TAGS.get(tag[1].lower(), " "), text)
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), bare)
