"""Parsing a stored message from the bytes that were sent, which the chain covers."""

import re
from collections.abc import Callable, Iterator
from email.message import Message
from typing import NamedTuple

from waybill_engine.mail import charsets, encoded_words, headers, parameters, transfer_encodings
from waybill_engine.mail.pieces import PIECE_BYTES, stop_if_cancelled
from waybill_engine.mail.structure import MAX_DEPTH, Entity, OutlineLimits, header_length, outline

MAX_SHOWN_PARTS = 5000
MAX_SHOWN_DEPTH = 200
MAX_SHOWN_HEADER_BYTES = 2 << 20
MAX_SCANNED_BYTES = 64 << 20  # each level scans its bytes again, so large mail is read less deeply
MAX_NAME_LENGTH = 255
MAX_NOTES = 20

# The fields that Waybill writes itself, or that only a receiver may write.
RESERVED_FIELDS = frozenset(
    [
        "from",
        "sender",
        "to",
        "cc",
        "bcc",
        "reply-to",
        "subject",
        "date",
        "message-id",
        "mime-version",
        "content-type",
        "content-transfer-encoding",
        "content-disposition",
        "list-unsubscribe",
        "list-unsubscribe-post",
        "feedback-id",
        "dkim-signature",
        "return-path",
        "received",
        "authentication-results",
    ]
)
_RESERVED_PREFIXES = ("x-waybill-", "arc-")

_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_LOST_CHARACTERS = "has characters that could not be decoded"


class ParsedAttachment(NamedTuple):
    position: int  # its id is made from this, so it must not change between versions
    filename: str
    content_type: str
    content: bytes
    inline: bool
    cid: str | None


class ParsedMessage(NamedTuple):
    text: str | None
    html: str | None
    reply_to: str | None
    headers: dict[str, str]
    attachments: list[ParsedAttachment]
    not_shown: list[str]  # sentences that say what only the raw message has


def is_reserved(name: str) -> bool:
    return name.lower() in RESERVED_FIELDS or name.lower().startswith(_RESERVED_PREFIXES)


def decoded_field(value: str) -> str:
    """Return a field's value as text: unfolded, and with its encoded words decoded."""
    unfolded = charsets.without_surrogates(value).replace("\r", "").replace("\n", "")
    return encoded_words.decode(unfolded)


def text_of(part: Message) -> str:
    data = part.get_payload(decode=True)
    if not isinstance(data, bytes):
        return ""
    charset = _charset(str(part.get("content-type", "")))
    return charsets.decode(data, charset).replace("\r\n", "\n")


def parse_message(raw: bytes) -> ParsedMessage:
    """Read any bytes. What cannot be read is left out or replaced, and named in `not_shown`."""
    notes: list[str] = []
    fields = _fields(raw, notes)
    root = _outline(raw)
    if any(part.cut_short for part in root.walk()):
        notes.append("Some parts are not shown: there are too many, or they are nested too deeply.")
    bodies: dict[str, list[str]] = {"text/plain": [], "text/html": []}
    attachments = []
    leaves = list(_leaves(root))
    has_calendar_file = any(_is_calendar_file(leaf.part) for leaf in leaves)
    for leaf in leaves:
        stop_if_cancelled()
        is_invitation = leaf.part.media_type == "text/calendar" and not _filename(leaf.part)
        if leaf.is_body:
            bodies[leaf.part.media_type].append(_text(raw, leaf.part, notes))
        elif not (is_invitation and has_calendar_file):  # which is the same invitation
            attachments.append(_attachment(raw, leaf, notes))
    notes = list(dict.fromkeys(notes))
    if len(notes) > MAX_NOTES:
        notes[MAX_NOTES:] = [f"There are {len(notes) - MAX_NOTES} more such problems."]
    return ParsedMessage(
        _joined(bodies["text/plain"]),
        _joined(bodies["text/html"]),
        next((value for name, value in fields.items() if name.lower() == "reply-to"), None),
        {name: value for name, value in fields.items() if not is_reserved(name)},
        attachments,
        notes,
    )


def find_attachment(raw: bytes, is_wanted: Callable[[int], bool]) -> ParsedAttachment | None:
    """Return the attachment whose position is wanted, and decode no other."""
    for leaf in _leaves(_outline(raw)):
        if leaf.position >= 0 and is_wanted(leaf.position):
            return _attachment(raw, leaf, [])
    return None


def _is_calendar_file(part: Entity) -> bool:
    return part.media_type in ("text/calendar", "application/ics") and bool(_filename(part))


def _outline(raw: bytes) -> Entity:
    depth = min(max(MAX_SCANNED_BYTES // (len(raw) + 1), MAX_DEPTH), MAX_SHOWN_DEPTH)
    return outline(
        raw, OutlineLimits(depth, MAX_SHOWN_PARTS, MAX_SHOWN_HEADER_BYTES, enclosed=False)
    )


def _fields(raw: bytes, notes: list[str]) -> dict[str, str]:
    """Return the fields that are shown, which are Reply-To and those that are not reserved."""
    header = raw[: header_length(raw, most=MAX_SHOWN_HEADER_BYTES)]
    fields: dict[str, str] = {}
    for _, field in headers.split_fields(header):
        name, _, value = field.decode(errors="replace").partition(":")
        name = name.rstrip()
        if is_reserved(name) and name.lower() != "reply-to":
            continue
        text = decoded_field(value.lstrip(" \t\r\n"))
        if fields.get(name, text) != text:
            notes.append(f"The field {name} is repeated, and only the last is shown.")
        if charsets.REPLACEMENT in text:
            notes.append(f"The field {name} {_LOST_CHARACTERS}.")
        fields[name] = text
    return fields


class _Leaf(NamedTuple):
    part: Entity
    is_body: bool
    # Every leaf has a position, except the first text and the first HTML, which have -1. A later
    # text keeps its own although it is shown in the body, so that ids once given out stay valid.
    position: int


def _leaves(root: Entity) -> Iterator[_Leaf]:
    started: set[str] = set()
    position = 0
    for part, is_body in _sorted_parts(root, frozenset()):
        if is_body and part.media_type not in started:
            started.add(part.media_type)
            yield _Leaf(part, is_body, -1)
        else:
            yield _Leaf(part, is_body, position)
            position += 1


def _sorted_parts(part: Entity, taken: frozenset[str]) -> Iterator[tuple[Entity, bool]]:
    """Yield each leaf, and whether it is part of the body. Types in `taken` no longer can be."""
    if not part.children:
        is_text = part.media_type in ("text/plain", "text/html") and part.media_type not in taken
        yield part, is_text and _disposition(part) != "attachment" and not _filename(part)
    shown: set[str] = set()
    for child in part.children:
        # Parts follow each other, unless one is another version of the same text (RFC 2046
        # §5.1.4), or a resource that the first part refers to (RFC 2387).
        apart = part.media_type == "multipart/alternative" or (
            part.media_type == "multipart/related"
            and (b"content-id" in child.fields or b"content-location" in child.fields)
        )
        for leaf, is_body in _sorted_parts(child, taken | shown if apart else taken):
            if is_body:
                shown.add(leaf.media_type)
            yield leaf, is_body


def _text(raw: bytes, part: Entity, notes: list[str]) -> str:
    subject = "The HTML" if part.media_type == "text/html" else "The text"
    data, charset = _body(raw, part, subject, notes), _charset(part.value(b"content-type"))
    text = charsets.decode(data, charset)
    if charsets.REPLACEMENT in text and not charsets.is_valid(data, charset):
        notes.append(f"{subject} {_LOST_CHARACTERS}.")
    return _with_lf(text)


def _with_lf(text: str) -> str:
    converted, start = [], 0
    while start < len(text):
        end = start + PIECE_BYTES
        end += text.startswith("\r\n", end - 1)
        converted.append(text[start:end].replace("\r\n", "\n"))
        start = end
    return "".join(converted)


def _joined(texts: list[str]) -> str | None:
    """Join the pieces of a body so that each starts on a new line."""
    if not texts:
        return None
    ended = [text if not text or text.endswith("\n") else text + "\n" for text in texts[:-1]]
    return "".join([*ended, texts[-1]])


def _attachment(raw: bytes, leaf: _Leaf, notes: list[str]) -> ParsedAttachment:
    part = leaf.part
    filename = _filename(part) or "attachment"
    if too_long := len(filename) > MAX_NAME_LENGTH:  # it must fit in a download's header
        filename = f"{filename[: MAX_NAME_LENGTH - 21]}…{filename[-20:]}"
    subject = f'The attachment "{filename}"'
    if too_long:
        notes.append(f"{subject} has a longer name.")
    if charsets.REPLACEMENT in filename:
        notes.append(f"{subject} has a name that could not be decoded.")
    if part.media_type.startswith("multipart/"):
        notes.append(f"{subject} is a multipart that could not be split into its parts.")
    return ParsedAttachment(
        leaf.position,
        filename,
        _one_line(part.media_type[:MAX_NAME_LENGTH]),
        _body(raw, part, subject, notes),
        inline=_disposition(part) == "inline",
        cid=_one_line(decoded_field(part.value(b"content-id"))).strip("<> ") or None,
    )


def _body(raw: bytes, part: Entity, subject: str, notes: list[str]) -> bytes:
    if part.body_start - part.start > MAX_SHOWN_HEADER_BYTES - 1000:  # the limit may cut a line
        notes.append(f"{subject} has a header that is too long to read.")
    data, problem = transfer_encodings.decode(raw[part.body_start : part.end], part.encoding)
    if problem:
        notes.append(f"{subject} {problem}.")
    return data


def _charset(content_type: str) -> str:
    return parameters.token(parameters.find(parameters.split(content_type)[1], "charset"))


def _disposition(part: Entity) -> str:
    return parameters.token(parameters.split(part.value(b"content-disposition"))[0])


def _filename(part: Entity) -> str:
    for field, name in ((b"content-disposition", "filename"), (b"content-type", "name")):
        _, given = parameters.split(part.value(field))
        if filename := _one_line(parameters.find(given, name, words=True)):
            return filename
    return ""


def _one_line(text: str) -> str:
    return _CONTROL.sub(" ", text).strip()
