"""Recognise the head of a plain send: a request that can be read in only one way. No I/O.

This accepts a strict subset of what h11 accepts, and refuses nothing. Whatever it does not
recognise goes to Hypercorn untouched, so the two never disagree about where a request ends.
"""

import re
from collections.abc import Container
from typing import NamedTuple

MAX_HEAD_BYTES = 16 << 10

_BLANK_LINE = re.compile(rb"\n\r?\n")  # as h11 finds it
# RFC 9112 §3 and §5, without bare line feeds, folded lines, tabs or bytes beyond ASCII.
_PLAIN_HEAD = re.compile(
    rb"POST (?P<target>[!-~]++) HTTP/1\.(?P<minor>[01])\r\n"
    rb"(?P<fields>(?:[A-Za-z0-9_-]++:[ -~]*+\r\n)+)\r\n"
)
_PLAIN_HOST = re.compile(rb"(?:(?:[\w-]{1,63}\.)*[\w-]{1,63}|\[[0-9a-f:]+\])(?::[0-9]{1,5})?")
_PLAIN_LENGTH = re.compile(rb"[0-9]{1,10}")
_UNUSUAL_FIELDS = frozenset({b"transfer-encoding", b"expect", b"upgrade"})


class SendHead(NamedTuple):
    target: bytes
    headers: dict[bytes, bytes]  # by name in lower case
    size: int  # of the head, with its blank line
    body_size: int
    keep_alive: bool


def needs_more(data: bytes, searched: int = 0) -> bool:
    """Tell whether h11 would wait for more of this head. The first `searched` bytes did."""
    if not data:
        return True
    if data[0] <= ord(" ") or len(data) > MAX_HEAD_BYTES:
        return False
    return not _BLANK_LINE.search(data, max(searched - 2, 0))


def parse_send_head(data: bytes, targets: Container[bytes]) -> SendHead | None:
    """Return the head with which `data` starts, if it is a plain POST to one of `targets`."""
    match = _PLAIN_HEAD.match(data, 0, MAX_HEAD_BYTES)
    if match is None or match["target"] not in targets:
        return None
    headers = {}
    for line in (lines := match["fields"].splitlines()):
        name, _, value = line.partition(b":")
        headers[name.lower()] = value.strip()
    connection = headers.get(b"connection", b"keep-alive").lower()
    if (
        len(headers) < len(lines)  # a field is repeated
        or not _UNUSUAL_FIELDS.isdisjoint(headers)
        or connection not in (b"keep-alive", b"close")
        or not _PLAIN_HOST.fullmatch(headers.get(b"host", b""))
        or not _PLAIN_LENGTH.fullmatch(length := headers.get(b"content-length", b""))
    ):
        return None
    keep_alive = match["minor"] == b"1" and connection == b"keep-alive"
    return SendHead(match["target"], headers, match.end(), int(length), keep_alive)
