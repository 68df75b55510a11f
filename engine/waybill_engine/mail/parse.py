"""Parsing a stored message from the bytes that were sent, which the chain covers."""

import email.policy
from email.headerregistry import HeaderRegistry
from email.message import Message
from email.parser import BytesParser
from typing import NamedTuple

from waybill_engine.mail.mime import Attachment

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

# Every field as plain text: the structured parsers are slow, and choke on some real mail.
_AS_TEXT = email.policy.default.clone(header_factory=HeaderRegistry(use_default_map=False))


class ParsedMessage(NamedTuple):
    text: str | None
    html: str | None
    reply_to: str | None
    headers: dict[str, str]
    attachments: list[Attachment]


def is_reserved(name: str) -> bool:
    return name.lower() in RESERVED_FIELDS or name.lower().startswith(_RESERVED_PREFIXES)


def decoded_field(value: str) -> str:
    if "=?" not in value and value.isprintable():  # the parser would take 40 µs to change nothing
        return value
    try:
        return str(_AS_TEXT.header_fetch_parse("field", value))
    except UnicodeError:  # an encoded word that stands for half a surrogate pair
        return value.encode(errors="replace").decode()


def text_of(part: Message) -> str:
    data = part.get_payload(decode=True)
    if not isinstance(data, bytes):
        return ""
    try:
        text = data.decode(part.get_content_charset("utf-8"), "replace")
    except (LookupError, ValueError):  # the part names a charset that does not exist
        text = data.decode("utf-8", "replace")
    return text.encode(errors="replace").decode().replace("\r\n", "\n")


def parse_message(raw: bytes) -> ParsedMessage:
    try:
        message = BytesParser().parsebytes(raw)
        leaves = _leaves(message)
    except RecursionError:
        message, leaves = BytesParser().parsebytes(raw, headersonly=True), []
    bodies: dict[str, str] = {}
    attachments = []
    for part in leaves:
        kind = part.get_content_type()
        is_file = part.get_filename() or part.get_content_disposition() == "attachment"
        if kind in ("text/plain", "text/html") and not is_file and kind not in bodies:
            bodies[kind] = text_of(part)
        else:
            attachments.append(_attachment(part))
    fields = {name: decoded_field(value) for name, value in message.raw_items()}
    return ParsedMessage(
        bodies.get("text/plain"),
        bodies.get("text/html"),
        next((value for name, value in fields.items() if name.lower() == "reply-to"), None),
        {name: value for name, value in fields.items() if not is_reserved(name)},
        attachments,
    )


def _leaves(part: Message) -> list[Message]:
    children = part.get_payload()
    if part.get_content_maintype() != "multipart" or not isinstance(children, list):
        return [part]
    return [leaf for child in children if isinstance(child, Message) for leaf in _leaves(child)]


def _attachment(part: Message) -> Attachment:
    content = part.get_payload(decode=True)
    if not isinstance(content, bytes):  # an enclosed message
        content = part.as_bytes().partition(b"\n\n")[2]
    filename = part.get_filename() or "attachment"
    if not isinstance(part.get_param("filename", header="content-disposition"), tuple):
        filename = decoded_field(filename)  # against the rules, many clients use encoded words here
    return Attachment(
        filename,
        decoded_field(part.get_content_type()),
        content,
        inline=part.get_content_disposition() == "inline",
        cid=decoded_field(str(part.get("content-id", ""))).strip("<> ") or None,
    )
