"""Retries, expiry and time-outs, on a node that is quick to do all three."""

import pytest

from rig.node import Node, merged, scratch_directory
from rig.postgres import empty_database
from rig.receiver import Silence, in_turn
from rig.sender import detail, history

STAGES = ("greeting", "command", "tls", "data_start", "data_end")


@pytest.fixture(scope="module")
def hasty(cluster_directory, dns, base_settings, new_sender):
    changes = {
        "dns": {"timeout": "1s"},
        "delivery": {"retry_schedule": ["100ms"], "timeouts": dict.fromkeys(STAGES, "1s")},
    }
    with scratch_directory() as directory, empty_database(cluster_directory) as database:
        settings = merged(base_settings, changes | {"database_url": database.url})
        with Node(directory, dns, settings) as node:
            yield new_sender(node)


def test_a_deferred_message_is_retried_with_the_same_bytes(hasty, mx, domain):
    mx.script["."] = in_turn(b"451 4.7.1 Greylisted", b"451 4.7.1 Still greylisted")

    message = hasty.settled(hasty.send(f"a@{domain}")["id"])

    deferrals = ["attempted", "deferred"] * (message["attempts"] - 1)
    assert history(message) == ["accepted", *deferrals, "attempted", "delivered"]
    assert len(mx.mail) >= 3 and len(set(mx.mail)) == 1


@pytest.mark.parametrize("stage", ["greeting", "EHLO", "RCPT", "DATA"])
def test_silence_costs_an_attempt_and_the_connection(hasty, mx, domain, stage):
    mx.script[stage] = in_turn(Silence())

    message = hasty.settled(hasty.send(f"a@{domain}")["id"])

    assert message["status"] == "delivered" and "deferred" in history(message)
    assert len(mx.sessions) >= 2


def test_silence_after_the_final_dot_is_not_retried_on_the_next_mx(hasty, listen, dns, domain):
    first, second = listen({".": Silence()}), listen()
    dns.route(domain, first.host, second.host)

    message = hasty.attempt(f"a@{domain}")

    assert first.mail and not second.sessions
    assert detail(message, "deferred")["outcome"] == "unknown"


@pytest.mark.parametrize("fault", ["fail", "silence"])
def test_dns_trouble_defers_until_it_passes(hasty, mx, dns, domain, fault):
    dns.set(domain, "A", mx.host)
    getattr(dns, fault)(domain, "MX")

    message = hasty.attempt(f"a@{domain}")
    assert "deferred" in history(message) and not mx.sessions
    dns.heal(domain, "MX")

    assert hasty.settled(message["id"])["status"] == "delivered"


def test_a_message_fails_once_it_is_too_old_and_suppresses_nobody(
    start_node, new_sender, database, mx, domain
):
    live = new_sender(start_node(delivery={"retry_schedule": ["200ms"], "max_age": "1h"}))
    mx.script["RCPT"] = b"452 4.2.2 Mailbox full"
    young = live.attempt(f"a@{domain}")
    assert "deferred" in history(young)

    database.query("update queue set since = since - interval '1 hour'")

    message = live.settled(young["id"])
    assert (message["status"], history(message)[-1]) == ("failed", "failed")
    assert (message["queue"], message["recordIntact"]) == (None, True)
    assert message["smtp"] == {"code": 452, "message": "4.2.2 Mailbox full"}
    assert live.send(f"a@{domain}")["status"] == "queued"
