"""A new source climbs its ramp, while the database's clock is moved on a day at a time."""

import json
from collections import Counter

import pytest

from rig.postgres import MOVABLE_CLOCK
from rig.waiting import wait_for

pytestmark = pytest.mark.empty_database

NEW, OLD = "127.0.0.41", "127.0.0.42"


@pytest.fixture
def warming(start_node, new_sender, database):
    database.query(MOVABLE_CLOCK)
    database.query(f"alter database {database.name} set search_path = public, pg_catalog")
    database.query("update jump set ahead = current_date + interval '36h' - pg_catalog.now()")

    def start(ramp, nodes=1, old_cap=None, **source):
        settings = {
            "sources": {
                "new": {"address": NEW, "warm_up": True, "ramp": ramp, **source},
                "old": {"address": OLD} | ({"daily_cap": old_cap} if old_cap else {}),
            },
            "pools": {"default": {"sources": ["new"]}, "warm": {"sources": ["old"]}},
            "destinations": {"big": {"mx_suffix": ["big.example"]}},
            "delivery": {"lease": "400d", "max_age": "400d"},  # so that the jumps end neither
        }
        sender = new_sender(*[start_node(**settings) for _ in range(nodes)][:1])
        sender.request("POST", "/v1/streams", json={"slug": "news", "name": "News"})
        return sender

    return start


@pytest.fixture
def next_day(database):
    return lambda: database.query(
        "update jump set ahead = ahead + '1 day'; notify waybill, 'review'"
    )


def send(sender, recipients, **fields):
    drafts = [sender.draft(to, **fields) for to in recipients]
    sender.request("POST", "/v1/emails/batch", json={"messages": drafts}).raise_for_status()


def ramps(sender):
    (new, _) = json.loads(sender.node.run("sources", "list", "--json").stdout)
    return {each["provider"]: each for each in new["warmUp"]}


def test_thirty_days_on_two_nodes_never_pass_a_cap_and_lose_nothing(
    warming, next_day, database, dns, listen
):
    caps = {
        "big": [5 + day // 3 for day in range(30)],
        "other": [5 + day // 6 for day in range(30)],
    }
    sender = warming({"big": caps["big"], "default": caps["other"]}, nodes=2, overflow="warm")
    receivers = {"big": listen(), "other": listen()}
    domains = {"big": ["a.big.example"], "other": [f"small{n}.example" for n in range(4)]}
    for provider, names in domains.items():
        for name in names:
            dns.route(name, receivers[provider].host)

    for day in range(31):
        for stream, count in (("news", 16), ("transactional", 4)):
            to = [f"{stream}@{own[n % len(own)]}" for own in domains.values() for n in range(count)]
            send(sender, to, stream=stream)
            wait_for(lambda: not database.query("select from queue limit 1"), "the day's mail")
        for provider, receiver in receivers.items():
            today = receiver.mail[20 * day :]
            sent = Counter(mail.recipient[0] for mail in today if mail.client == NEW)
            cap = caps[provider][day] if day < 30 else 20
            bulk = cap - -(-cap // 5) if day < 30 else 16
            assert (len(today), sent["n"], sent.total()) == (20, bulk, cap), (day, provider)
        next_day()

    assert {each["state"] for each in ramps(sender).values()} == {"complete"}


def test_without_an_overflow_mail_waits_and_deferrals_or_silence_pause_the_climb(
    warming, next_day, mx, domain
):
    sender = warming({"default": [5, 10, 20]})
    ids = [sender.send(f"r{n}@{domain}", stream="news")["id"] for n in range(6)]
    wait_for(lambda: len(mx.mail) == 4, "the day's share")
    assert sender.attempt(f"reset@{domain}")["status"] == "delivered"
    assert "warming up" in sender.read(ids[-1])["queue"]["waitingFor"]

    next_day()
    assert sender.settled(ids[-1])["status"] == "delivered"
    mx.script["."] = b"451 4.7.0 Try again later"
    sender.attempt(f"deferred@{domain}")
    del mx.script["."]
    for n in range(3):
        sender.attempt(f"more{n}@{domain}")
    assert ramps(sender)["Other"] == {
        "provider": "Other",
        "state": "paused",
        "step": 2,
        "steps": 3,
        "cap": 10,
        "sentToday": 6,
        "deferredToday": 1,
    }

    for _ in range(3):
        next_day()
    assert ramps(sender)["Other"]["cap"] == 10


def test_a_newsletter_that_fills_the_overflow_too_stops_no_reset(warming, mx, domain):
    sender = warming({"default": [5]}, old_cap=6, overflow="warm")
    send(sender, [f"r{n}@{domain}" for n in range(20)], stream="news")
    wait_for(lambda: len(mx.mail) == 10, "both sources to be full")

    assert {sender.attempt(f"reset{n}@{domain}")["status"] for n in range(4)} == {"delivered"}


def test_mail_that_reaches_nobody_uses_no_cap(warming, dns, domain, new_address):
    sender = warming({"default": [5]})
    dns.route(domain, new_address())

    assert sender.attempt(f"a@{domain}")["status"] == "queued"

    wait_for(lambda: ramps(sender)["Other"]["sentToday"] == 0, "the refund")
