import socket

import pytest

from rig.dns_stub import DnsStub
from waybill_engine.config.settings import DnsSettings
from waybill_engine.config.units import HostPort
from waybill_engine.net import dns_client
from waybill_engine.net.resolver import Resolver


@pytest.fixture
def stubs():
    with DnsStub() as first, DnsStub() as second:
        yield first, second


def resolver_of(*ports):
    return Resolver(DnsSettings(nameservers=[HostPort("127.0.0.1", port) for port in ports]))


async def test_an_answer_too_long_for_a_datagram_comes_over_tcp(stubs):
    stubs[0].set_txt("example.org", "x" * 3000)
    answer = await resolver_of(stubs[0].port).lookup("example.org", "TXT")
    assert answer.texts == ["x" * 3000]


@pytest.mark.parametrize("fault", [DnsStub.fail, DnsStub.silence])
async def test_the_next_server_is_asked_when_one_fails(stubs, fault, monkeypatch):
    monkeypatch.setattr(dns_client, "TRY_SECONDS", 0.5)
    fault(stubs[0], "example.org")
    stubs[1].set_txt("example.org", "here")
    answer = await resolver_of(stubs[0].port, stubs[1].port).lookup("example.org", "TXT")
    assert answer.texts == ["here"]


async def test_a_server_that_is_down_is_a_failure_and_not_a_missing_domain():
    with socket.socket(type=socket.SOCK_DGRAM) as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
    answer = await resolver_of(port).lookup("example.org", "MX")
    assert (answer.failure, answer.ours) == ("the MX query for example.org failed", False)
