"""Limits, the window and suspension. FULL_SIZE=1 runs them with thousands of messages."""

import os
import threading
import time
from bisect import bisect
from collections import Counter
from itertools import pairwise

import pytest

from rig.node import Node, scratch_directory
from rig.postgres import empty_database
from rig.receiver import Gate, HangUp
from rig.sender import Sender, history
from rig.waiting import TIMEOUT, wait_for

FULL_SIZE = bool(os.environ.get("FULL_SIZE"))
LONG = 300 if FULL_SIZE else TIMEOUT
BLOCKLISTED = b"554 5.7.1 Service unavailable; client host blocked using zen.spamhaus.org"


@pytest.fixture(scope="module")
def shaped(dns, base_settings, cluster_directory):
    """A sender whose node probes at once, and has limits for the names under shaped.example."""
    delivery = base_settings["delivery"] | {"max_suspension": "400ms"}
    destinations = {
        "crowded.shaped.example": {"max_connections": 20},
        "slow.shaped.example": {"max_rate": "1/h"},
        "turns.shaped.example": {"max_connections": 1},
        "streams.shaped.example": {"max_connections": 1},
        "hosting": {"mx_suffix": ["hosting.example"], "max_connections": 2},
        "narrow": {"mx_suffix": ["narrow.example"], "max_connections": 1},
    }
    with empty_database(cluster_directory) as database, scratch_directory() as directory:
        changes = {"database_url": database.url, "delivery": delivery, "destinations": destinations}
        with Node(directory, dns, base_settings | changes) as node:
            yield node, database


@pytest.fixture(scope="module")
def shop(shaped, new_sender):
    return new_sender(shaped[0])


@pytest.fixture
def store(shaped):
    return shaped[1]


def queue_up(sender, domain, count, name="r", **fields):
    ids = []
    for start in range(0, count, 100):
        numbers = range(start, min(start + 100, count))
        drafts = [sender.draft(f"{name}{n}@{domain}", **fields) for n in numbers]
        ids += [item["id"] for item in sender.sdk.emails.send_batch(drafts)["data"]]
    return ids


def tally(database, domain):
    """How many of a domain's messages have each status, and how many attempts they have had."""
    rows = database.query(
        """
        select status, count(*), sum(attempts) from statuses join messages using (account, id)
        where address like '%@' || $1 group by status
        """,
        domain,
    )
    return Counter({status: count for status, count, _ in rows}), sum(row[2] for row in rows)


def all_tried(database, domain):
    untried = """
        select count(*) from statuses join messages using (account, id)
        where address like '%@' || $1 and (attempts = 0 or status = 'sending')
    """
    wait_for(lambda: not database.value(untried, domain), "every message to be tried", LONG)
    return tally(database, domain)


def waits_for(sender, message_id, words):
    def probe():
        return words in (text := sender.read(message_id)["queue"]["waitingFor"]) and text

    return wait_for(probe, f"waitingFor to say {words!r}")


def host_at(dns, domain, name, receiver):
    dns.set(domain, "MX", f"10 {name}.")
    dns.set(name, "A", receiver.host)


def dawdle(_):
    time.sleep(0.02)


def test_a_server_that_allows_five_connections_defers_almost_nothing(shop, store, dns, listen):
    domain, count, admitted = "crowded.shaped.example", 2000 if FULL_SIZE else 200, []
    lock = threading.Lock()

    def greet(session):
        with lock:
            admitted[:] = [other for other in admitted if b"QUIT" not in other.said("C")]
            if len(admitted) >= 5:
                return HangUp(b"421 4.7.0 Too many connections")
            admitted.append(session)
        time.sleep(0.1)  # as on a real network, a refusal comes sooner than a welcome
        return None

    mx = listen({"greeting": greet})
    dns.route(domain, mx.host)
    queue_up(shop, domain, count)
    statuses, attempts = all_tried(store, domain)

    refused = sum(session.said("S")[0].startswith(b"421") for session in mx.sessions)
    print(f"{statuses}, {attempts} attempts, {refused} connections refused")
    assert statuses["delivered"] == len(mx.mail) > count * 0.98 and attempts == count
    assert 0 < refused < 40
    assert "destination.suspended" not in shop.node.log


def test_a_blocklisting_holds_the_queue_until_it_is_lifted(shop, store, dns, domain, listen):
    count, gate = 10_000 if FULL_SIZE else 500, Gate()
    mx = listen({"greeting": gate, "RCPT": BLOCKLISTED})
    host_at(dns, domain, "mx.mail.icloud.com", mx)
    ids = queue_up(shop, domain, count)
    gate.open()

    assert "Apple, which is suspended" in waits_for(shop, ids[-1], "reputation")
    seen = len(mx.sessions)
    wait_for(lambda: len(mx.sessions) >= seen + 2, "two more probes")
    assert tally(store, domain)[1] < 30
    del mx.script["RCPT"]
    all_tried(store, domain)
    store.query("update queue set due_at = now() where domain = $1", domain)  # an hour passes
    store.query("notify waybill, 'review'")
    wait_for(lambda: set(tally(store, domain)[0]) <= {"delivered", "bounced"}, "the retries")

    statuses, attempts = tally(store, domain)
    print(f"{statuses}, {attempts} attempts")
    assert statuses["bounced"] < count / 100 and len(mx.mail) == count - statuses["bounced"]
    assert store.value("select count(*) from suppressions") == 0


def test_a_dead_destination_is_probed_with_one_connection(shop, store, domain, mx):
    mx.script["greeting"] = HangUp()
    ids = queue_up(shop, domain, 60)
    waits_for(shop, ids[-1], "it cannot be reached; the next probe is at")
    wait_for(lambda: not tally(store, domain)[0]["sending"] and not mx.connections, "quiet")
    assert tally(store, domain)[1] < 25

    mx.script["greeting"] = probe = Gate()
    wait_for(lambda: probe.arrivals, "a probe")
    assert history(shop.read(ids[-1])) == ["accepted"]
    assert mx.connections == len(probe.arrivals) == 1
    probe.open()

    statuses, attempts = all_tried(store, domain)
    assert statuses["delivered"] > 35 and attempts == 60


@pytest.mark.parametrize(
    ("reply", "narrows"),
    [
        (b"450 4.2.0 Greylisted, try again later", False),
        (b"452 4.2.2 Mailbox full", False),
        (b"451 4.7.0 Rate limit exceeded", True),
        (HangUp(b"421 4.3.2 Try later"), True),
    ],
)
def test_only_trouble_with_the_destination_narrows_it(shop, store, domain, mx, reply, narrows):
    mx.script["RCPT"] = lambda session: reply if session.recipient.startswith("no") else None
    refused = 1 if narrows else 20
    for message_id in queue_up(shop, domain, refused, "no"):
        assert shop.tried(message_id)["status"] == "queued"

    sql = "select width from destinations where name = $1 and last_error is not null"
    ((width,),) = wait_for(lambda: store.query(sql, f"mx1.{domain}"), "a report")
    assert (width < 10) is narrows


def test_a_providers_domains_share_its_limits_and_connections(shop, dns, domain, listen):
    mx, count = listen({".": dawdle}), 1000 if FULL_SIZE else 300
    names = [f"c{n}.{domain}" for n in range(count if FULL_SIZE else 30)]
    for name in names:
        host_at(dns, name, f"{name}.l.google.com", mx)
    recipients = [f"r{n}@{names[n % len(names)]}" for n in range(count)]
    for start in range(0, count, 100):
        shop.send_many(recipients[start : start + 100])
    wait_for(lambda: len(mx.mail) == count, "all the mail", LONG)

    assert mx.peak_connections == 5
    assert max(session.said("C").count(b"DATA") for session in mx.sessions) == 50
    assert len(mx.sessions) <= count / 50 + 5


def test_a_providers_domain_is_known_by_its_mx_too(shop, store, dns, domain, mx):
    host_at(dns, domain, "in1.messagingengine.com", mx)
    shop.attempt(f"a@{domain}")

    names = ("fastmail", "in1.messagingengine.com", "in2.messagingengine.com")
    assert [store.value("select goes_to($1, $2)", domain, n) for n in names] == [True, True, False]


def test_a_slow_domain_does_not_hold_up_its_provider(shop, dns, domain, listen):
    mx = listen()
    for name in (domain, "slow.shaped.example"):
        host_at(dns, name, "mx.hosting.example", mx)
    slow = queue_up(shop, "slow.shaped.example", 20)
    wait_for(lambda: mx.mail, "the hour's one message")
    queue_up(shop, domain, 30)

    wait_for(lambda: len(mx.mail) == 31, "the other domain's mail")
    limits = "its turn at hosting, under max_connections 2 and max_rate 1/h"
    texts = [(shop.read(id)["queue"] or {}).get("waitingFor") for id in slow]
    assert texts.count(limits) == 19


def test_a_backlog_comes_under_the_limits_of_its_new_mx(shop, dns, domain, listen):
    gate = Gate()
    old, new = listen({".": gate}), listen({".": dawdle})
    dns.route(domain, old.host, ttl=1)
    queue_up(shop, domain, 40)
    wait_for(lambda: len(gate.arrivals) == 10, "every connection to be busy")
    host_at(dns, domain, "mx.narrow.example", new)
    time.sleep(1.1)  # the old answer's TTL
    gate.open()

    wait_for(lambda: len(new.mail) == 30, "the rest")
    assert new.peak_connections == 1


def places_behind_a_backlog(shop, mx, domain, send_others, **fields):
    """The places in which other messages arrive, when they are sent after forty."""
    mx.script["."] = gate = Gate()
    queue_up(shop, domain, 40, **fields)
    wait_for(lambda: gate.arrivals, "the first message")
    others = send_others()
    mx.script["."] = dawdle
    gate.open()
    wait_for(lambda: len(mx.mail) == 40 + len(others), "all the mail")
    return [place for place, mail in enumerate(mx.mail) if mail.recipient.startswith("other")]


def test_accounts_take_turns(shop, new_sender, dns, listen):
    domain, mx, other = "turns.shaped.example", listen(), new_sender(shop.node)
    dns.route(domain, mx.host)

    places = places_behind_a_backlog(shop, mx, domain, lambda: queue_up(other, domain, 8, "other"))

    assert places[0] < 12 and [b - a for a, b in pairwise(places)] == [2] * 7


def test_transactional_mail_goes_ahead_of_other_streams(shop, dns, listen):
    domain, mx = "streams.shaped.example", listen()
    dns.route(domain, mx.host)
    shop.request("POST", "/v1/streams", json={"slug": "news", "name": "News"}).raise_for_status()

    places = places_behind_a_backlog(
        shop, mx, domain, lambda: queue_up(shop, domain, 8, "other"), stream="news"
    )

    assert places[0] < 10 and places[-1] - places[0] < 10


def test_two_nodes_keep_one_limit_and_one_takes_over(start_node, new_sender, database, domain, mx):
    lease, rate, count = 2, 40, 1000 if FULL_SIZE else 160
    limits = {domain: {"max_connections": 3, "max_rate": f"{rate}/s"}}
    mx.script["."] = lambda _: time.sleep(0.05)
    nodes = {
        name: start_node(hostname=name, delivery={"lease": f"{lease}s"}, destinations=limits)
        for name in ("one.example.com", "two.example.com")
    }
    account = new_sender(nodes["one.example.com"]).account
    for name, node in nodes.items():
        queue_up(Sender(node, account), domain, count // 2, name)
    wait_for(lambda: len(mx.mail) > count * 0.6, "most of the mail", LONG)

    (hello,) = {session.said("C")[0] for session in mx.sessions}
    nodes[hello.decode().removeprefix("EHLO ")].kill()
    wait_for(lambda: tally(database, domain)[0]["delivered"] == count, "the takeover", LONG)

    times = sorted(mail.at for mail in mx.mail)
    busiest = max(bisect(times, at + 2) - first for first, at in enumerate(times)) / 2
    pause = max(b - a for a, b in pairwise(times))
    print(f"{mx.peak_connections} connections, {busiest}/s, a pause of {pause / lease:.2f} leases")
    assert mx.peak_connections <= 3 and busiest <= rate * 1.1 and pause < 2 * lease
    assert len({session.said("C")[0] for session in mx.sessions}) == 2
