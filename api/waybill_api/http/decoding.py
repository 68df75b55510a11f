"""Decode a body or a query string into typed values, or raise a 400 that names the field."""

import re
from typing import Any, TypeVar

import msgspec
from werkzeug.datastructures import MultiDict

from waybill_api.http.json_limits import check_json_limits
from waybill_engine.errors import from_validation, invalid
from waybill_engine.intake.draft import QUICK_BYTES
from waybill_engine.mail.pieces import PIECE_BYTES, stop_if_cancelled

T = TypeVar("T")

# PostgreSQL cannot store these characters.
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
# Group 1 matches what must be kept: an escaped backslash, or a complete surrogate pair.
# The other alternative matches a lone surrogate.
_ESCAPE = re.compile(rb"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..", re.IGNORECASE)
_LONGEST_ESCAPE = 12
_NUL = b"\\u0000"
_NO_BODY = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:(?:\{\s*\}|null)\s*)?")
_UNSTORABLE_PROBLEM = "must not contain NUL or half of a surrogate pair"


def is_quick_json(data: bytes | msgspec.Raw) -> bool:
    """Tell whether `decode_json` may run on the event loop."""
    return len(data) <= QUICK_BYTES // 2


def decode_json(data: bytes | msgspec.Raw, kind: type[T], *, allow_nul: bool = False) -> T:
    data = bytes(data).removeprefix(b"\xef\xbb\xbf")
    may_hold_nul = not allow_nul and _mentions_nul(data)
    if may_hold_nul or not is_quick_json(data):  # a small text cannot hold too many values
        check_json_limits(data)
    try:
        value = msgspec.json.decode(data, type=kind)
        if may_hold_nul and (path := _path_to_nul(msgspec.json.decode(data))) is not None:
            raise invalid(".".join(path).replace("\0", "\ufffd") or None, _UNSTORABLE_PROBLEM)
    except msgspec.ValidationError as error:
        raise from_validation(error) from None
    except (ValueError, RecursionError) as error:
        # msgspec does not say which field holds a lone surrogate. Replace each one with NUL and
        # decode again, so that the check for NUL names the field.
        if (rewritten := _with_nul_for_lone_surrogates(data)) != data:
            return decode_json(rewritten, kind, allow_nul=allow_nul)
        raise invalid(None, f"The body is not valid UTF-8 JSON ({error}).") from None
    return value


def require_no_body(data: bytes) -> None:
    """Refuse a body that a route would ignore. Some clients always send `{}` or `null`."""
    if not is_quick_json(data) or not _NO_BODY.fullmatch(data):
        raise invalid(None, "This route takes no body. Send none, or `{}`.")


def _mentions_nul(data: bytes) -> bool:
    if len(data) <= PIECE_BYTES:
        return _NUL in data
    starts = range(0, len(data), PIECE_BYTES)
    return any(data.find(_NUL, start, start + PIECE_BYTES + len(_NUL)) >= 0 for start in starts)


def _with_nul_for_lone_surrogates(data: bytes) -> bytes:
    rewritten, start = bytearray(data), 0
    while start < len(data):
        stop_if_cancelled()
        end = next_start = start + PIECE_BYTES
        for escape in _ESCAPE.finditer(data, start, end + _LONGEST_ESCAPE):
            if escape.start() >= end:
                break
            next_start = max(end, escape.end())
            if not escape[1]:
                rewritten[escape.start() : escape.end()] = _NUL
        start = next_start
    return bytes(rewritten)


def _path_to_nul(value: object) -> list[str] | None:
    """Return the keys and indexes that lead to the first NUL, or None if there is none."""
    if isinstance(value, dict):
        for key, item in value.items():
            if (path := [] if "\0" in key else _path_to_nul(item)) is not None:
                return [key[:80], *path]
    elif isinstance(value, list):
        for number, item in enumerate(value):
            if (path := _path_to_nul(item)) is not None:
                return [str(number), *path]
    return [] if isinstance(value, str) and "\0" in value else None


def decode_query(arguments: MultiDict[str, str], kind: type[T]) -> T:
    values: dict[str, Any] = {}
    fields = {field.encode_name: field for field in msgspec.structs.fields(kind)}  # type: ignore[arg-type]
    for name, texts in arguments.lists():
        if name not in fields:
            raise invalid(_UNSTORABLE.sub("\ufffd", name[:80]), "is not a known parameter")
        if any(map(_UNSTORABLE.search, texts)):
            raise invalid(name, _UNSTORABLE_PROBLEM)
        if fields[name].default_factory is list:
            values[name] = [text.strip() for text in texts]
        elif len(texts) == 1:
            values[name] = texts[0].strip()
        else:
            raise invalid(name, "may be given only once")
    try:
        return msgspec.convert(values, kind, strict=False)
    except msgspec.ValidationError as error:
        raise from_validation(error) from None
