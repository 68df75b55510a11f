"""No acknowledged message is lost, and every possible duplicate is on record."""

import itertools
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from posthaste import APIConnectionError

from rig.postgres import Proxy
from rig.receiver import Gate, in_turn
from rig.sender import Sender, detail, history
from rig.waiting import TIMEOUT, wait_for

DELIVERED_ONCE = ["accepted", "attempted", "delivered"]


def unknown_outcomes(message):
    return sum(event["detail"].get("outcome") == "unknown" for event in message["waybill"])


def is_ready(node):
    try:
        return node.request("GET", "/readyz").status_code == 200
    except httpx.TransportError:
        return False


@pytest.fixture
def proxy(database):
    with Proxy(database) as proxy:
        yield proxy


def test_after_kill_9_under_load_every_acknowledged_message_arrives(
    start_node, new_sender, mx, domain
):
    node = start_node(database_url=None, delivery={"lease": "1s", "retry_schedule": ["100ms"]})
    live = new_sender(node)
    acknowledged, numbers = [], itertools.count()
    # The crash is to find some sessions waiting for the reply to their final dot.
    mx.script["."] = in_turn(*[None] * 40, *[gate := Gate()] * 3)

    def keep_sending():
        for _ in range(100):
            try:
                acknowledged.extend(
                    live.send_many([f"r{next(numbers)}@{domain}" for _ in range(5)])
                )
            except APIConnectionError:
                return

    with ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(keep_sending) for _ in range(3)]
        wait_for(lambda: len(gate.arrivals) == 3 and len(acknowledged) >= 100, "a load")
        node.kill()
    for client in clients:
        client.result()
    gate.open()
    node.start()

    messages = [live.settled(message_id) for message_id in acknowledged]
    copies = Counter(mail.recipient for mail in mx.mail)
    for message in messages:
        assert (message["status"], message["recordIntact"]) == ("delivered", True)
        assert 1 <= copies[message["to"]] <= 1 + unknown_outcomes(message)
    assert max(copies.values()) >= 2
    assert len(set(mx.mail)) == len(copies), "a repeat must have the same bytes"
    assert live.sdk.account.verify()["intact"] is True


def test_sigterm_finishes_open_attempts_and_repeats_nothing(start_node, new_sender, mx, domain):
    node = start_node(delivery={"lease": "10m"})
    live = new_sender(node)
    mx.script["."] = gate = Gate()
    recipients = [f"r{n:02}@{domain}" for n in range(60)]
    ids = live.send_many(recipients)
    wait_for(lambda: gate.arrivals, "a final dot")

    node.process.terminate()
    wait_for(lambda: not is_ready(node), "the node to start draining")
    assert node.running
    gate.open()
    assert node.process.wait(TIMEOUT) == 0
    node.start()

    assert [history(live.settled(message_id)) for message_id in ids] == [DELIVERED_ONCE] * 60
    assert sorted(mail.recipient for mail in mx.mail) == recipients


def test_an_idle_http_connection_does_not_hold_up_the_exit(start_node):
    node = start_node()
    with httpx.Client(trust_env=False) as client:
        client.get(f"{node.url}/healthz").raise_for_status()

        node.process.terminate()

        assert node.process.wait(15) == 0  # requests in progress are given longer than this


def test_a_drain_that_runs_out_leaves_the_outcome_unknown(start_node, new_sender, mx, domain):
    node = start_node(delivery={"drain": "200ms", "lease": "1s", "retry_schedule": ["100ms"]})
    live = new_sender(node)
    mx.script["."] = in_turn(gate := Gate())
    sent = live.send(f"a@{domain}")
    wait_for(lambda: gate.arrivals, "the final dot")

    assert node.stop() == 0
    gate.open()
    node.start()

    message = live.settled(sent["id"])
    assert message["status"] == "delivered" and unknown_outcomes(message) >= 1


@pytest.mark.parametrize("committed", [True, False], ids=["answer lost", "statement lost"])
def test_a_connection_cut_during_a_commit_writes_each_event_once(
    start_node, new_sender, proxy, mx, domain, committed
):
    live = new_sender(start_node(database_url=proxy.url))
    mx.script["."] = b"250 2.0.0 Marks the outcome"
    proxy.cut_at(b"Marks the acceptance", committed=committed)
    proxy.cut_at(b"Marks the outcome", committed=committed)

    message = live.attempt(f"a@{domain}", subject="Marks the acceptance")
    later = live.attempt(f"b@{domain}")

    assert proxy.cuts == 2
    assert history(live.read(message["id"])) == history(later) == DELIVERED_ONCE
    assert later["waybill"][0]["seq"] == message["waybill"][0]["seq"] + 3
    assert len(mx.mail) == 2 and live.sdk.account.verify()["intact"] is True


def test_a_reply_read_during_a_database_outage_is_kept(start_node, new_sender, proxy, mx, domain):
    node = start_node(database_url=proxy.url)
    live = new_sender(node)
    mx.script["."] = gate = Gate()
    sent = live.send(f"a@{domain}")
    wait_for(lambda: gate.arrivals, "the final dot")

    with proxy.outage():
        gate.open()
        wait_for(lambda: not is_ready(node), "the node to notice")
        refused = live.request("GET", f"/v1/messages/{sent['id']}")
        assert node.request("GET", "/healthz").status_code == 200
    wait_for(lambda: is_ready(node), "the node to recover")

    assert refused.status_code == 503 and refused.json()["error"]["type"]
    assert int(refused.headers["Retry-After"]) > 0
    assert history(live.settled(sent["id"])) == DELIVERED_ONCE
    assert history(live.attempt(f"b@{domain}")) == DELIVERED_ONCE
    assert len(mx.mail) == 2


@pytest.fixture
def takeover(start_node, new_sender, mx, domain):
    """Freeze a node at a stage of its dialogue, until a second node has delivered its message."""

    def freeze_at(stage, reply=None):
        delivery = {"lease": "1s", "retry_schedule": ["100ms"]}
        frozen = start_node(delivery=delivery)
        live = new_sender(frozen)
        mx.script[stage] = in_turn(gate := Gate(reply))
        sent = live.send(f"a@{domain}")
        wait_for(lambda: gate.arrivals, f"the node to reach {stage}")
        frozen.freeze()
        successor = Sender(start_node(delivery=delivery), live.account)
        assert successor.settled(sent["id"])["status"] == "delivered"
        gate.open()
        frozen.thaw()
        return live, sent["id"]

    return freeze_at


def test_a_node_frozen_past_its_lease_sends_no_final_dot(takeover, mx):
    live, _ = takeover("DATA")

    live.node.process.terminate()
    live.node.process.wait(TIMEOUT)

    assert ("C", b".") not in mx.sessions[0].lines
    assert len(mx.mail) == 1


def test_the_late_refusal_of_a_frozen_node_is_recorded_and_changes_nothing(takeover):
    live, message_id = takeover(".", b"550 5.1.1 No such user")

    message = live.after(message_id, "bounced")

    assert detail(message, "bounced")["late"] is True and unknown_outcomes(message) >= 1
    assert (message["status"], message["recordIntact"]) == ("delivered", True)
    assert live.sdk.account.verify()["intact"] is True


def test_a_node_that_was_declared_dead_goes_on_delivering(start_node, new_sender, database):
    node = start_node(delivery={"lease": "1s"})
    sandbox = new_sender(node, test=True)
    database.query("alter function claim rename to missing")  # a failed turn starts a new epoch
    sandbox.send("a@example.org")
    wait_for(lambda: database.value("select max(epoch) from nodes"), "a new epoch")
    database.query("alter function missing rename to claim")
    sandbox.attempt("a@example.org")

    database.query("update nodes set dead = true")
    wait_for(lambda: database.value("select count(*) from nodes where not dead"), "a new lease")

    assert sandbox.attempt("a@example.org")["status"] == "delivered"


def test_a_draining_node_says_that_it_is_not_ready(start_node, new_sender, mx, domain):
    node = start_node()
    mx.script["."] = gate = Gate()
    new_sender(node).send(f"a@{domain}")
    wait_for(lambda: gate.arrivals, "the final dot")

    node.process.terminate()

    wait_for(lambda: node.request("GET", "/readyz").status_code == 503, "the drain to show")
    gate.open()
    assert node.process.wait(TIMEOUT) == 0
