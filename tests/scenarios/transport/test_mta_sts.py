"""MTA-STS, against real TLS."""

import ssl
from datetime import UTC, datetime, timedelta

import pytest
import trio

from rig.certificates import issue
from rig.policy_host import response
from rig.sender import notes
from rig.transport import PRIVATE, STRANGER, TRUSTED, delivered, policy, refused
from rig.waiting import wait_for
from waybill_engine.config.settings import DeliverySettings, DnsSettings, Nameserver, Network
from waybill_engine.net.resolver import Resolver
from waybill_engine.tls_policy import sts_fetch
from waybill_engine.tls_policy.sts_parse import BadPolicy
from waybill_storage.db.database import open_database
from waybill_storage.queue import sts_policies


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
    resolver = Resolver(DnsSettings(nameservers=(Nameserver.parse(dns.address),)))

    with pytest.raises(BadPolicy, match="not public"):
        await sts_fetch.fetch(domain, resolver, DeliverySettings(**trust))
    assert not web.connections

    monkeypatch.setattr(sts_fetch, "TIMEOUT_SECONDS", 0.5)
    allowing = DeliverySettings(**trust, allow_networks=(Network.parse(web.host),))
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
