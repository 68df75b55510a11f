"""Which address a client is given, whatever it claims."""

from ipaddress import ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from waybill_api.clients.addresses import client_group, forwarded_client, plain_address
from waybill_engine.config.settings import Network

PROXIES = [Network.parse("10.0.0.0/8")]
PROXY = ip_address("10.0.0.1")


@pytest.mark.parametrize(
    ("fields", "client"),
    [
        ([], "10.0.0.1"),
        ([b"127.0.0.1, 192.0.2.7, 10.0.0.2"], "192.0.2.7"),
        ([b"127.0.0.1", b"192.0.2.7:4711"], "192.0.2.7"),
        ([b"[2001:db8::1]:443"], "2001:db8::1"),
        ([b"fe80::1%any text"], "fe80::1"),
        ([b"::ffff:192.0.2.7"], "192.0.2.7"),
        ([b"192.0.2.7, unknown, 10.0.0.2"], "10.0.0.2"),
        ([b"192.0.2.7" + b",10.0.0.2" * 20], "10.0.0.2"),
    ],
)
def test_the_client_is_the_rightmost_hop_that_is_not_trusted(fields, client):
    assert forwarded_client(PROXY, fields, PROXIES) == ip_address(client)


@given(st.binary() | st.ip_addresses().map(lambda address: str(address).encode()))
def test_no_claim_changes_a_strangers_address(claim):
    stranger = ip_address("192.0.2.7")
    assert forwarded_client(stranger, [claim], PROXIES) == stranger
    assert forwarded_client(PROXY, [claim + b", 192.0.2.7"], PROXIES) == stranger
    forwarded_client(PROXY, [claim], PROXIES)  # and nothing raises


def test_ipv6_clients_are_grouped_by_64():
    assert client_group(plain_address("2001:db8:0:1:2:3:4:5")) == "2001:db8:0:1::/64"
    assert client_group(plain_address("::ffff:192.0.2.7")) == "192.0.2.7"
