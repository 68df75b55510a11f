"""Connections are limited, reused and replaced, and one destination cannot hold up another."""

import pytest

from rig.receiver import Gate, HangUp, Silence, in_turn
from rig.sender import history
from rig.waiting import wait_for


def recipients(domain, count):
    return [f"r{n:03}@{domain}" for n in range(count)]


def test_a_destination_limited_to_three_connections_never_sees_four(
    start_node, new_sender, mx, domain
):
    limits = {"max_connections": 3, "max_messages_per_connection": 5}
    live = new_sender(start_node(destinations={domain: limits}))
    mx.script["."] = gate = Gate()

    ids = live.send_many(recipients(domain, 100))
    wait_for(lambda: len(gate.arrivals) >= 3, "three sessions at once")
    gate.open()

    assert {live.settled(message_id)["status"] for message_id in ids} == {"delivered"}
    assert mx.peak_connections == 3
    assert max(session.said("C").count(b".") for session in mx.sessions) == 5


def test_the_node_wide_limit_holds_across_destinations(start_node, new_sender, listen, dns, domain):
    live = new_sender(start_node(delivery={"max_sessions": 4}))
    mx = listen({".": (gate := Gate())})
    domains = [f"{label}.{domain}" for label in "abcdef"]
    for name in domains:
        dns.route(name, mx.host)

    ids = live.send_many([to for name in domains for to in recipients(name, 5)])
    wait_for(lambda: len(gate.arrivals) >= 4, "four sessions at once")
    gate.open()

    assert {live.settled(message_id)["status"] for message_id in ids} == {"delivered"}
    assert mx.peak_connections == 4


def test_a_silent_destination_holds_only_its_own_slots(
    start_node, new_sender, listen, mx, dns, domain
):
    live = new_sender(start_node(delivery={"max_sessions": 12}))
    silent = listen({"greeting": Silence()})
    dns.route(f"silent.{domain}", silent.host)
    for _ in range(3):
        live.send_many(recipients(f"silent.{domain}", 100))
    wait_for(lambda: silent.sessions, "the silent destination to be dialled")

    ids = live.send_many(recipients(domain, 20))

    assert {live.settled(message_id)["status"] for message_id in ids} == {"delivered"}
    assert silent.connections == len(silent.sessions) <= 10


def test_one_connection_carries_one_message_after_another(live, mx, domain):
    for to in recipients(domain, 3):
        live.attempt(to)

    assert (len(mx.mail), len(mx.sessions)) == (3, 1)


@pytest.mark.parametrize("last_words", [b"", b"421 4.4.2 Idle for too long"])
def test_a_connection_closed_while_idle_costs_no_attempt(live, mx, domain, last_words):
    live.attempt(f"a@{domain}")
    mx.hang_up(last_words)

    message = live.attempt(f"b@{domain}")

    assert history(message) == ["accepted", "attempted", "delivered"]
    assert len(mx.sessions) == 2


@pytest.mark.parametrize("step", [HangUp(), HangUp(b"421 4.4.2 Idle for too long")], ids=ascii)
def test_a_connection_found_stale_on_reuse_costs_no_attempt(live, mx, domain, step):
    live.attempt(f"a@{domain}")
    mx.script["MAIL"] = in_turn(step)

    message = live.attempt(f"b@{domain}")

    assert history(message) == ["accepted", "attempted", "delivered"]
    assert len(mx.sessions) == 2


def test_a_stale_connection_is_replaced_only_once(live, mx, domain):
    live.attempt(f"a@{domain}")
    mx.script["MAIL"] = HangUp(b"421 4.3.2 Shutting down")

    message = live.attempt(f"b@{domain}")

    assert (history(message)[-1], message["smtp"]["code"]) == ("deferred", 421)
    assert len(mx.sessions) == 2


def test_an_unasked_reply_is_never_taken_for_the_next_message(live, neighbour, mx, domain):
    mx.script["."] = in_turn(b"250 2.0.0 Ok\r\n550 5.1.1 More about the first message")
    assert neighbour.attempt(f"a@{domain}")["status"] == "delivered"

    message = live.attempt(f"b@{domain}")

    assert message["status"] == "delivered"
    assert "first message" not in str(message)
