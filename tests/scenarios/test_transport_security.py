"""MTA-STS, DANE, require_tls and verify_tls, against real TLS."""

import socket
import ssl
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from itertools import product

import pytest
import trio

from rig.certificates import issue
from rig.node import Node, merged, scratch_directory
from rig.policy_host import PolicyHost, response
from rig.postgres import empty_database
from rig.sender import notes
from rig.waiting import wait_for
from waybill_engine.routing import sts_fetch
from waybill_engine.routing.resolver import Resolver
from waybill_engine.routing.sts_policy import BadPolicy
from waybill_engine.settings import Delivery, Dns, Nameserver, Network
from waybill_storage import sts_policies
from waybill_storage.database import open_database

TRUSTED = issue("Trusted", ca=True)
PRIVATE = issue("Private", ca=True)
STRANGER = issue("elsewhere.example.net")


@pytest.fixture(scope="module")
def trust(tmp_path_factory):
    """The `delivery` settings that trust our authority and find our policy hosts."""
    file = tmp_path_factory.mktemp("trust") / "ca.pem"
    file.write_bytes(TRUSTED.pem)
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield {"ca_file": str(file), "mta_sts_port": holder.getsockname()[1]}


@pytest.fixture(scope="module")
def shop(dns, base_settings, cluster_directory, trust, new_sender):
    """A sender whose node asks more of any domain with an MX under `required` or `verified`."""
    destinations = {
        "required": {"mx_suffix": ["required.example.net"], "require_tls": True},
        "verified": {"mx_suffix": ["verified.example.net"], "verify_tls": True},
    }
    with empty_database(cluster_directory) as database, scratch_directory() as directory:
        changes = {"database_url": database.url, "delivery": trust, "destinations": destinations}
        with Node(directory, dns, merged(base_settings, changes)) as node:
            yield new_sender(node)


def policy(*hosts, mode="enforce"):
    return f"version: STSv1\r\nmode: {mode}\r\nmax_age: 86400\r\n" + "".join(
        f"mx: {host}\r\n" for host in hosts
    )


@pytest.fixture
def publish(dns, domain, trust, new_address):
    with ExitStack() as stack:

        def start(text, ttl=300):
            tls = issue(f"mta-sts.{domain}", TRUSTED).served()
            web = PolicyHost(new_address(), trust["mta_sts_port"], tls, response(text))
            dns.set(f"mta-sts.{domain}", "A", web.host)
            dns.set_txt(f"_mta-sts.{domain}", "v=STSv1; id=one", ttl=ttl)
            return stack.enter_context(web)

        yield start


@pytest.fixture
def host(domain):
    return f"mx1.{domain}"


@pytest.fixture
def sign(dns, domain, host, smtp_port):
    """Sign the domain and an MX, with these TLSA records. Gives the name of the records."""

    def make(*records, host=host, ttl=300):
        name = f"_{smtp_port}._tcp.{host}"
        dns.set(name, "TLSA", *records, ttl=ttl)
        for each in (domain, host, name):
            dns.secure(each)
        return name

    return make


def delivered(shop, domain):
    message = shop.attempt(f"a@{domain}")
    assert message["status"] == "delivered", notes(message)
    return notes(message)


def refused(shop, domain):
    message = shop.attempt(f"a@{domain}")
    assert message["waybill"][-1]["type"] == "deferred", notes(message)
    return notes(message)


def test_an_enforced_policy_delivers_to_a_listed_and_certified_host(
    shop, mx, domain, host, publish
):
    web, mx.tls = publish(policy(f"*.{domain}")), issue(host, TRUSTED).served()

    first, second = delivered(shop, domain), delivered(shop, domain)

    assert [mail.tls for mail in mx.mail] == [True, True] and len(mx.sessions) == 1
    assert all("is enforced" in said and f"certified as {host}" in said for said in (first, second))
    (request,) = web.requests
    assert request.startswith(f"GET /.well-known/mta-sts.txt HTTP/1.1\r\nHost: mta-sts.{domain}:")


@pytest.mark.parametrize(
    ("tls", "cause"),
    [
        (lambda host: issue("other.example.net", TRUSTED).served(), "mismatch"),
        (lambda host: issue(host, TRUSTED, only_common_name=True).served(), "mismatch"),
        (lambda host: issue(host, PRIVATE).served(), "issuer"),
        (lambda host: issue(host, TRUSTED, expired=True).served(), "expired"),
        (lambda host: ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), "handshake failed"),
        (lambda host: None, "TLS is required"),
    ],
)
def test_an_enforced_policy_refuses_bad_tls_and_never_falls_back(
    shop, mx, domain, host, publish, tls, cause
):
    publish(policy(host))
    mx.tls = tls(host)

    assert cause in refused(shop, domain)
    assert not mx.mail and len(mx.sessions) == 1


def test_an_unlisted_host_is_passed_over_undialled(shop, listen, dns, domain, host, publish):
    unlisted, listed = (listen(tls=issue(f"mx{n}.{domain}", TRUSTED).served()) for n in (1, 2))
    dns.route(domain, unlisted.host, listed.host)
    publish(policy(f"mx2.{domain}"))

    assert f"does not list {host}" in delivered(shop, domain)
    assert not unlisted.sessions


@pytest.mark.parametrize("mode", ["testing", "none"])
def test_a_policy_that_is_not_enforced_never_blocks(shop, mx, domain, publish, mode):
    publish(policy("other.example.net", mode=mode))

    assert mode in delivered(shop, domain)


def test_names_are_normalised_before_they_are_matched(shop, listen, dns, domain, publish):
    host = f"xn--bcher-kva.{domain}"
    dns.set(host, "A", listen(tls=issue(host, TRUSTED).served()).host)
    dns.set(domain, "MX", f"10 {host.upper()}.")
    publish(policy(f"Bücher.{domain.upper()}."))

    assert f"certified as {host}" in delivered(shop, domain.upper())


def test_a_connection_is_not_reused_for_a_domain_that_asks_more(
    shop, mx, dns, domain, host, publish
):
    mx.tls = STRANGER.served()
    dns.set(f"lax.{domain}", "MX", f"10 {host}.")
    publish(policy(host))

    assert "No MTA-STS policy" in delivered(shop, f"lax.{domain}")
    assert "handshake failed" in refused(shop, domain)
    delivered(shop, f"lax.{domain}")
    assert [mail.recipient for mail in mx.mail] == [f"a@lax.{domain}"] * 2


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (response("", "301 Moved", "Location: /elsewhere"), "HTTP 301"),
        (response(policy("a.example"), header="Content-Type: text/html"), "text/plain"),
        (response(policy("a.example") + "\n" * 65_536), "larger than"),
        (response(policy("a.example"))[:-3], "whole HTTP response"),
        (response("<html>"), "version"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_answer_is_no_policy_and_is_not_asked_for_again(
    shop, mx, domain, publish, answer, cause
):
    web = publish("")
    web.answer = answer

    assert cause in delivered(shop, domain) and cause in delivered(shop, domain)
    assert len(web.requests) == 1


def test_a_policy_host_must_be_certified(shop, mx, domain, publish):
    web = publish(policy("other.example.net"))
    web.tls = issue("other.example.net", TRUSTED).served()

    assert "has a bad certificate" in delivered(shop, domain)
    assert not web.requests


def test_a_policy_host_that_is_down_is_no_policy(shop, mx, dns, domain, publish, new_address):
    publish(policy("other.example.net"))
    dns.set(f"mta-sts.{domain}", "A", new_address())

    assert "cannot be reached" in delivered(shop, domain)


async def test_a_fetch_is_guarded_and_bounded_in_time(dns, domain, trust, publish, monkeypatch):
    web = publish("")
    web.answer = None
    resolver = Resolver(Dns(nameservers=(Nameserver.parse(dns.address),)))

    with pytest.raises(BadPolicy, match="not public"):
        await sts_fetch.fetch(domain, resolver, Delivery(**trust))
    assert not web.connections

    monkeypatch.setattr(sts_fetch, "SECONDS", 0.5)
    allowing = Delivery(**trust, allow_networks=(Network.parse(web.host),))
    with pytest.raises(BadPolicy, match="no policy within"):
        await sts_fetch.fetch(domain, resolver, allowing)


def test_waiting_messages_share_one_fetch(shop, mx, dns, domain, host, publish):
    web, mx.tls = publish(policy(host)), issue(host, TRUSTED).served()

    ids = shop.send_many([f"r{n}@{domain}" for n in range(12)])

    assert all("is enforced" in notes(shop.settled(id)) for id in ids)
    assert len(web.requests) == dns.queries.count((f"_mta-sts.{domain}", "TXT")) == 1


def test_absence_is_remembered(shop, mx, dns, domain, host, sign):
    name = sign()
    delivered(shop, domain)
    asked = len(dns.queries)

    said = delivered(shop, domain)

    assert "no signed TLSA record" in said and "No MTA-STS policy" in said
    assert (name, "TLSA") in dns.queries
    assert not [query for query in dns.queries[asked:] if query[0].endswith(f".{domain}")]


def test_a_new_id_brings_the_new_policy(shop, mx, dns, domain, host, publish):
    web, mx.tls = publish(policy(host, mode="testing"), ttl=1), issue(host, TRUSTED).served()
    assert "testing" in delivered(shop, domain)

    web.answer = response(policy(host))
    dns.set_txt(f"_mta-sts.{domain}", "v=STSv1; id=two")

    wait_for(lambda: f"two of {domain} is enforced" in delivered(shop, domain), "the new policy")
    assert len(web.requests) == 2


def test_the_cache_survives_a_restart_whatever_became_of_the_record(
    start_node, new_sender, trust, mx, dns, domain, host, publish
):
    node = start_node(delivery=trust)
    shop, web, mx.tls = new_sender(node), publish(policy(host)), issue(host, TRUSTED).served()
    delivered(shop, domain)

    mx.tls, web.answer = None, b""
    dns.remove(f"_mta-sts.{domain}")
    node.stop()
    node.start()

    assert "is enforced" in refused(shop, domain)
    assert len(mx.mail) == len(web.requests) == 1


@pytest.mark.parametrize(
    ("id", "days_old", "outcome", "fetches"),
    [
        ("one", 0, refused, 0),
        ("old", 0, refused, 1),
        ("one", 2, refused, 1),
        ("one", 8, delivered, 1),
    ],
    ids=["current", "superseded", "due for refresh", "expired"],
)
def test_a_stored_policy_stands_in_for_a_failing_host_until_it_expires(
    shop, mx, domain, host, publish, id, days_old, outcome, fetches
):
    web = publish("")
    web.answer = response("", "302 Found", "Location: /elsewhere")
    fetched = datetime.now(UTC) - timedelta(days_old)
    stored = sts_policies.CachedPolicy(id, "enforce", [host], fetched, fetched + timedelta(7))

    async def store():
        async with open_database(shop.node.settings["database_url"]) as database:
            await sts_policies.save(database, domain, stored)

    trio.run(store)

    assert ("HTTP 302" in outcome(shop, domain)) == bool(fetches)
    assert len(web.requests) == fetches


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


@pytest.mark.parametrize(
    ("level", "issuer", "tlsa", "outcome"),
    [
        ("required", PRIVATE, None, delivered),
        ("required", None, None, refused),
        ("required", PRIVATE, "wrong", refused),
        ("verified", TRUSTED, None, delivered),
        ("verified", PRIVATE, None, refused),
        ("verified", TRUSTED, "right", delivered),
        ("verified", TRUSTED, "wrong", refused),
        ("verified", PRIVATE, "right", refused),
    ],
)
def test_require_tls_and_verify_tls_hold_beside_what_the_domain_publishes(
    shop, listen, dns, domain, sign, publish, level, issuer, tlsa, outcome
):
    host = f"{domain.partition('.')[0]}.{level}.example.net"
    leaf = issue(host, issuer)
    mx = listen(tls=issuer and leaf.served())
    dns.set(domain, "MX", f"10 {host}.")
    dns.set(host, "A", mx.host)
    publish(policy(host, mode="testing"))
    if tlsa:
        sign((leaf if tlsa == "right" else STRANGER).tlsa(3), host=host)

    assert "_tls is set" in outcome(shop, domain)
    assert [mail.tls for mail in mx.mail] == [True] * (outcome is delivered)


def test_both_can_be_turned_off(start_node, new_sender, trust, mx, domain, host, sign, publish):
    shop = new_sender(start_node(delivery=trust | {"dane": False, "mta_sts": False}))
    web = publish(policy(host))
    sign(STRANGER.tlsa(3))

    delivered(shop, domain)

    assert not web.connections


def test_the_simulator_needs_no_lookup(sandbox, dns, domain):
    said = delivered(sandbox, domain)

    assert "MTA-STS" not in said and "DANE" not in said
    assert not [
        name for name, _ in dns.queries if "simulator" in name or name.endswith(f".{domain}")
    ]


def test_a_bad_ca_file_stops_the_start_and_is_named(new_node, tmp_path):
    (file := tmp_path / "ca.pem").write_text("not a certificate")

    result = new_node(delivery={"ca_file": str(file)}).run("serve", check=False)

    assert result.returncode != 0
    assert "delivery.ca_file" in result.stderr and "Traceback" not in result.stderr
