"""Domains and source addresses are checked with nobody asking."""

import json
from collections import Counter

import pytest
from posthaste import DomainNotVerifiedError

from rig.endpoint import Endpoint
from rig.operators import OperatorClient
from rig.waiting import wait_for


def read(sender, created):
    return sender.request("GET", f"/v1/domains/{created['id']}").json()


def test_a_lost_key_warns_then_stops_sending_and_recovers(customer, set_up, dns, publish, send):
    created = set_up()
    key, types = created["records"][0], ["domain.degraded", "domain.failed", "domain.recovered"]
    with Endpoint() as endpoint:
        customer.request("POST", "/v1/webhooks", json={"url": endpoint.url, "eventTypes": types})

        def heard(type):
            def details():
                events = (request.event for request in endpoint.requests)
                found = [event["data"]["detail"] for event in events if event["type"] == type]
                return [each for each in found if each["domainId"] == created["id"]]

            (detail,) = wait_for(details, type)
            return detail

        dns.remove(key["name"])
        warning = heard("domain.degraded")
        send()
        asked = customer.sdk.domains.verify(created["id"])
        assert (asked["verified"], asked["sendsUntil"]) == (False, warning["sendsUntil"])
        assert warning["records"] == ["dkim"] and key["name"] in warning["problems"][0]
        wait_for(
            lambda: "waybill_domains_degraded 0.0" not in customer.request("GET", "/metrics").text,
            "the metric",
        )

        heard("domain.failed")
        assert read(customer, created)["lastCheckedAt"] >= warning["sendsUntil"]
        with pytest.raises(DomainNotVerifiedError):
            send()

        publish([key])
        assert heard("domain.recovered")["records"] == ["dkim"]
        assert send() and read(customer, created)["lost"] == []


def test_a_failed_look_up_changes_nothing_and_a_lost_return_path_falls_back(
    customer, own, set_up, dns, send
):
    created = set_up()
    for record in created["records"]:
        dns.fail(record["name"])
    wait_for(lambda: not read(customer, created)["checks"][0]["conclusive"], "the monitor")
    assert send().sender.endswith(f"@bounces.{own}") and read(customer, created)["lost"] == []

    dns.remove(f"bounces.{own}")
    dns.heal(f"bounces.{own}")

    wait_for(lambda: read(customer, created)["lost"] == ["return_path"], "the loss")
    assert send().sender.endswith("@back.esp.example")


def test_ten_thousand_domains_are_checked_once_each_and_hold_up_no_mail(
    start_node, new_sender, database, dns, mx, domain
):
    """The checks never end here, because one name of each domain gets no answer."""
    settings = {"domains": {"check_every": "10m"}, "dns": {"timeout": "10m"}}
    sender = new_sender(first := start_node(**settings))
    database.query(
        """
        insert into domains (account, id, name, status, verified_at, selector, public_key,
                             sealed_key, monitored_at)
        select account, gen_random_uuid(), n || '.watched.example', status, verified_at, selector,
               public_key, sealed_key, now() - interval '1 hour'
        from domains, generate_series(1, 10000) n
        """
    )
    dns.silence("_dmarc.watched.example")
    first.stop()
    first.start()
    start_node(**settings)

    def checked():
        names = (name for name, type in dns.queries if type == "TXT" and "_domainkey" in name)
        return Counter(
            name for name in names if name.endswith(".watched.example") and name.count(".") == 4
        )

    wait_for(lambda: len(checked()) >= 32, "both nodes to be as busy as they may be")
    ids = [sender.send(f"r{n}@{domain}")["id"] for n in range(20)]

    assert {sender.settled(id)["status"] for id in ids} == {"delivered"}
    assert len(checked()) <= 64 and set(checked().values()) == {1}


def test_a_listing_is_announced_once_and_a_refused_query_is_none(start_node, dns):
    key = "k" * 26
    lists = [f"{key}.bl.example.net", "refusing.example.net"]
    dns.set(name := f"31.0.0.127.{lists[0]}", "A", "127.0.0.3")
    dns.set_txt(name, "Listed for spam")
    dns.set(f"31.0.0.127.{lists[1]}", "A", "127.255.255.254")
    node = start_node(
        sources={"a": {"address": "127.0.0.31"}},
        delivery={"blocklists": lists},
        domains={"check_every": "0.4s"},
        webhooks={"allow_networks": ["127.0.0.1/32"]},
    )
    admin = OperatorClient(node, "admin")

    def listings():
        return admin.get("/v1/admin/sources")["data"][0]["listings"]

    expected = {"address": "127.0.0.31", "blocklist": "KEY.bl.example.net"}
    assert wait_for(listings, "the listing") == [expected | {"reason": "127.0.0.3 Listed for spam"}]
    assert "waybill_source_listings 1.0" in node.request("GET", "/metrics").text
    assert "Listed for spam" in node.run("sources", "list").stdout
    assert json.loads(node.run("sources", "list", "--json").stdout)[0]["listings"] == listings()
    with Endpoint() as endpoint:
        admin.post("/v1/admin/webhooks", url=endpoint.url, eventTypes=["source.delisted"])
        dns.remove(name)
        assert endpoint.request(1).event["data"]["detail"].items() >= expected.items()
    assert node.log.count("source.listed") == 1 and key not in node.log
