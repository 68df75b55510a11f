"""Right and wrong record sets, judged by our checks and by Node's mailauth on the same DNS.

Where a case gives a reason, we differ on purpose, and the test fails if that difference ends.
"""

from base64 import b64encode
from datetime import UTC, datetime
from itertools import count
from uuid import uuid4

import pytest
import trio
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from rig import mailauth
from rig.dns_stub import DnsStub
from waybill_engine.config.settings import DnsSettings, Hostname, Nameserver, Settings
from waybill_engine.deliverability.checks import DomainChecks
from waybill_engine.deliverability.sending_addresses import SendingAddress
from waybill_engine.mail import dkim
from waybill_engine.net.resolver import Resolver
from waybill_storage.accounts.domains import DkimKey, Domain
from waybill_storage.accounts.health_document import DomainHealth

pytestmark = pytest.mark.skipif(
    bool(mailauth.why_unavailable()), reason=str(mailauth.why_unavailable())
)

IP, HELO = "192.0.2.10", "mta.example.com"
KEY = dkim.new_key()
P, OTHER = dkim.public_key_text(KEY), dkim.public_key_text(dkim.new_key())
PKCS1 = b64encode(KEY.public_key().public_bytes(Encoding.DER, PublicFormat.PKCS1)).decode()
LENIENT = "mailauth reads only part of the record; the RFC says to refuse it"
_numbers = count()


@pytest.fixture(scope="module")
def dns():
    with DnsStub() as stub:
        stub.set(HELO, "A", IP)
        stub.set("10.2.0.192.in-addr.arpa", "PTR", f"{HELO}.")
        stub.set(f"{IP}._spf.example.com", "A", "127.0.0.2")
        stub.set_txt("yes.example.com", f"v=spf1 ip4:{IP} -all")
        stub.set_txt("no.example.com", "v=spf1 ip4:198.51.100.0/24 ~all")
        stub.set_txt("loop.example.com", "v=spf1 include:loop.example.com -all")
        stub.route("mx.example.com", IP)
        yield stub


@pytest.fixture(scope="module")
def judges(dns):
    """Return our checks by kind, and mailauth's results, for mail from a domain."""
    with mailauth.Mailauth() as outside:

        def judge(name):
            when, key = datetime.now(UTC), DkimKey("s1", P, b"")
            fields = (1, uuid4(), name, "pending", when, None, None, "bounces", None, None)
            domain = Domain(*fields, when, None, DomainHealth(), key, None, None)
            resolver = Resolver(DnsSettings((Nameserver.parse(dns.address),)))
            settings, addresses = Settings(Hostname(HELO)), [SendingAddress(IP, HELO)]
            ours = trio.run(DomainChecks(resolver, settings, domain, addresses, None).run)
            header, body = f"From: a@{name}\r\nSubject: Hi\r\n".encode(), b"Hello.\r\n"
            pending = dkim.Signer(name, "s1", KEY).prepare(header, dkim.body_hash(body), 1)
            message = pending.completed(pending.sign()) + header + b"\r\n" + body
            theirs = outside.authenticate(message, IP, HELO, f"a@{name}", dns.address)
            return {check.record: check for check in ours}, theirs

        yield judge


@pytest.fixture
def name():
    return f"shop{next(_numbers)}.com"


@pytest.mark.parametrize(
    ("records", "status", "words", "why_we_differ"),
    [
        ([f"v=DKIM1; k=rsa; p={P}"], "pass", "our key", None),
        ([f"p={P}"], "pass", "our key", None),
        ([f"v=DKIM1;k=rsa;p={P};"], "pass", "our key", None),
        ([f"v=DKIM1; p={P[:100]} {P[100:]}"], "pass", "our key", None),
        ([f"v=DKIM1; h=sha1:sha256; s=email; n=a note; p={P}"], "pass", "our key", None),
        ([f"v=DKIM1; t=s; p={P}"], "pass", "our key", None),
        ([f"v=DKIM1; t=y; p={P}"], "warn", "t=y", None),
        ([f"v=DKIM1; p={PKCS1}"], "warn", "PKCS #1", "Gmail reads this form; mailauth does not"),
        ([], "not_found", "no DKIM record", None),
        (["v=spf1 -all"], "not_found", "no DKIM record", None),
        ([f"v=DKIM2; k=ed25519; p={P}"], "fail", "DKIM2", None),
        ([f"v=DKIM1; k=ed25519; p={P}"], "fail", "k must be rsa", None),
        ([f"v=DKIM1; p={OTHER}"], "fail", "another key", None),
        ([f"v=DKIM1; p={P[:237]}"], "fail", "cut off after 237", None),
        (["v=DKIM1; p="], "fail", "revokes", None),
        (["v=DKIM1; k=rsa"], "fail", "no p=", None),
        ([f"v=DKIM1; p={P[:50]}!{P[50:]}"], "fail", "base64", None),
        ([f"v=DKIM1 k=rsa p={P}"], "fail", "v must be", None),
        ([f"v=DKIM1; p={P[:200]}", f"v=DKIM1; p={P}"], "fail", "2 TXT records", "either"),
        ([f"k=rsa; v=DKIM1; p={P}"], "fail", "first tag", LENIENT),
        ([f"v=DKIM1; h=sha1; p={P}"], "fail", "sha256", LENIENT),
        ([f"v=DKIM1; s=other; p={P}"], "fail", "email", LENIENT),
        ([f"v=DKIM1; p={P}; p={P}"], "fail", "twice", LENIENT),
    ],
)
def test_dkim(dns, judges, name, records, status, words, why_we_differ):
    dns.set_txt(f"s1._domainkey.{name}", *records)

    ours, theirs = judges(name)

    assert ours["dkim"].status == status and words in ours["dkim"].detail
    assert sorted(ours["dkim"].found) == sorted(records)
    if why_we_differ != "either":  # mailauth reads whichever record DNS gives first
        assert (ours["dkim"].works != (theirs.dkim == "pass")) == bool(why_we_differ)


@pytest.mark.parametrize(
    ("records", "result"),
    [
        ([f"v=spf1 ip4:{IP} -all"], "pass"),
        (["v=spf1 ip4:192.0.2.0/24 ~all"], "pass"),
        ([f"V=SPF1  A:{HELO.upper()}  -ALL"], "pass"),
        (["v=spf1 mx:mx.example.com -all"], "pass"),
        (["v=spf1 include:no.example.com include:yes.example.com -all"], "pass"),
        (["v=spf1 redirect=yes.example.com"], "pass"),
        (["v=spf1 exists:%{i}._spf.example.com -all"], "pass"),
        (["v=spf1 ptr:example.com -all"], "pass"),
        (["site-verification=1", f"v=spf1 a:{HELO} -all"], "pass"),
        (["v=spf1 +all"], "pass"),
        ([], "none"),
        ([f"v=spf10 ip4:{IP}"], "none"),
        (["v=spf1 -all"], "fail"),
        (["v=spf1 a:mta.exmaple.com ~all"], "softfail"),
        (["v=spf1 include:no.example.com ?all"], "neutral"),
        (["v=spf1 ip4:198.51.100.1"], "neutral"),
        ([f"v=spf1 -all ip4:{IP}"], "fail"),
        (["v=spf1 ip6:2001:db8::/32 -all"], "fail"),
        ([f"v=spf1 ip4:{IP} -all", "v=spf1 -all"], "permerror"),
        (["v=spf1 include:gone.example.com -all"], "permerror"),
        (["v=spf1 include:loop.example.com -all"], "permerror"),
        ([f"v=spf1 {'include:no.example.com ' * 11}ip4:{IP} -all"], "permerror"),
        ([f"v=spf1 ipv4:{IP} -all"], "permerror"),
        ([f"v=spf1 ip4:{IP}, -all"], "permerror"),
        ([f"v=spf1 ip4:{IP} includ:no.example.com -all"], "permerror"),
    ],
)
def test_spf_and_the_record_that_mends_it(dns, judges, name, records, result):
    dns.set_txt(name, *records)

    ours, theirs = judges(name)

    assert theirs.spf == result
    assert ours["spf"].works == (result == "pass")
    assert (ours["spf"].status == "not_found") == (result == "none")
    if result not in ("pass", "none"):
        assert f"gives {result}" in ours["spf"].detail
        if "is not valid SPF" in ours["spf"].detail:
            assert ours["spf"].publish is None  # it would drop one of the owner's senders
            return
        dns.set_txt(name, ours["spf"].publish)
        ours, theirs = judges(name)
        assert (ours["spf"].status, theirs.spf) == ("pass", "pass")


@pytest.mark.parametrize(
    ("own", "parent", "status", "policy", "why_we_differ"),
    [
        (["v=DMARC1; p=none"], [], "pass", "none", None),
        (
            ["v=DMARC1;p=reject;rua=mailto:a@example.net,mailto:b@example.net;"],
            [],
            "pass",
            "reject",
            None,
        ),
        (["v=DMARC1; p=quarantine; pct=50; fo=1:d; x=y"], [], "pass", "quarantine", None),
        (["other text", "v=DMARC1; p=reject"], [], "pass", "reject", None),
        (["v=DMARC1; p=reject; aspf=s"], [], "warn", "reject", None),
        ([], ["v=DMARC1; p=reject"], "pass", "reject", None),
        ([], ["v=DMARC1; p=reject; sp=quarantine"], "pass", "quarantine", None),
        (["v=DMARC1; p=none"], ["v=DMARC1; p=reject"], "pass", "none", None),
        (["v=spf1 -all"], ["v=DMARC1; p=reject"], "pass", "reject", None),
        ([], [], "not_found", "none", None),
        (["v=DMARC1; p=none", "v=DMARC1; p=reject"], [], "fail", "none", None),
        (["p=reject; v=DMARC1"], [], "fail", "reject", None),
        (["v=DMARC1; p=banana"], [], "fail", "none", LENIENT),
        (["v=DMARC1; p=banana"], ["v=DMARC1; p=reject"], "fail", "reject", LENIENT),
        (["v=DMARC1; rua=mailto:a@example.net"], [], "fail", "none", LENIENT),
        (["v=dmarc1; p=reject"], [], "fail", "reject", LENIENT),
        (["v=DMARC1 p=reject"], [], "fail", "reject", LENIENT),
        (["v=DMARC1; p=reject pct=100"], [], "fail", "reject", LENIENT),
        (["v=DMARC1; p=reject; pct=150"], [], "fail", "reject", LENIENT),
        (["v=DMARC1; p=reject; rua=a@example.net"], [], "fail", "reject", LENIENT),
    ],
)
def test_dmarc_and_the_policy_that_is_advised(
    dns, judges, name, own, parent, status, policy, why_we_differ
):
    dns.set_txt(f"_dmarc.{name}", *parent)
    dns.set_txt(f"_dmarc.{(name := f'news.mail.{name}')}", *own)

    ours, theirs = judges(name)

    assert ours["dmarc"].status == status
    assert (ours["dmarc"].works != (theirs.dmarc != "none")) == bool(why_we_differ)
    dns.set_txt(ours["dmarc"].name, ours["dmarc"].publish)
    ours, theirs = judges(name)
    assert ours["dmarc"].works and f"the policy {policy}." in ours["dmarc"].detail
    assert theirs.policy == policy


def test_a_public_suffix_is_no_parent(dns, judges, name):
    dns.set_txt("_dmarc.gov.uk", "v=DMARC1; p=reject; sp=none")
    dns.set_txt("_dmarc.town.gov.uk", "v=DMARC1; p=reject")

    (town, _), (village, theirs) = judges("mail.town.gov.uk"), judges("village.gov.uk")

    assert town["dmarc"].name == "_dmarc.town.gov.uk"
    assert (village["dmarc"].status, theirs.dmarc) == ("not_found", "none")
