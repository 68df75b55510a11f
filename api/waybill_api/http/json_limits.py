"""Counting the values of a JSON text and their depth, before any of them becomes an object."""

from collections.abc import Iterator

from waybill_engine.errors import ErrorType, Refusal, invalid
from waybill_engine.mail.pieces import slices

MAX_JSON_VALUES = 100_000
MAX_JSON_DEPTH = 64

_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


def check_json_limits(data: bytes) -> None:
    """Refuse a text with too many values or levels. Its syntax is left to the decoder."""
    values = depth = 0
    for text in _outside_strings(data):
        brackets = text.translate(None, _NOT_BRACKETS)
        values += text.count(b",") + brackets.count(b"[") + brackets.count(b"{")
        if values > MAX_JSON_VALUES:
            problem = f"The body holds more than {MAX_JSON_VALUES:,} JSON values."
            raise Refusal(ErrorType.PAYLOAD_TOO_LARGE, problem)
        for bracket in brackets:
            depth += 1 if bracket in b"[{" else -1
            if depth > MAX_JSON_DEPTH:
                raise invalid(None, f"The body is nested more than {MAX_JSON_DEPTH} levels deep.")
            if depth < 0:  # the decoder will stop here, if not before
                return


def _outside_strings(data: bytes) -> Iterator[bytes]:
    in_string, open_escape = False, b""
    for piece in slices(data):
        plain = (open_escape + piece).replace(b"\\\\", b"").replace(b'\\"', b"")
        open_escape = b"\\" if plain.endswith(b"\\") else b""
        runs = plain.split(b'"')
        yield b"".join(runs[in_string::2])
        in_string ^= len(runs) % 2 == 0
