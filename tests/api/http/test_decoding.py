"""What decoding assumes about msgspec, which reports errors only as text.

If an upgrade breaks a test here, correct `errors.from_validation` or `decoding.decode_json`.
"""

from typing import Annotated

import msgspec
import pytest
from werkzeug.datastructures import MultiDict

from waybill_api.http.decoding import decode_json, decode_query
from waybill_api.http.resource import Input
from waybill_engine.errors import ErrorType, Refusal

UNSTORABLE = "must not contain NUL or half of a surrogate pair"


class File(Input):
    file_name: str


class Body(Input):
    text: str = ""
    limit: Annotated[int, msgspec.Meta(le=9)] = 1
    tags: list[str] = msgspec.field(default_factory=list)
    files: list[File] = msgspec.field(default_factory=list)
    labels: dict[Annotated[str, msgspec.Meta(max_length=3)], str] | None = None


def refused(decode, data, kind=Body):
    with pytest.raises(Refusal) as caught:
        decode(data, kind)
    assert caught.value.type is ErrorType.INVALID_REQUEST
    return caught.value.field, caught.value.problem


@pytest.mark.parametrize(
    ("data", "msgspec_text", "field", "problem"),
    [
        (b"[]", "Expected `object`, got `array`", None, "expected object, got array"),
        (b'{"text":1}', "Expected `str`, got `int` - at `$.text`", "text", "expected str, got int"),
        (b'{"limit":10}', "Expected `int` <= 9 - at `$.limit`", "limit", "expected int <= 9"),
        (b'{"x":1}', "Object contains unknown field `x`", "x", "is not a known field"),
        (
            b'{"files":[{}]}',
            "Object missing required field `fileName` - at `$.files[0]`",
            "files.0.fileName",
            "is required",
        ),
        (
            b'{"files":[{"a-b":1}]}',
            "Object contains unknown field `a-b` - at `$.files[0]`",
            "files.0.a-b",
            "is not a known field",
        ),
        (
            b'{"labels":{"a":1}}',
            "Expected `str`, got `int` - at `$.labels[...]`",
            "labels",
            "expected str, got int",
        ),
        (
            b'{"labels":{"long":""}}',
            "Expected `str` of length <= 3 - at `key` in `$.labels`",
            "labels",
            "expected str of length <= 3",
        ),
    ],
)
def test_the_field_and_the_problem_are_read_from_msgspecs_text(data, msgspec_text, field, problem):
    with pytest.raises(msgspec.ValidationError) as caught:
        msgspec.json.decode(data, type=Body)

    assert str(caught.value) == msgspec_text
    assert refused(decode_json, data) == (field, problem)


def test_query_errors_have_the_same_text_as_body_errors():
    assert refused(decode_query, MultiDict({"limit": "10"})) == ("limit", "expected int <= 9")
    assert refused(decode_query, MultiDict(), File) == ("fileName", "is required")


@pytest.mark.parametrize("data", [b"", b"{", b"{} x", b'{"text":"\xff"}', b'{"text":"\\ud800",'])
def test_malformed_json_is_refused_without_a_field(data):
    field, problem = refused(decode_json, data)

    assert field is None
    assert problem.startswith("The body is not valid UTF-8 JSON")


def test_very_deep_nesting_is_refused():
    assert refused(decode_json, b"[" * 100_000, object)[0] is None


@pytest.mark.parametrize(
    "escapes", [rb"\ud800", rb"\uDBFF and more", rb"\udc00", rb"\ude00\ud83d", rb"\\\ud800"]
)
def test_msgspec_names_no_field_for_a_lone_surrogate_so_the_retry_finds_it(escapes):
    data = b'{"text":"\\ud83d\\ude00","tags":["ok","%b"]}' % escapes
    with pytest.raises(msgspec.DecodeError) as caught:
        msgspec.json.decode(data, type=Body)

    assert not isinstance(caught.value, msgspec.ValidationError)
    assert "tags" not in str(caught.value)
    assert refused(decode_json, data) == ("tags.1", UNSTORABLE)


def test_the_retry_leaves_pairs_and_escaped_backslashes_alone():
    data = rb'["\ud83d\uDE00", "\\ud800", "\ud800"]'

    assert decode_json(data, list[str], allow_nul=True) == ["😀", r"\ud800", "\0"]


def test_a_batch_item_with_a_lone_surrogate_is_refused_alone():
    data = rb'[{"text":"ok"}, {"text":"\ud800"}]'
    good, bad = decode_json(data, list[msgspec.Raw], allow_nul=True)

    assert decode_json(good, Body).text == "ok"
    assert refused(decode_json, bad) == ("text", UNSTORABLE)


def test_an_escape_is_the_only_way_for_nul_to_get_past_msgspec():
    assert msgspec.json.decode(rb'"\u0000"') == "\0"
    with pytest.raises(msgspec.DecodeError):
        msgspec.json.decode(b'"\0"')


def test_nul_is_refused_in_values_and_in_keys():
    assert refused(decode_json, rb'{"text":"\u0000"}') == ("text", UNSTORABLE)
    assert refused(decode_json, rb'{"labels":{"\u0000":""}}') == ("labels.\ufffd", UNSTORABLE)
    assert decode_json(rb'{"text":"\\u0000"}', Body).text == r"\u0000"


def test_msgspec_refuses_a_byte_order_mark_so_it_is_removed_first():
    with pytest.raises(msgspec.DecodeError):
        msgspec.json.decode(b"\xef\xbb\xbf{}")

    assert decode_json(b"\xef\xbb\xbf{}", Body) == Body()
