"""DANE, against real TLS."""

from itertools import product

import pytest

from rig.certificates import issue
from rig.sender import notes
from rig.transport import PRIVATE, STRANGER, TRUSTED, delivered, policy, refused
from rig.waiting import wait_for

FORMS = list(product([0, 1], [0, 1, 2]))


@pytest.mark.parametrize(("selector", "matching"), FORMS)
def test_dane_ee_takes_its_certificate_whatever_the_name_and_date(
    shop, mx, domain, sign, selector, matching
):
    leaf = issue("elsewhere.example.net", expired=True)
    mx.tls = leaf.served()
    sign(leaf.tlsa(3, selector, matching), STRANGER.tlsa(3, selector, matching))

    assert "authenticated by DANE" in delivered(shop, domain)


@pytest.mark.parametrize(("selector", "matching"), FORMS)
def test_dane_ta_takes_a_chain_to_its_anchor(shop, mx, domain, host, sign, selector, matching):
    middle = issue("Middle", PRIVATE, ca=True)
    # An anchor that is whole in DNS may be left out.
    mx.tls = issue(host, middle).served(middle, *[PRIVATE] * bool(matching))
    sign(PRIVATE.tlsa(2, selector, matching))

    assert "authenticated by DANE" in delivered(shop, domain)


@pytest.mark.parametrize(("name", "bare"), [("{}", False), ("*.{}", False), ("mx1.{}", True)])
def test_dane_ta_takes_the_domain_a_wildcard_or_a_common_name(shop, mx, domain, sign, name, bare):
    middle = issue("Middle", PRIVATE, ca=True)
    mx.tls = issue(name.format(domain), middle, only_common_name=bare).served(middle)
    sign(middle.tlsa(2))

    assert "authenticated by DANE" in delivered(shop, domain)


NOT_A_CA = issue("customer.example.net", PRIVATE)
NAMESAKE = issue("Private", ca=True)


@pytest.mark.parametrize(
    ("record", "tls", "cause"),
    [
        (STRANGER.tlsa(3), lambda host: issue(host, TRUSTED).served(), "no TLSA record matches"),
        (STRANGER.tlsa(3), lambda host: issue(host).served(STRANGER), "no TLSA record matches"),
        (STRANGER.tlsa(3), lambda host: None, "TLS is required"),
        (PRIVATE.tlsa(2), lambda host: NOT_A_CA.served(PRIVATE), "is not for"),
        (PRIVATE.tlsa(2), lambda host: issue(host, NAMESAKE).served(PRIVATE), "no valid"),
        (PRIVATE.tlsa(2, 1, 0), lambda host: issue(host, NAMESAKE).served(NAMESAKE), "no valid"),
        (PRIVATE.tlsa(2), lambda host: issue(host, NOT_A_CA).served(NOT_A_CA, PRIVATE), "no valid"),
        (PRIVATE.tlsa(2), lambda h: issue(h, PRIVATE, expired=True).served(PRIVATE), "no valid"),
        ("2 0 0 abcd", lambda host: issue(host, PRIVATE).served(), "no TLSA record matches"),
    ],
    ids=range(9),
)
def test_dane_refuses_a_mismatching_host(shop, mx, domain, host, sign, record, tls, cause):
    mx.tls = tls(host)
    sign(record)

    assert cause in refused(shop, domain)
    assert not mx.mail and len(mx.sessions) == 1


def test_only_the_strongest_digest_counts(shop, mx, domain, sign):
    mx.tls = STRANGER.served()
    sign(STRANGER.tlsa(3, 1, 1), PRIVATE.tlsa(3, 1, 2))

    assert "no TLSA record matches" in refused(shop, domain)


@pytest.mark.parametrize(("tls", "outcome"), [(STRANGER.served(), delivered), (None, refused)])
def test_unusable_records_demand_encryption_alone(shop, mx, domain, sign, tls, outcome):
    mx.tls = tls
    sign(PRIVATE.tlsa(0), PRIVATE.tlsa(1), "3 1 9 abcd", "3 7 0 abcd")

    assert "is usable, so TLS is required" in outcome(shop, domain)


@pytest.mark.parametrize("signed", ["", "{}", "mx1.{}"], ids=["neither", "MX", "address"])
def test_tlsa_is_not_asked_for_unless_both_mx_and_address_are_signed(
    shop, mx, dns, domain, host, smtp_port, signed
):
    dns.fail(name := f"_{smtp_port}._tcp.{host}")
    if signed:
        dns.secure(signed.format(domain))

    assert "not signed" in delivered(shop, domain)
    assert (name, "TLSA") not in dns.queries


def test_an_unsigned_tlsa_record_is_ignored(shop, mx, dns, domain, host, smtp_port):
    dns.secure(domain)
    dns.secure(host)
    dns.set(f"_{smtp_port}._tcp.{host}", "TLSA", STRANGER.tlsa(3))

    assert "no signed TLSA record" in delivered(shop, domain)


def test_a_failed_tlsa_lookup_in_a_signed_zone_skips_the_host(shop, listen, dns, domain, sign):
    first, second = listen(), listen()
    dns.route(domain, first.host, second.host)
    dns.fail(sign())

    assert "is skipped" in delivered(shop, domain)
    assert not first.sessions


def test_an_alias_has_the_records_and_the_server_name_of_its_target(
    shop, mx, dns, domain, host, sign
):
    names, mx.tls = [], STRANGER.served()
    mx.tls.sni_callback = lambda _socket, name, _context: names.append(name)
    dns.set(host, "CNAME", f"real.{domain}.")
    dns.set(f"real.{domain}", "A", mx.host)
    sign(PRIVATE.tlsa(3))
    sign(STRANGER.tlsa(3), host=f"real.{domain}")

    assert "authenticated by DANE" in delivered(shop, domain)
    assert names == [f"real.{domain}"]


def test_changed_records_end_the_reuse_of_a_connection(shop, mx, domain, sign):
    mx.tls = STRANGER.served()
    sign(STRANGER.tlsa(3), ttl=1)
    delivered(shop, domain)

    sign(PRIVATE.tlsa(3))

    wait_for(lambda: "no TLSA record matches" in notes(shop.attempt(f"a@{domain}")), "a refusal")


@pytest.mark.parametrize("outcome", [delivered, refused])
def test_dane_outranks_mta_sts(shop, mx, domain, host, sign, publish, outcome):
    mx.tls = (STRANGER if outcome is delivered else issue(host, TRUSTED)).served()
    publish(policy(host))
    sign(STRANGER.tlsa(3))

    assert "DANE: the host must match" in outcome(shop, domain)


def test_unusable_records_leave_mta_sts_in_force(shop, mx, domain, host, sign, publish):
    mx.tls = STRANGER.served()
    publish(policy(host))
    sign(STRANGER.tlsa(1))

    assert "handshake failed" in refused(shop, domain)
