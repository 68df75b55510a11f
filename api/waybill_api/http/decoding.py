"""Decode a body or a query string into typed values, or raise a 400 that names the field."""

import re
from typing import Any, TypeVar

import msgspec
from werkzeug.datastructures import MultiDict

from waybill_engine.errors import from_validation, invalid

T = TypeVar("T")

# PostgreSQL cannot store these characters.
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
# Group 1 matches what must be kept: an escaped backslash, or a complete surrogate pair.
# The other alternative matches a lone surrogate.
_ESCAPE = re.compile(rb"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..", re.IGNORECASE)
_NO_BODY = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:(?:\{\s*\}|null)\s*)?")
_UNSTORABLE_PROBLEM = "must not contain NUL or half of a surrogate pair"


def decode_json(data: bytes | msgspec.Raw, kind: type[T], *, allow_nul: bool = False) -> T:
    data = bytes(data).removeprefix(b"\xef\xbb\xbf")
    try:
        value = msgspec.json.decode(data, type=kind)
        if not allow_nul and b"\\u0000" in data:
            _refuse_unstorable(msgspec.json.decode(data), [])
    except msgspec.ValidationError as error:
        raise from_validation(error) from None
    except (ValueError, RecursionError) as error:
        # msgspec does not say which field holds a lone surrogate. Replace each one with NUL and
        # decode again, so that the check for NUL names the field.
        if (rewritten := _ESCAPE.sub(lambda match: match[1] or b"\\u0000", data)) != data:
            return decode_json(rewritten, kind, allow_nul=allow_nul)
        raise invalid(None, f"The body is not valid UTF-8 JSON ({error}).") from None
    return value


def require_no_body(data: bytes) -> None:
    """Refuse a body that a route would ignore. Some clients always send `{}` or `null`."""
    if not _NO_BODY.fullmatch(data):
        raise invalid(None, "This route takes no body. Send none, or `{}`.")


def _refuse_unstorable(value: object, path: list[str]) -> None:
    if isinstance(value, str) and _UNSTORABLE.search(value):
        raise invalid(_UNSTORABLE.sub("\ufffd", ".".join(path)) or None, _UNSTORABLE_PROBLEM)
    if isinstance(value, dict):
        for key, item in value.items():
            _refuse_unstorable(key, [*path, key[:80]])
            _refuse_unstorable(item, [*path, key[:80]])
    elif isinstance(value, list):
        for number, item in enumerate(value):
            _refuse_unstorable(item, [*path, str(number)])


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
