"""Whatever is recognised as a plain send, h11 reads in the same way."""

import random

import h11
import pytest

from waybill_api.http.send_head import MAX_HEAD_BYTES, needs_more, parse_send_head

TARGETS = {b"/v1/emails"}
PLAIN = b"POST /v1/emails HTTP/1.1\r\nHost: a:80\r\nContent-Length: 5\r\nAccept: */*\r\n\r\n"
SPLINTERS = [
    *(bytes([byte]) for byte in b"\r\n\t\0\x0b\x7f\xff :,+-019_"),
    b"\r\n",
    b"\r\n ",
    b"\r\nContent-Length: 6",
    b"\r\ncontent-length:5",
    b"\r\nTransfer-Encoding: chunked",
    b"\r\nConnection: Close",
    b"\r\nConnection: keep-alive",
    b"\r\nConnection: te, close",
    b"\r\nExpect: 100-continue",
    b"\r\nHost: b",
]


def damaged_requests():
    chance = random.Random(15)
    for _ in range(10_000):
        data = bytearray(PLAIN + b"x" * 1000)
        for _ in range(chance.randint(1, 3)):
            at = chance.choice([chance.randrange(len(PLAIN)), data.find(b"\r\n", 30)])
            data[at : at + chance.randint(0, 1)] = chance.choice([b"", *SPLINTERS])
        yield bytes(data)


def h11_given(data):
    parser = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_HEAD_BYTES)
    parser.receive_data(data)
    return parser


def h11_waits(data):
    try:
        return h11_given(data).next_event() is h11.NEED_DATA
    except h11.RemoteProtocolError:
        return False


def test_h11_agrees_about_every_head_that_is_recognised():
    recognised = 0
    for data in damaged_requests():
        head = parse_send_head(data, TARGETS)
        if head is None or head.size + head.body_size > len(data):
            continue
        recognised += 1
        parser = h11_given(data)
        request = parser.next_event()
        assert (request.target, list(request.headers)) == (head.target, [*head.headers.items()])
        assert not parser.they_are_waiting_for_100_continue
        body = b"".join(event.data for event in iter(parser.next_event, h11.EndOfMessage()))
        end = head.size + head.body_size
        assert (body, parser.trailing_data[0]) == (data[head.size : end], data[end:])
        assert (parser.their_state is h11.DONE) == head.keep_alive
    assert recognised > 300


def test_a_head_is_waited_for_exactly_as_long_as_h11_would():
    chance = random.Random(15)
    for data in damaged_requests():
        part = data[: chance.randint(1, len(PLAIN) + 20)]
        searched = chance.randrange(len(part))
        searched = searched if needs_more(part[:searched]) else 0
        assert needs_more(part, searched) == h11_waits(part), part
    for size in (MAX_HEAD_BYTES, MAX_HEAD_BYTES + 1):
        assert needs_more(b"x" * size) == h11_waits(b"x" * size)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"POST", b"PUT"),
        (b"emails", b"emails?a=b"),
        (b"1.1", b"1.2"),
        (b"a:80", b"a..b"),
        (b"Host: a:80\r\n", b""),
        (b"Content-Length: 5\r\n", b""),
        (b"Length: 5", b"Length: 5, 5"),
        (b"Length: 5", b"Length : 5"),
        (b"Accept: */*", b"Content-Length: 5"),
        (b"Accept: */*", b"Transfer-Encoding: chunked"),
        (b"Accept: */*", b"Upgrade: h2c"),
        (b"*/*", b"x" * MAX_HEAD_BYTES),
        (b"\r\n", b"\n"),
    ],
    ids=lambda value: value[:30].decode(),
)
def test_anything_unusual_is_left_to_hypercorn(old, new):
    assert parse_send_head(PLAIN, TARGETS)
    assert parse_send_head(PLAIN.replace(old, new), TARGETS) is None
