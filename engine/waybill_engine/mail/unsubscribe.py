"""Reading and writing List-Unsubscribe (RFC 2369), and its one-click form (RFC 8058)."""

import re

from waybill_engine.mail import headers

URI = re.compile(r"(?:https?://|mailto:)[!-;=?-~]{1,880}", re.IGNORECASE)

_BRACKETED = re.compile(r"<([^<>]*)>")
_BEFORE_A_URI = re.compile(r",(?=\s*(?:https?|mailto):)", re.IGNORECASE)


def uris_in(value: str) -> list[str]:
    """Return the URIs of a value, unchecked. They may be in angle brackets, or all bare."""
    return _BRACKETED.findall(value) or [uri.strip() for uri in _BEFORE_A_URI.split(value)]


def fields(uris: list[str], *, one_click: bool) -> str:
    field = headers.literal("List-Unsubscribe", ", ".join(f"<{uri}>" for uri in uris))
    return f"{field}List-Unsubscribe-Post: List-Unsubscribe=One-Click\r\n" if one_click else field
