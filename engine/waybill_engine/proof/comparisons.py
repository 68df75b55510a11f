"""Reading what an auditor has kept: earlier checkpoints, and the message from a mailbox."""

import json
import re
from collections.abc import Iterator
from hashlib import sha256

from waybill_engine.proof.signatures import Statement

MAX_FIELDS = 300
MAX_STARTS = 10

_FIELD_START = re.compile(rb"\r\n(?![ \t])")
# Filters and mail stores put these anywhere in the header.
_ADDED = re.compile(
    rb"(?i)x-(spam|virus|rspam|mozilla|uid|keywords|status)|status:|content-length:"
)
# An added one of these would change what a reader sees.
_SHOWN = re.compile(rb"(?i)(from|sender|reply-to|to|cc|subject|date|content-(?!length)[\w-]+)\s*:")


def checkpoints_in(text: str) -> list[Statement]:
    """Find every checkpoint in JSON or JSON Lines: a page of them, a webhook, a receipt, a file."""
    found: list[Statement] = []
    decoder, position = json.JSONDecoder(), 0
    while start := re.compile(r"\S").search(text, position):
        value, position = decoder.raw_decode(text, start.start())
        found += _checkpoints(value)
    return found


def _checkpoints(value: object) -> Iterator[Statement]:
    if isinstance(value, list):
        for member in value:
            yield from _checkpoints(member)
    elif isinstance(value, dict):
        if {"seq", "hash", "signature", "keyId"} <= value.keys() and "type" not in value:
            yield value
        # What a restore abandoned, or a sender wrote, is no claim about the chain.
        yield from _checkpoints([v for k, v in value.items() if k not in ("abandoned", "metadata")])


def is_the_message(copy: bytes, content_hash: str) -> bool:
    """Tell whether a mailbox's copy is the message, apart from header fields that were added."""
    copy = copy.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
    header, _, body = copy.partition(b"\r\n\r\n")
    if len(fields := _FIELD_START.split(header)) > MAX_FIELDS:
        return False
    bodies = [body, body.removesuffix(b"\r\n"), body + b"\r\n"]  # a mailbox file adds an empty line
    if header.startswith(b"From "):
        bodies += [re.sub(rb"(?m)^>(>*From )", rb"\1", each) for each in bodies]
    for each in dict.fromkeys(bodies):
        for candidate in _headers(fields):
            digest = sha256(candidate)
            digest.update(each)
            if digest.hexdigest() == content_hash:
                return True
    return False


def _headers(fields: list[bytes]) -> Iterator[bytes]:
    """Ours starts with its signature, and receivers add to either end."""
    versions = [fields, [field for field in fields if not _ADDED.match(field)]]
    for version in versions[: 1 + (versions[0] != versions[1])]:
        starts = [n for n, field in enumerate(version) if field.startswith(b"DKIM-Signature:")]
        shown = [n for n, field in enumerate(version) if _SHOWN.match(field)] or [0]
        for start in [start for start in starts if start < shown[0]][-MAX_STARTS:]:
            for end in range(len(version), shown[-1], -1):
                yield b"\r\n".join(version[start:end]) + b"\r\n\r\n"
