"""Writing header fields, and splitting a header block without rewriting it."""

import re
from base64 import b64encode
from collections.abc import Iterable, Iterator
from datetime import datetime
from email.utils import format_datetime
from urllib.parse import quote

from waybill_engine.mail.addresses import on_the_wire
from waybill_engine.mail.mailboxes import Mailbox

WIDTH = 78
MAX_WORD_LENGTH = 900  # leaves room for a field name within the 998 octets of RFC 5322 §2.1.1

# Without the look-behind, a search would start again at each space of a final run.
_WORD = re.compile(r"(?<![ \t])[ \t]*[^ \t]+")
_PLAIN_PHRASE = re.compile(r"[\w!#$%&'*+/^`{|}~-]+(?: [\w!#$%&'*+/^`{|}~-]+)*", re.ASCII)
_FIELD_END = re.compile(rb"\r\n(?![ \t])")


def literal(name: str, value: str) -> str:
    """Return a field with its words unencoded, however long, and folded between them."""
    if len(name) + len(value) + 2 <= WIDTH and "=?" not in value:
        return f"{name}: {value}\r\n"
    return fold(name, _WORD.findall(" " + value))


def stamp(date: datetime, header_id: str) -> str:
    return f"Date: {format_datetime(date)}\r\nMessage-ID: <{header_id}>\r\n"


def fits_literally(value: str) -> bool:
    if len(value) <= MAX_WORD_LENGTH:
        return True
    return max(map(len, _WORD.findall(value)), default=len(value)) <= MAX_WORD_LENGTH


def unstructured(name: str, text: str) -> str:
    """Return a field that decodes to exactly `text`."""
    if _is_plain(text) and fits_literally(text):
        return literal(name, text)
    return fold(name, encoded_words(text))


def mailboxes(name: str, boxes: Iterable[Mailbox]) -> str:
    words: list[str] = []
    for box in boxes:
        if words:
            words[-1] += ","
        # An address is never encoded (RFC 2047 §5). Some parsers misread a bare one with quotes.
        address = on_the_wire(str(box.address))
        if box.name:
            words += phrase(box.name)
        words.append(f" <{address}>" if box.name or address[0] == '"' else f" {address}")
    return fold(name, words)


def parameter(name: str, value: str) -> str:
    """Return a MIME parameter on its own lines, continued as in RFC 2231 if necessary."""
    if _is_plain(value) and len(value) <= 60 and not {'"', "\\"} & set(value):
        return f';\r\n {name}="{value}"'
    pieces = [quote(piece, safe="") for piece in _pieces(value, 18)]
    pieces[0] = "utf-8''" + pieces[0]
    if len(pieces) == 1:
        return f";\r\n {name}*={pieces[0]}"
    return "".join(f";\r\n {name}*{number}*={piece}" for number, piece in enumerate(pieces))


def quoted_parameter(name: str, value: str) -> str:
    """Return a MIME parameter in one piece. The value must be printable ASCII."""
    return f';\r\n {name}="{_escaped(value)}"'


def name_parameter(filename: str) -> str:
    """Return the `name` of a Content-Type, for clients that do not read RFC 2231.

    RFC 2047 §5 forbids encoded words here, but they are all that some versions of Outlook read.
    """
    if _is_plain(filename):
        return quoted_parameter("name", filename)
    words = "\r\n".join(encoded_words(filename)).lstrip()
    return f';\r\n name="{words}"'


def split_fields(block: bytes) -> list[tuple[bytes, bytes]]:
    """Split a header block into pairs of a lower-case name and the field without its CRLF."""
    return [
        (field.partition(b":")[0].rstrip().lower(), field)
        for field in _FIELD_END.split(block)
        if field
    ]


def _is_plain(text: str) -> bool:
    return text.isascii() and text.isprintable() and "=?" not in text and text == text.strip()


def _escaped(text: str) -> str:
    return re.sub(r'["\\]', r"\\\g<0>", text)


def phrase(name: str) -> list[str]:
    """Return a display name as words to fold between, each with the white space before it."""
    if _PLAIN_PHRASE.fullmatch(name) and fits_literally(name):
        return _WORD.findall(" " + name)
    if _is_plain(name) and fits_literally(escaped := _escaped(name)):
        return _WORD.findall(f' "{escaped}"')
    return encoded_words(name)


def encoded_words(text: str) -> list[str]:
    return [f" =?utf-8?b?{b64encode(piece).decode()}?=" for piece in _pieces(text, 39)]


def _pieces(text: str, size: int) -> Iterator[bytes]:
    """The UTF-8 of `text` in pieces of at most `size` bytes, none of which splits a character."""
    data, start = text.encode(), 0
    while start < len(data):
        end = start + size
        while end < len(data) and data[end] & 0xC0 == 0x80:
            end -= 1
        yield data[start:end]
        start = end


def fold(name: str, words: list[str]) -> str:
    """Join words, each of which brings the white space before it."""
    lines = [f"{name}:{words[0] if words else ''}"]
    for word in words[1:]:
        if len(lines[-1]) + len(word) > WIDTH - 2:  # encoded words allow 76 (RFC 2047 §2)
            lines.append(word)
        else:
            lines[-1] += word
    return "\r\n".join(lines) + "\r\n"
