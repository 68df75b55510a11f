"""One account's stalled mail does not keep another's waiting, and yielding costs it no attempt."""

import os
from base64 import b64encode
from collections import Counter

from rig.receiver import Gate
from rig.sender import history
from rig.waiting import wait_for

DELIVERED_ONCE = ["accepted", "attempted", "delivered"]


def test_sessions_that_are_never_greeted_yield_at_no_cost(
    start_node, new_sender, listen, dns, mx, domain
):
    node = start_node(delivery={"max_sessions": 8})
    careless, careful = new_sender(node), new_sender(node)
    silent = listen({"greeting": (gate := Gate())})
    for number in range(8):
        dns.route(f"s{number}.{domain}", silent.host)
    stalled = careless.send_many([f"a@s{number}.{domain}" for number in range(8)])
    wait_for(lambda: len(gate.arrivals) == 8, "every session to be taken")

    assert careful.attempt(f"a@{domain}")["status"] == "delivered"

    assert {tuple(history(careless.read(id))) for id in stalled} == {("accepted",)}
    gate.open()
    assert [history(careless.settled(id)) for id in stalled] == [DELIVERED_ONCE] * 8


def test_servers_that_stop_reading_do_not_keep_the_byte_budget(
    start_node, new_sender, listen, dns, mx, domain
):
    node = start_node()
    careless, careful = new_sender(node), new_sender(node)
    deaf = listen({"content": (gate := Gate())})
    for number in range(5):
        dns.route(f"s{number}.{domain}", deaf.host)

    def file(size):
        return [{"filename": "a.bin", "content": b64encode(os.urandom(size)).decode()}]

    to = [f"r{n}@s{n % 5}.{domain}" for n in range(15)]
    draft = careless.draft(to, attachments=file(10 << 20))
    careless.request("POST", "/v1/emails", json=draft).raise_for_status()
    wait_for(lambda: len(gate.arrivals) == 15, "every session to stall")

    for sender, size in ((careful, 300_000), (careful, 10 << 20), (careless, 300_000)):
        sent = sender.request(
            "POST", "/v1/emails", json=sender.draft(f"a@{domain}", attachments=file(size))
        )
        assert sender.settled(sent.json()["id"])["status"] == "delivered"
    assert {row["attempts"] for row in careless.sdk.messages.list(status="queued")["data"]} == {0}


def test_two_nodes_look_each_domain_up_once_and_share_a_provider(
    start_node, new_sender, listen, dns, domain
):
    nodes = [start_node(hostname=name) for name in ("one.example.com", "two.example.com")]
    shop, mx = new_sender(nodes[0]), listen()
    names = [f"own{n}.{domain}" for n in range(30)]
    for name in names:
        dns.route(name, mx.host)
    for message_id in shop.send_many([f"a@{name}" for name in names]):
        shop.settled(message_id)
    asked = Counter(name for name, type in dns.queries if type == "MX" and name in names)
    assert len(asked) == 30 and asked.total() < 40
    assert len({session.said("C")[0] for session in mx.sessions}) == 2

    provider, hosted = listen(), [f"hosted{n}.{domain}" for n in range(10)]
    dns.set(f"{domain}.l.google.com", "A", provider.host)
    for name in hosted:
        dns.set(name, "MX", f"1 {domain}.l.google.com.")
        assert shop.attempt(f"a@{name}")["status"] == "delivered"
    assert len(provider.sessions) == 1
