import pytest

from waybill_engine.config.settings import Network
from waybill_engine.net.address_filter import may_dial


@pytest.mark.parametrize(
    "ip",
    """
    127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 224.0.0.1
    255.255.255.255 :: ::1 fe80::1 fc00::1 ff02::1 ::ffff:10.0.0.1 64:ff9b::7f00:1 2002:a00:1::
    192.0.0.8 192.0.0.255 192.88.99.1 198.19.0.1 2001:2::1 2001:db8::1 3fff::1
    """.split(),
)
def test_an_address_that_is_not_public_is_refused(ip):
    assert not may_dial(ip, [])


@pytest.mark.parametrize("ip", ["93.184.216.34", "2606:2800:220:1::1", "64:ff9b::5db8:d822"])
def test_a_public_address_is_allowed(ip):
    assert may_dial(ip, [])


def test_listing_a_range_allows_it_and_no_other():
    allowed = [Network.parse("10.0.0.0/24")]
    assert may_dial("10.0.0.9", allowed) and may_dial("::ffff:10.0.0.9", allowed)
    assert not may_dial("10.0.1.9", allowed)
