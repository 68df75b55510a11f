"""A message costs one round trip on a reused connection, and a shortcut never costs a message."""

import os
import time
from base64 import b64encode
from hashlib import sha256

import pytest

from rig.node import Node, scratch_directory
from rig.postgres import empty_database
from rig.receiver import EXTENSIONS, WITH_CHUNKING, Gate, HangUp, in_turn
from rig.sender import detail, dialogue, history, notes
from rig.waiting import wait_for

ONE_ATTEMPT = ["accepted", "attempted", "delivered"]
both_ways = pytest.mark.parametrize("extensions", [EXTENSIONS, WITH_CHUNKING], ids=["data", "bdat"])


@pytest.fixture(scope="module")
def narrow_node(dns, base_settings, cluster_directory):
    with empty_database(cluster_directory) as database, scratch_directory() as directory:
        own = {"database_url": database.url, "destinations": {"default": {"max_connections": 1}}}
        with Node(directory, dns, base_settings | own) as node:
            yield node


@pytest.fixture(scope="module")
def shop(narrow_node, new_sender):
    return new_sender(narrow_node)


@pytest.fixture
def server(listen, dns, domain):
    def start(extensions, script=None, **options):
        # A distant server takes longer to answer than the next message takes to be claimed.
        mx = listen(
            {".": lambda _: time.sleep(0.05)} | (script or {}), extensions=extensions, **options
        )
        dns.route(domain, mx.host)
        return mx

    return start


def send(shop, domain, count=6):
    return shop.send_many([f"r{n}@{domain}" for n in range(count)])


def nth(number, action, otherwise=lambda _: time.sleep(0.05)):
    return in_turn(*[otherwise] * (number - 1), action, *[otherwise] * 20)


def verbs(message):
    """The client's commands from MAIL on, with a bar wherever it waited for the server."""
    lines = dialogue(message)
    start = next(n for n, (_, text) in enumerate(lines) if text.startswith(b"MAIL"))
    words = [text[:4].decode() if side == "C" else "|" for side, text in lines[start:]]
    return " ".join(words).replace("| | |", "|").replace("| |", "|")


def test_with_chunking_a_message_on_a_reused_connection_is_one_flight(shop, server, domain):
    mx = server(WITH_CHUNKING)

    first, second = (shop.attempt(f"{name}@{domain}", text=".\n..\n") for name in "ab")

    assert (verbs(first), verbs(second)) == ("MAIL RCPT | BDAT |", "MAIL RCPT BDAT |")
    assert sha256(mx.mail[1].data).hexdigest() == detail(second, "accepted")["contentSha256"]


def test_a_large_body_waits_for_the_answer_to_rcpt(shop, server, domain):
    mx = server(WITH_CHUNKING, {"RCPT": in_turn(None, b"550 5.1.1 No such user")})
    file = {"filename": "a.bin", "content": b64encode(os.urandom(200_000)).decode()}
    shop.attempt(f"a@{domain}")

    refused, taken = (shop.attempt(f"{name}@{domain}", attachments=[file]) for name in "bc")

    assert (verbs(refused), verbs(taken)) == ("MAIL RCPT | RSET |", "MAIL RCPT | BDAT |")
    assert sha256(mx.mail[1].data).hexdigest() == detail(taken, "accepted")["contentSha256"]


def test_without_chunking_the_next_envelope_follows_the_dot(shop, server, domain):
    behind = []
    mx = server(EXTENSIONS, {".": lambda s: behind.append(bytes(s.unread[:4])) or time.sleep(0.05)})

    messages = [shop.settled(id) for id in send(shop, domain)]

    assert behind == [b"", b"MAIL", b"MAIL", b"MAIL", b"MAIL", b""]
    assert len(mx.sessions) == 1
    assert {verbs(message) for message in messages} == {"MAIL RCPT DATA | . |"}
    for message in messages:
        assert [text for _, text in dialogue(message) if text.startswith(b"RCPT")] == [
            f"RCPT TO:<{message['to']}>".encode()
        ]


@both_ways
def test_attempted_is_durable_before_each_message_is_complete(
    shop, narrow_node, server, domain, extensions
):
    ids, seen = {}, []

    def look(session):
        wait_for(lambda: ids, "the ids")
        seen.append(history(shop.read(ids[session.recipient])))

    server(extensions, {".": look})
    ids.update({f"r{n}@{domain}": id for n, id in enumerate(send(shop, domain))})

    assert [history(shop.settled(id)) for id in ids.values()] == [ONE_ATTEMPT] * 6
    assert seen == [["accepted", "attempted"]] * 6


@both_ways
@pytest.mark.parametrize("stage", ["MAIL", "RCPT", "."])
@pytest.mark.parametrize(
    "action", [b"550 5.7.1 No", b"451 4.3.0 Later", HangUp(b"421 4.3.2 Bye"), HangUp()], ids=ascii
)
def test_a_refusal_or_a_hang_up_costs_only_its_own_message(
    shop, server, domain, extensions, stage, action
):
    mx = server(extensions, {stage: nth(4, action)})

    messages = [shop.tried(id) for id in send(shop, domain)]

    assert sum(history(message) == ONE_ATTEMPT for message in messages) >= 5
    for message in messages:
        copies = sum(mail.recipient == message["to"] for mail in mx.mail)
        assert copies == 1 or history(message) != ONE_ATTEMPT
    if isinstance(action, bytes) and (stage != "MAIL" or action.startswith(b"5")):
        assert sum(("S", action) in dialogue(message) for message in messages) == 1


def test_a_hang_up_after_one_flight_is_unknown_and_retried_at_once(shop, server, domain):
    server(WITH_CHUNKING, {"MAIL": nth(2, HangUp())})
    shop.attempt(f"a@{domain}")

    message = shop.settled(shop.send(f"b@{domain}")["id"])

    assert history(message) == ["accepted", "attempted", "deferred", "attempted", "delivered"]
    assert detail(message, "deferred")["outcome"] == "unknown"


def test_a_connection_that_closed_while_idle_gets_no_flight(shop, server, domain):
    mx = server(WITH_CHUNKING)
    shop.attempt(f"a@{domain}")
    mx.hang_up()

    assert history(shop.attempt(f"b@{domain}")) == ONE_ATTEMPT


def refuses_commands_behind(session):
    time.sleep(0.05)
    return HangUp(b"554 SMTP synchronization error") if session.unread else None


def drops_commands_behind(session):
    time.sleep(0.05)
    session.unread.clear()


@pytest.mark.parametrize(
    ("extensions", "script"),
    [
        (WITH_CHUNKING, {"BDAT": b"502 5.5.1 Not implemented"}),
        (WITH_CHUNKING, {"BDAT": b"554 5.5.1 Not allowed"}),
        (WITH_CHUNKING, {"BDAT": b"554 Transaction failed"}),
        (WITH_CHUNKING, {"BDAT": b"451 4.3.0 Internal error"}),
        (WITH_CHUNKING, {"MAIL": lambda s: HangUp(b"503 Wait") if b"BDAT" in s.unread else None}),
        (EXTENSIONS, {".": refuses_commands_behind}),
        (EXTENSIONS, {".": drops_commands_behind}),
    ],
    ids=["no BDAT", "filter", "vague", "broken", "no flight", "strict", "forgetful"],
)
def test_a_shortcut_that_a_server_mishandles_is_left_alone(
    shop, server, domain, extensions, script
):
    mx = server(extensions, script)

    messages = [shop.settled(id) for id in send(shop, domain, 8)]

    assert [history(message) for message in messages] == [ONE_ATTEMPT] * 8
    assert sum("is off for" in notes(message) for message in messages) == 1
    assert len(mx.sessions) == 2


def test_a_message_that_fails_either_way_turns_nothing_off(shop, server, domain):
    bad = f"bad@{domain}"
    server(WITH_CHUNKING, {"RCPT": lambda s: b"501 5.1.3 Syntax" if s.recipient == bad else None})
    shop.attempt(f"a@{domain}")

    assert shop.attempt(bad)["status"] == "bounced"
    assert "BDAT" in verbs(shop.attempt(f"b@{domain}"))


def test_a_stray_reply_reaches_no_other_account(narrow_node, new_sender, server, domain):
    shops = new_sender(narrow_node), new_sender(narrow_node)

    def twice(session):
        return f"250 2.0.0 Ok\r\n550 5.1.1 More about {session.recipient}".encode()

    server(EXTENSIONS, {"greeting": (gate := Gate()), ".": nth(6, twice)})
    ids = [each.send_many([f"{n}.{m}@{domain}" for m in range(6)]) for n, each in enumerate(shops)]
    gate.open()

    for n, each in enumerate(shops):
        for message in map(each.settled, ids[n]):
            assert history(message) == ONE_ATTEMPT
            assert f"about {1 - n}." not in str(message)


@pytest.mark.parametrize("stray", [b"250 2.0.0 Queued", b"550 5.1.1 Unknown", b"451 4.3.0 Oops"])
def test_a_late_stray_reply_is_not_taken_for_part_of_one_flight(
    narrow_node, new_sender, server, domain, stray
):
    first, second = new_sender(narrow_node), new_sender(narrow_node)
    # It arrives after the second flight has left, in front of the reply to its MAIL.
    late = in_turn(None, stray + b" for a@" + domain.encode() + b"\r\n250 2.1.0 Ok", None)
    mx = server(WITH_CHUNKING, {"MAIL": late})
    first.attempt(f"a@{domain}")

    message = second.settled(second.send(f"b@{domain}")["id"])

    assert history(message) == ["accepted", "attempted", "deferred", "attempted", "delivered"]
    assert detail(message, "deferred")["outcome"] == "unknown"
    assert f"a@{domain}" not in str(message)
    assert len(mx.sessions) == 2


def test_a_server_whose_replies_are_all_alike_gets_no_flight(shop, server, domain):
    server(WITH_CHUNKING, dict.fromkeys(["MAIL", "RCPT", "."], b"250 Ok"))

    first, second = (shop.attempt(f"{name}@{domain}") for name in "ab")

    assert (verbs(first), verbs(second)) == ("MAIL RCPT | BDAT |", "MAIL RCPT DATA | . |")


def test_a_rate_limit_and_a_hang_up_is_not_blamed_on_a_shortcut(shop, server, domain):
    server(EXTENSIONS, {"RCPT": nth(4, HangUp(b"450 4.7.1 Rate limit exceeded"))})

    limited = shop.tried(send(shop, domain, 4)[3])

    assert history(limited) == ["accepted", "attempted", "deferred"]
    assert "Trying again" not in notes(limited)


def test_a_follower_does_not_go_on_after_a_refusal_and_says_so(shop, server, domain):
    mx = server(EXTENSIONS, {".": nth(3, b"552 5.2.2 Mailbox full")})

    messages = [shop.tried(id) for id in send(shop, domain)]

    assert sum(history(message) == ONE_ATTEMPT for message in messages) == 5
    assert len(mx.sessions) == 2
    assert ["given up" in notes(message) for message in messages] == [n == 3 for n in range(6)]


@both_ways
def test_a_pause_stops_a_follower(shop, narrow_node, server, domain, extensions):
    mx = server(extensions, {".": nth(3, gate := Gate())})
    ids = send(shop, domain)
    wait_for(lambda: gate.arrivals, "the third message")

    narrow_node.run("queue", "pause", "--destination", domain)
    wait_for(lambda: shop.read(ids[3])["status"] != "sending", "the follower to go back")
    gate.open()

    assert shop.settled(ids[2])["status"] == "delivered"
    assert history(shop.read(ids[3])) == ["accepted", "attempted", "deferred"]
    assert len(mx.mail) == 3


@both_ways
def test_a_message_does_not_wait_behind_a_slow_reply(
    start_node, new_sender, server, domain, extensions
):
    shop = new_sender(start_node(destinations={domain: {"max_connections": 2}}))
    server(extensions, {".": nth(7, gate := Gate())})

    ids = send(shop, domain, 14)

    wait_for(lambda: sum(shop.read(id)["status"] == "delivered" for id in ids) == 13, "the others")
    gate.open()
    assert [history(shop.settled(id)) for id in ids] == [ONE_ATTEMPT] * 14


def test_a_drain_leaves_no_follower_unknown(start_node, new_sender, server, domain):
    node = start_node(destinations={domain: {"max_connections": 1}}, delivery={"drain": "1s"})
    shop = new_sender(node)
    server(WITH_CHUNKING, {".": nth(3, gate := Gate())})
    ids = send(shop, domain)
    wait_for(lambda: gate.arrivals, "the third message")

    node.stop()
    gate.open()
    node.start()

    deferrals = [
        e["detail"] for id in ids for e in shop.settled(id)["waybill"] if e["type"] == "deferred"
    ]
    assert sorted(each.get("outcome", "unsent") for each in deferrals) == ["unknown", "unsent"]


def test_settings_turn_each_shortcut_off(start_node, new_sender, server, domain):
    off = {"max_connections": 1, "chunking": False, "pipeline_messages": False}
    shop, behind = new_sender(start_node(destinations={"default": off})), []
    server(WITH_CHUNKING, {".": lambda s: behind.append(bytes(s.unread)) or time.sleep(0.05)})

    assert {verbs(shop.settled(id)) for id in send(shop, domain)} == {"MAIL RCPT DATA | . |"}
    assert behind == [b""] * 6


def test_tls_is_resumed_and_quit_follows_a_connections_last_message(
    start_node, new_sender, server, domain, tls
):
    limits = {"max_connections": 1, "max_messages_per_connection": 2}
    shop, behind = new_sender(start_node(destinations={domain: limits})), []
    mx = server(EXTENSIONS, {".": lambda s: behind.append(bytes(s.unread))}, tls=tls)

    messages = [shop.settled(id) for id in send(shop, domain)]

    assert [session.resumed for session in mx.sessions] == [False, True, True]
    assert sum("session is resumed" in notes(message) for message in messages) == 4
    assert behind == [b"", b"QUIT\r\n"] * 3
