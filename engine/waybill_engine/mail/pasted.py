"""Finding the address or id in what someone has pasted from a ticket, a chat or a mail client."""

import re
import unicodedata
from urllib.parse import unquote

from waybill_engine.mail.addresses import Address
from waybill_engine.mail.mailboxes import MAX_MAILBOX_LENGTH, parse_mailbox

_LABEL = re.compile(r"\A\s*(?:message-id|to):", re.IGNORECASE)
_MAILTO = re.compile(r"mailto:([^\s<>\]?]*)(?:\?[^\s<>\]]*)?", re.IGNORECASE)
_BRACKETED = re.compile(r"[<\[(]([^<>\[\]()]*@[^<>\[\]()]*)[>\])]")
_OPENING, _CLOSING = "<[(\"'`\u2039«“\u2018 ", ">])\"'`\u203a»”\u2019 .,;:!?"


def unwrapped(text: str) -> str:
    """Return the text without a label, `mailto:`, invisible characters or punctuation around it."""
    return _cleaned(text).lstrip(_OPENING).rstrip(_CLOSING)


def pasted_address(text: str) -> Address:
    """Read a mailbox. Failing that, read the one address that the text holds, or raise."""
    try:
        return parse_mailbox(text).address
    except ValueError:
        if len(text) > MAX_MAILBOX_LENGTH or "@" not in _cleaned(text):
            raise
    # Outlook writes `a@b.example<mailto:a@b.example>`, and `Ann [mailto:a@b.example]`.
    parts = [part for part in _BRACKETED.split(_cleaned(text)) if "@" in part]
    first, *others = (parse_mailbox(unwrapped(part)).address for part in parts)
    if any(other.key != first.key for other in others):
        raise ValueError("it holds more than one address")
    return first


def _cleaned(text: str) -> str:
    visible = "".join(letter for letter in text if unicodedata.category(letter) != "Cf")
    plain = _MAILTO.sub(lambda link: unquote(link[1]), _LABEL.sub("", visible))
    return " ".join(plain.split())
