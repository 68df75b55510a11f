"""SPF records give the results of RFC 7208, or say that they cannot be judged."""

from ipaddress import ip_network

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from rig.dns_stub import DnsStub
from waybill_engine.config.settings import DnsSettings, Nameserver
from waybill_engine.deliverability import spf
from waybill_engine.net.resolver import Resolver

V4, V6 = "192.0.2.10", "2001:db8::10"


@pytest.fixture(scope="module")
def judge():
    with DnsStub() as dns:
        dns.set("example.org", "A", V4)
        dns.set("example.org", "AAAA", V6)
        dns.route("example.org", "192.0.2.200")
        dns.set_txt("yes.example.org", f"v=spf1 ip4:{V4} -all")
        dns.set_txt("no.example.org", "v=spf1 -all")
        dns.set("10.2.0.192.in-addr.example.org", "A", "127.0.0.2")
        dns.fail("broken.example.org")

        def judge(ip, *records):
            dns.set_txt("example.org", *records)
            resolver = Resolver(DnsSettings((Nameserver.parse(dns.address),)))
            return trio.run(spf.evaluate, resolver, "example.org", ip).result

        yield judge


@pytest.mark.parametrize(
    ("terms", "ip", "result"),
    [
        ("A  -ALL ", V4, "pass"),
        ("a -all", V6, "pass"),
        ("a//64 -all", "2001:db8::99", "pass"),
        ("a/24 -all", "2001:db8::99", "fail"),
        ("mx ~all", V4, "softfail"),
        ("mx:example.org/24 ~all", V4, "pass"),
        ("-ip4:192.0.2.0/24 a", V4, "fail"),
        ("ip4:0.0.0.0/0", V6, "neutral"),
        ("include:no.example.org include:yes.example.org -all", V4, "pass"),
        ("redirect=yes.example.org", V4, "pass"),
        ("redirect=yes.example.org ?all", V4, "neutral"),
        ("exists:example.org other=thing -all", V6, "pass"),
        ("include:absent.example.org a", V4, "permerror"),
        ("include:example.org", V4, "permerror"),
        ("mx " * 9 + "a", V4, "pass"),
        ("mx " * 10 + "a", V4, "permerror"),
        ("a:x.example.org a:y.example.org a:z.example.org a", V4, "permerror"),
        ("a ipv4:192.0.2.1", V4, "permerror"),
        ("a ip4:192.0.2.1/33", V4, "permerror"),
        ("a a:192.0.2.1", V4, "permerror"),
        ("a, -all", V4, "permerror"),
        ("ptr -all", V4, "fail"),
        ("exists:%{i}.example.org -all", V4, "fail"),
        ("exists:%{ir}.%{v}.%{d2} -all", V4, "pass"),
        ("exists:%{x}.example.org -all", V4, "permerror"),
        ("a exists:%{i}.example.org -all", V4, "pass"),
        ("include:broken.example.org a", V4, "unknown"),
    ],
)
def test_a_record_gives_its_result(judge, terms, ip, result):
    assert judge(ip, f"v=spf1 {terms}") == result


def test_there_must_be_exactly_one_record(judge):
    assert judge(V4, "v=spf10 a", "site-verification=1") == "none"
    assert judge(V4, "v=spf1 a", "v=spf1 all") == "permerror"


@settings(max_examples=40)
@given(st.ip_addresses(), st.integers(1, 32))
def test_a_network_authorises_its_addresses_and_not_its_sibling(judge, ip, prefix):
    network = ip_network((ip, prefix), strict=False)
    sibling = next(half for half in network.supernet().subnets() if half != network)
    record = f"v=spf1 ip{ip.version}:{network} -all"

    assert (judge(str(ip), record), judge(str(sibling[0]), record)) == ("pass", "fail")


PIECES = "a mx all ip4 ip6 include redirect = : / // - % . 24 example.org".split()


@given(st.lists(st.sampled_from([*PIECES, " "]), max_size=10).map("".join))
def test_a_term_after_all_either_voids_the_record_or_changes_nothing(judge, rest):
    assert judge(V4, f"v=spf1 -all {rest}") in ("fail", "permerror")
    assert judge(V4, f"v=spf1 {rest} -all") != "none"
