"""From a request's bytes and query string to typed values, or to a 400 that names the field."""

import re
from typing import Any, TypeVar

import msgspec
from werkzeug.datastructures import MultiDict

from waybill_engine.errors import from_validation, invalid

T = TypeVar("T")

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_ESCAPE = re.compile(rb"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..", re.IGNORECASE)
_UNSTORABLE_PROBLEM = "must not hold NUL or half a surrogate pair"


def decode_json(data: bytes | msgspec.Raw, kind: type[T], *, allow_nul: bool = False) -> T:
    data = bytes(data).removeprefix(b"\xef\xbb\xbf")
    try:
        value = msgspec.json.decode(data, type=kind)
        if not allow_nul and b"\\u0000" in data:
            _walk(msgspec.json.decode(data), [])
    except msgspec.ValidationError as error:
        raise from_validation(error) from None
    except (ValueError, RecursionError) as error:
        # Of a lone surrogate msgspec tells only the byte. As a NUL, it is refused by field.
        if (mended := _ESCAPE.sub(lambda match: match[1] or b"\\u0000", data)) != data:
            return decode_json(mended, kind, allow_nul=allow_nul)
        raise invalid(None, f"The body is not valid UTF-8 JSON ({error}).") from None
    return value


def _walk(value: object, path: list[str]) -> None:
    if isinstance(value, str) and _UNSTORABLE.search(value):
        raise invalid(_UNSTORABLE.sub("\ufffd", ".".join(path)) or None, _UNSTORABLE_PROBLEM)
    if isinstance(value, dict):
        for key, item in value.items():
            _walk(key, [*path, key[:80]])
            _walk(item, [*path, key[:80]])
    elif isinstance(value, list):
        for number, item in enumerate(value):
            _walk(item, [*path, str(number)])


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
