"""PROXY headers: whole, cut short, followed by commands, and damaged."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from waybill_api.clients.addresses import plain_address
from waybill_api.clients.proxy_protocol import UNKNOWN_CLIENT, BadProxyHeader, parse_proxy_header

V2 = b"\r\n\r\n\0\r\nQUIT\n"


@st.composite
def headers(draw):
    source = draw(st.ip_addresses())
    if draw(st.booleans()):
        return source, f"PROXY TCP{source.version} {source} {source} 4711 25\r\n".encode()
    rest = source.packed + bytes(len(source.packed) + 4) + draw(st.binary(max_size=40))
    family = b"\x11" if source.version == 4 else b"\x21"
    return source, V2 + b"\x21" + family + len(rest).to_bytes(2) + rest


@given(headers(), st.binary())
def test_a_header_is_read_only_when_whole_and_takes_nothing_after_it(case, after):
    source, header = case
    assert not any(parse_proxy_header(header[:end]) for end in range(len(header)))
    assert parse_proxy_header(header + after) == (plain_address(source.packed), len(header))


@given(headers(), st.integers(0, 60), st.binary(max_size=4), st.binary())
def test_damage_raises_only_the_parsers_own_error(case, at, damage, after):
    data = case[1][:at] + damage + case[1][at + len(damage) :] + after
    with suppress(BadProxyHeader):
        if header := parse_proxy_header(data):
            assert header.length <= len(data)


@pytest.mark.parametrize("header", [b"PROXY UNKNOWN\r\n", V2 + b"\x20\0\0\0", V2 + b"\x21\0\0\0"])
def test_a_header_may_name_no_client(header):
    assert parse_proxy_header(header) == (UNKNOWN_CLIENT, len(header))


@pytest.mark.parametrize(
    "data",
    [
        b"EHLO",
        b"PROXY " + b"x" * 101,
        b"PROXY TCP4 nobody 192.0.2.1 1 2\r\n",
        V2 + b"\x31\x11\0\0",
        V2 + b"\x21\x11\xff\xff",
        V2 + b"\x21\x21\0\x0c" + bytes(12),
    ],
)
def test_a_bad_header_is_refused_without_waiting_for_more(data):
    with pytest.raises(BadProxyHeader):
        parse_proxy_header(data)
