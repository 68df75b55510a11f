"""JSON is counted before it is decoded."""

import json
import tracemalloc

import pytest

from waybill_api.http.decoding import decode_json
from waybill_api.http.json_limits import MAX_JSON_DEPTH, MAX_JSON_VALUES, check_json_limits
from waybill_engine.errors import Refusal


@pytest.mark.parametrize(
    ("start", "unit", "problem"),
    [
        (b'{"messages":[', b"0,", "JSON values"),
        (b"[", b"{},", "JSON values"),
        (b"[" * 800, b'"\\u0000",', "levels deep"),
    ],
    ids=["zeros", "objects", "deep"],
)
def test_past_a_limit_the_refusal_needs_little_memory(start, unit, problem):
    data = start + unit * (24_000_000 // len(unit))
    tracemalloc.start()
    try:
        with pytest.raises(Refusal, match=problem):
            decode_json(data, object)
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


def test_the_limits_themselves_are_allowed():
    check_json_limits(json.dumps([0] * MAX_JSON_VALUES).encode())
    check_json_limits(b"[" * MAX_JSON_DEPTH + b"]" * MAX_JSON_DEPTH)


@pytest.mark.parametrize("offset", range(7))
def test_punctuation_in_strings_is_not_counted_wherever_a_piece_ends(offset):
    check_json_limits(json.dumps([" " * offset + '\\"[,{' * 200_000, "\\"]).encode())


@pytest.mark.parametrize("offset", range(12))
def test_a_surrogate_pair_is_kept_wherever_a_piece_ends(offset):
    text = " " * offset + "😀" * 6000
    data = json.dumps([text, "\ud800"]).encode()
    assert decode_json(data, list[str], allow_nul=True) == [text, "\0"]
