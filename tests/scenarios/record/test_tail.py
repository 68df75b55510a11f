"""The live tail: what arrives, what a dropped connection costs, and who may hold a slot."""

import json
import random
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

from rig.postgres import Proxy
from rig.sender import Sender
from rig.tail import Frame, Tail
from rig.waiting import TIMEOUT, wait_for


@pytest.fixture
def follow():
    with ExitStack() as stack:
        yield lambda sender, **options: stack.enter_context(
            Tail(sender.node, options.pop("key", sender.account.key), **options)
        )


@pytest.fixture(scope="module")
def busy(node, new_sender):
    """An account with 40 delivered messages, which no test adds to."""
    sender = new_sender(node, test=True)
    for message_id in sender.send_many([f"r{n}@example.org" for n in range(40)]):
        sender.settled(message_id)
    return sender


def mail_events(sender):
    events = []
    while True:
        after = events[-1]["seq"] if events else 0
        page = sender.request("GET", f"/v1/audit/events?limit=1000&after={after}").json()
        events += page["data"]
        if not page["hasMore"]:
            return [event for event in events if event["messageId"]]


def seqs(events):
    return [event["seq"] for event in events]


def last_seq(message):
    return message["waybill"][-1]["seq"]


def admitted(follow, sender, timeout=TIMEOUT):
    def probe():
        tail = follow(sender)
        return None if tail.error else tail

    return wait_for(probe, "a free slot", timeout)


def test_a_tail_opens_with_the_reconnect_delay_and_ready(busy, follow):
    tail = follow(busy)

    assert tail.response.headers.get_content_type() == "text/event-stream"
    assert tail.response.headers["X-Accel-Buffering"] == "no"
    assert "Content-Encoding" not in tail.response.headers
    assert tail.frame() == Frame(retry="3000")
    assert tail.frame() == Frame(
        "ready",
        {
            "resumedFrom": None,
            "filters": {"status": None, "stream": None, "tags": []},
            "heartbeatSeconds": 15,
            "idleTimeoutSeconds": 900,
        },
    )


def test_live_events_are_the_waybills_and_account_events_stay_off(sandbox, follow, domain):
    tail = follow(sandbox, replay=0)
    tail.next("ready")

    sandbox.sdk.domains.create(domain)
    subject = "data: \u2028 é"
    message = sandbox.attempt(f"a@{domain}", subject=subject, tags=["reset"])

    frames = tail.until(lambda frame: frame.id == str(last_seq(message)))
    frames = [frame for frame in frames if frame.event == "message"]
    assert all(frame.id == str(frame.data["seq"]) and frame.data["message"] for frame in frames)
    assert not any(frame.data["type"].startswith("domain") for frame in frames)
    events = [frame.data for frame in frames if frame.data["message"]["id"] == message["id"]]
    assert [{key: event[key] for key in event if key != "message"} for event in events] == [
        {key: entry[key] for key in ("seq", "id", "type", "at", "detail", "summary")}
        for entry in message["waybill"]
    ]
    assert events[-1]["message"] == {
        "id": message["id"],
        "to": f"a@{domain}",
        "subject": subject,
        "status": "delivered",
        "stream": "transactional",
        "tags": ["reset"],
        "from": message["from"],
        "metadata": {},
    }


@pytest.mark.parametrize(
    ("options", "count"), [({}, 20), ({"replay": 1}, 1), ({"replay": 100}, 100)]
)
def test_replay_opens_with_the_latest_events_in_order(busy, follow, options, count):
    expected = seqs(mail_events(busy))

    assert seqs(follow(busy, **options).through(expected[-1])) == expected[-count:]


@pytest.mark.parametrize(
    ("options", "position"),
    [
        ({"after": 0}, 0),
        ({"after": 10, "replay": 2}, 10),
        ({"last_event_id": 10, "replay": 0}, 10),
        ({"last_event_id": 30, "after": 10}, 30),
        ({"last_event_id": 0, "after": 10}, 0),
    ],
)
def test_a_resume_gives_everything_after_it_and_the_header_wins(busy, follow, options, position):
    expected = [seq for seq in seqs(mail_events(busy)) if seq > position]

    tail = follow(busy, **options)

    assert tail.next("ready")["resumedFrom"] == position
    assert seqs(tail.through(expected[-1])) == expected


def test_tags_are_anded_in_the_replay_and_in_what_follows(sandbox, follow, domain):
    def send_each():
        taggings = [[domain, "b"], [domain], ["b"], ["b", "c", domain]]
        sent = [sandbox.attempt(f"a@{domain}", tags=tags) for tags in taggings]
        return seqs(sent[0]["waybill"] + sent[3]["waybill"])

    earlier = send_each()
    tail = follow(sandbox, tag=[domain, "b"], replay=6)
    assert tail.next("ready")["filters"]["tags"] == [domain, "b"]
    later = send_each()

    assert seqs(tail.through(later[-1])) == earlier + later


def test_mail_on_another_stream_is_not_on_the_tail(sandbox, follow, domain):
    sandbox.request(
        "POST", "/v1/streams", json={"slug": "tailed", "name": "Tailed"}
    ).raise_for_status()
    tail = follow(sandbox, stream="tailed")

    sandbox.attempt(f"a@{domain}")
    message = sandbox.attempt(f"a@{domain}", stream="tailed")

    assert tail.next("ready")["filters"]["stream"] == "tailed"
    assert seqs(tail.through(last_seq(message))) == seqs(message["waybill"])


def test_status_is_the_messages_when_the_event_is_read(sandbox, follow, domain):
    sandbox.attempt(f"a@{domain}", tags=[domain])
    bounced = sandbox.attempt(f"bounce@{domain}", tags=[domain])

    events = follow(sandbox, status="bounced", tag=domain).through(last_seq(bounced))

    assert [(event["type"], event["message"]["status"]) for event in events] == [
        (kind, "bounced") for kind in ("accepted", "attempted", "bounced", "suppressed")
    ]


def test_a_tail_shows_one_accounts_mail(sandbox, neighbour, follow, mx, domain):
    tail = follow(sandbox, tag=domain)

    neighbour.attempt(f"a@{domain}", tags=[domain])
    message = sandbox.attempt(f"a@{domain}", tags=[domain])

    events = tail.through(last_seq(message))
    assert [event["id"] for event in events] == [entry["id"] for entry in message["waybill"]]


@pytest.mark.parametrize("position", ["x", "-1", "1.5", "9" * 20, "1000000"])
def test_a_last_event_id_that_is_no_seq_of_the_account_is_named(busy, follow, position):
    error = follow(busy, last_event_id=position).error

    assert (error["type"], error["fields"][0]["path"]) == ("invalid_request", "Last-Event-ID")


def test_a_client_that_drops_at_random_while_two_nodes_write_sees_every_event_in_order(
    start_node, new_sender, follow
):
    first = new_sender(start_node(tail={"max_per_account": 1000}), test=True)
    senders = [first, Sender(start_node(tail={"max_per_account": 1000}), first.account)]
    chance, seen, total = random.Random(3), [], 2 * 40 * 3 * 3

    def write(sender):
        for _ in range(40):
            sender.send_many([f"r{n}@example.org" for n in range(3)])

    with ThreadPoolExecutor(2) as pool:
        writers = pool.map(write, senders)
        while len(seen) < total:
            resume = {chance.choice(["after", "last_event_id"]): seen[-1] if seen else 0}
            with follow(chance.choice(senders), **resume) as tail:
                for _ in range(min(chance.randrange(40), total - len(seen))):
                    seen.append(tail.next("message")["seq"])
        list(writers)

    assert seen == seqs(mail_events(first))
    assert seqs(follow(first, after=0).through(seen[-1])) == seen


def test_idle_tails_cause_no_queries(start_node, new_sender, follow, database):
    node = start_node(tail={"heartbeat": "100ms"}, delivery={"lease": "1h"})
    sender = new_sender(node, test=True)
    tails = [follow(sender) for _ in range(5)]

    def latest_query():
        return database.value(
            "select max(query_start) from pg_stat_activity where datname = current_database()"
            " and backend_type = 'client backend' and pid <> pg_backend_pid()"
        )

    def quiet():
        before = latest_query()
        for _ in range(20):
            for tail in tails:
                tail.next("heartbeat")
        return latest_query() == before

    # The node's own housekeeping may fall into one of these spans.
    assert any(quiet() for _ in range(3))
    message_id = sender.send("a@example.org")["id"]
    assert [tail.next("message")["message"]["id"] for tail in tails] == [message_id] * 5


def test_five_tails_are_shared_by_all_nodes_and_a_dead_nodes_come_free(
    start_node, new_sender, follow, database
):
    # Neither a lease nor a heartbeat comes round, so neither can be what frees a closed tail.
    slow = {"delivery": {"lease": "1h"}, "tail": {"heartbeat": "1h"}}
    here = new_sender(start_node(**slow), test=True)
    there = Sender(start_node(hostname="there.example.com", **slow), here.account)

    with ThreadPoolExecutor(12) as pool:
        tails = list(pool.map(follow, [here, there] * 6))

    assert sorted(tail.response.status for tail in tails) == [200] * 5 + [429] * 7
    for error in filter(None, [tail.error for tail in tails]):
        assert error["type"] == "too_many_streams"
        assert "5" in error["message"]
    assert follow(new_sender(here.node, test=True)).error is None

    for tail in tails:
        tail.close()
    for _ in range(5):
        admitted(follow, there)
    assert follow(here).response.status == 429

    there.node.kill()
    assert follow(here).response.status == 429
    database.query("update nodes set expires_at = now() where name like 'there.%'")

    assert [follow(here).response.status for _ in range(6)] == [200] * 5 + [429]


def test_a_client_that_leaves_before_the_first_byte_frees_its_slot(node, new_sender, follow):
    sender, url = new_sender(node, test=True), urlsplit(node.url)
    request = (
        "GET /v1/messages/tail HTTP/1.1\r\nHost: localhost\r\n"
        f"Authorization: Bearer {sender.account.key}\r\n\r\n"
    )

    for number in range(60):
        with socket.create_connection((url.hostname, url.port)) as client:
            client.sendall(request.encode())
            time.sleep(number / 5000)  # each leaves at a later point of the opening

    for _ in range(5):
        admitted(follow, sender, timeout=5)
    assert follow(sender).response.status == 429


def test_a_reader_that_stops_holds_up_nobody_and_loses_its_slot(start_node, new_sender, follow):
    sender = new_sender(start_node(tail={"max_per_account": 2, "heartbeat": "500ms"}), test=True)
    stopped, quick = follow(sender), follow(sender)
    metadata = {f"k{n}": "x" * 1000 for n in range(50)}
    drafts = [sender.draft("a@example.org", metadata=metadata)] * 20
    seen = []

    for _ in range(10):  # 10 MB of events, more than the sockets between them hold
        sender.sdk.emails.send_batch(drafts)
        seen += [quick.next("message")["seq"] for _ in range(20 * 3)]

    assert seen == seqs(mail_events(sender))
    assert stopped.error is None
    admitted(follow, sender)


def test_heartbeats_have_no_id_and_only_mail_puts_off_the_idle_bye(start_node, new_sender, follow):
    node = start_node(tail={"heartbeat": "100ms", "idle_timeout": "1s"})
    sender = new_sender(node, test=True)
    tail = follow(sender)
    ready = tail.next("ready")
    for _ in range(2):
        tail.next("heartbeat")

    began = time.monotonic()
    sender.send("a@example.org")
    frames = tail.until(lambda frame: frame.event == "bye")

    assert time.monotonic() - began >= 1
    assert (ready["heartbeatSeconds"], ready["idleTimeoutSeconds"]) == (0.1, 1)
    assert {frame.event for frame in frames if frame.id} == {"message"}
    assert (frames[-2].event, list(frames[-2].data)) == ("heartbeat", ["at"])
    assert (frames[-1].data, tail.frame()) == ({"reason": "idle"}, None)


def test_a_revoked_key_ends_its_tail_and_no_other(sandbox, follow, domain):
    run = sandbox.node.run
    key = json.loads(run("keys", "create", "--account", sandbox.account.name, "--json").stdout)
    revoked, other = follow(sandbox, key=key["key"], tag=domain), follow(sandbox, tag=domain)

    run("keys", "revoke", key["id"])
    began = time.monotonic()

    assert revoked.next("bye") == {"reason": "error"}
    assert time.monotonic() - began < 1
    assert revoked.frame() is None
    assert (
        sandbox.send(f"a@{domain}", tags=[domain])["id"] == other.next("message")["message"]["id"]
    )


def test_a_lost_database_and_a_drain_say_unavailable(start_node, new_sender, follow, database):
    with Proxy(database) as proxy:
        node = start_node(database_url=proxy.url, tail={"max_per_account": 1})
        sender = new_sender(node, test=True)
        tail = follow(sender)
        tail.through(last_seq(sender.attempt("a@example.org")))

        with proxy.outage():
            assert tail.next("bye") == {"reason": "unavailable"}
            assert tail.frame() is None

        tail = admitted(follow, sender)  # the slot could not be given back during the outage
        later = sender.attempt("b@example.org")
        assert tail.through(last_seq(later))[-1]["message"]["id"] == later["id"]

        assert node.stop() == 0
        assert tail.next("bye") == {"reason": "unavailable"}
