"""Reading JSON values from a file, one at a time, and only where they can be read in one way."""

import json
import re
from collections.abc import Iterator
from typing import Any, NoReturn, TextIO

MAX_VALUE_LENGTH = 64 << 20  # characters in a receipt, or in one line of an export
_CHUNK = 1 << 16
_BETWEEN_VALUES = re.compile(r"[\s,\[\]]*")  # `jq -s` makes an array of an export

Json = dict[str, Any]


class InvalidProof(Exception):
    pass


def values_of(file: TextIO) -> Iterator[object]:
    """Yield the JSON values of a file one at a time, however they are spread over lines."""
    decoder = json.JSONDecoder(
        object_pairs_hook=_unambiguous,
        parse_float=_refuse_non_integer,
        parse_constant=_refuse_non_integer,
    )
    text, at, line = "", 0, 1  # `line` is the one where `text` starts
    while True:
        if between := _BETWEEN_VALUES.match(text, at):
            at = between.end()
        try:
            value, at = decoder.raw_decode(text, at)
        except json.JSONDecodeError as error:
            buffered = len(text) - at
            # No token spans lines, so reading more can only fix an error in the last line read.
            incomplete = text.find("\n", error.pos) < 0
            if incomplete and buffered >= MAX_VALUE_LENGTH:
                raise InvalidProof(
                    f"a value is longer than {MAX_VALUE_LENGTH:,} characters"
                ) from None
            if incomplete and (
                more := file.read(max(_CHUNK, min(buffered, MAX_VALUE_LENGTH - buffered)))
            ):
                text, at, line = text[at:] + more, 0, line + text.count("\n", 0, at)
            elif buffered:
                where = line + error.lineno - 1
                raise InvalidProof(f"line {where} is cut short, or is not JSON in UTF-8") from None
            else:
                return
        except (RecursionError, ValueError):
            raise InvalidProof("a value is nested too deeply, or a number is too long") from None
        else:
            yield value


def _unambiguous(pairs: list[tuple[str, Any]]) -> Json:
    """Build an object, and refuse a repeated key.

    Otherwise a reader could be shown one value while the other is verified.
    """
    if len(members := dict(pairs)) < len(pairs):
        raise InvalidProof("an object has the same key twice")
    return members


def _refuse_non_integer(number: str) -> NoReturn:
    raise InvalidProof(f"the number {number[:32]} is not an integer")
