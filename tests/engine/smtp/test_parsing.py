"""Replies, transcripts and messages on the wire, cut at any place."""

from base64 import b64decode
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from waybill_engine.smtp import replies, transcript
from waybill_engine.smtp.client import stuffed
from waybill_engine.smtp.replies import NotSmtp, Reply, ReplyParser
from waybill_engine.smtp.server_input import LineReader, TooLong

cuts = st.lists(st.integers(0, 200), max_size=20)
line_bytes = st.binary(max_size=20).map(lambda data: data.replace(b"\n", b""))
any_reply = st.builds(Reply, st.integers(200, 599), st.lists(line_bytes, min_size=1).map(tuple))


def pieces(data, places):
    return [data[a:b] for a, b in pairwise([0, *sorted(places), len(data) + 200])]


@given(st.lists(any_reply, max_size=4), cuts)
def test_replies_are_the_same_however_they_are_cut(sent, places):
    wire = [
        b"%d%s%s" % (reply.code, b" " if n == len(reply.lines) else b"-", line)
        for reply in sent
        for n, line in enumerate(reply.lines, 1)
    ]
    witnessed, parsed = [], []
    parser = ReplyParser(witnessed.append)
    for piece in pieces(b"".join(line + b"\r\n" for line in wire), places):
        parser.feed(piece)
        parsed += iter(parser.next_reply, None)
    assert (parsed, witnessed) == (sent, wire)


@given(st.binary())
def test_any_bytes_give_a_reply_or_a_wait_or_one_kind_of_error(data):
    parser = ReplyParser(lambda line: None)
    parser.feed(data)
    try:
        reply = parser.next_reply()
    except NotSmtp:
        return
    assert reply is None or data.startswith(b"%d" % reply.code)


@pytest.mark.parametrize("endless", [b"250-more\r\n", b"250 never ends"])
def test_a_reply_that_never_ends_is_cut_off(endless):
    parser = ReplyParser(lambda line: None)
    parser.feed(endless * (replies.MAX_REPLY_BYTES // len(endless) + 1))
    with pytest.raises(NotSmtp):
        parser.next_reply()


@given(line_bytes)
def test_a_transcript_line_gives_back_its_exact_bytes(data):
    record = transcript.Transcript()
    record.wire("S", data)
    [line] = record.lines
    assert (b64decode(line["base64"]) if "base64" in line else line["text"].encode()) == data
    assert "\0" not in line["text"]


def test_a_transcript_past_its_cap_says_so():
    record = transcript.Transcript()
    for _ in range(5000):
        record.wire("S", b"250-" + b"x" * 100)
    assert sum(len(line["text"]) for line in record.lines) < transcript.MAX_BYTES
    assert "truncated" in record.lines[-1]["text"]


@pytest.mark.parametrize("lines", [3, 5000])
def test_a_repeated_opening_counts_against_the_cap(lines):
    first, second = transcript.Transcript(), transcript.Transcript()
    first.note("Before the connection")
    for _ in range(lines):
        first.wire("S", b"250-" + b"x" * 100)
    second.note("Reusing a connection")
    second.repeat(first.excerpt(1))
    assert [line["text"] for line in second.lines[1:4]] == ["250-" + "x" * 100] * 3
    for _ in range(5000):
        second.wire("S", b"250-" + b"y" * 100)
    assert len(second.lines) <= transcript.MAX_BYTES // 136 + 2
    assert "truncated" in second.lines[-1]["text"]


@given(st.lists(st.sampled_from([b".", b"..", b"\r\n", b"a", b"\r\n.\r\n"]), max_size=20), cuts)
def test_dots_are_stuffed_once_and_unstuffed_at_any_split(parts, places):
    raw = b"".join(parts) + b"\r\n"
    assert stuffed(raw) == b"".join(
        b"." + line if line.startswith(b".") else line for line in raw.splitlines(keepends=True)
    )
    reader, message = LineReader(), None
    for piece in pieces(stuffed(raw) + b".\r\nQUIT\r\n", places):
        reader.feed(piece)
        message = message or reader.next_message(1000)
    assert (message, reader.next_line()) == (raw, b"QUIT")


@pytest.mark.parametrize("false_end", [b"\n.\n", b"\r\n.\n", b"\n.\r\n", b"\r.\r"])
def test_only_crlf_dot_crlf_ends_a_message(false_end):
    reader = LineReader()
    reader.feed(b"a" + false_end + b"MAIL FROM:<>\r\n")
    assert reader.next_message(1000) is None


def test_what_is_too_long_is_not_kept_and_the_next_command_is_read():
    reader = LineReader()
    for _ in range(100):
        reader.feed(b"x" * 1000)
        assert reader.next_message(2000) is None and len(reader) < 4000
    reader.feed(b"\r\n.\r\nQUIT\r\n")
    with pytest.raises(TooLong):
        reader.next_message(2000)
    assert reader.next_line() == b"QUIT"
