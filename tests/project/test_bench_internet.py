"""The bench's Internet: its traffic, its receiver, and the checks that void a run."""

import email
import email.policy
import smtplib
import socket
import ssl
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace

import pytest

from bench import VoidRun
from bench.internet import receiver, traffic
from bench.internet.dialogue import Dialogue
from bench.internet.tally import Tally

ENVELOPE = b"MAIL FROM:<a@example.com>\r\nRCPT TO:<b@example.org>\r\n"
CHUNKED = ENVELOPE + b"BDAT 4 LAST\r\nHi\r\n"


def converse(script, piece, *, chunking=True):
    contents = []
    dialogue = Dialogue(lambda _, mail: contents.append(mail), chunking=chunking, starttls=False)
    replies = b"".join(
        dialogue.receive(script[n : n + piece]) for n in range(0, len(script), piece)
    )
    return " ".join(line[:3] for line in replies.decode().splitlines()), contents


@pytest.mark.parametrize("piece", [1, 7, 1000])
@pytest.mark.parametrize(
    ("script", "codes", "contents"),
    [
        (
            (ENVELOPE + b"DATA\r\n..a\r\n..\r\n.\r\n") + (ENVELOPE + b"DATA\r\n.\r\nQUIT\r\n"),
            "250 250 354 250 250 250 354 250 221",
            [b".a\r\n.\r\n", b""],
        ),
        (
            ENVELOPE + b"BDAT 5\r\n\r\n.\r\nBDAT 0 LAST\r\n" + CHUNKED + b"QUIT\r\n",
            "250 250 250 250 250 250 250 221",
            [b"\r\n.\r\n", b"Hi\r\n"],
        ),
        (b"BDAT 6 LAST\r\nQUIT\r\nDATA\r\nNOOP\r\n", "503 503 250", []),
        (ENVELOPE + b"BDAT many\r\nNOOP\r\n", "250 250 501", []),
    ],
)
def test_commands_may_follow_content_however_the_bytes_are_cut(script, codes, contents, piece):
    assert converse(script, piece) == (codes, contents)


def test_bdat_is_refused_where_it_is_not_offered():
    assert converse(CHUNKED, 1000, chunking=False) == ("250 250 502 502", [])


def greeted(stack, domain, port):
    return stack.enter_context(smtplib.SMTP(domain.address, port, "client.example", timeout=10))


def test_the_receiver_delays_every_flight_and_counts_round_trips():
    mail = traffic.two_providers(1)
    with receiver.running(mail) as servers, ExitStack() as stack:
        began = time.monotonic()
        lockstep = greeted(stack, mail.domains[1], servers.port)
        lockstep.starttls()
        # TCP, the greeting, EHLO, STARTTLS and the handshake.
        assert time.monotonic() - began >= 5 * mail.round_trip
        for _ in range(2):
            lockstep.sendmail("a@example.com", "b@example.org", b"Hi\r\n")
        chunking = greeted(stack, mail.domains[0], servers.port)
        for _ in range(3):
            chunking.send(CHUNKED)
            assert [chunking.getreply()[0] for _ in range(3)] == [250] * 3
        tally = servers.tally()
    assert tally.round_trips_a_message(chunking=False) == 4
    assert tally.round_trips_a_message(chunking=True) == 1
    assert (tally.in_plaintext, tally.most_on_a_connection) == (3, 3)


def test_the_receiver_resumes_tls_sessions():
    mail, session = traffic.two_providers(1), None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with receiver.running(mail) as servers:
        for _ in range(2):
            with socket.create_connection((mail.domains[0].address, servers.port), 10) as plain:
                plain.recv(100)
                plain.sendall(b"STARTTLS\r\n")
                plain.recv(100)
                with context.wrap_socket(plain, session=session) as secure:
                    secure.sendall(b"QUIT\r\n")
                    assert secure.recv(100).startswith(b"221")
                    session = secure.session
        tally = servers.tally()
    assert (tally.handshakes, tally.resumed) == (2, 1)


def test_the_peak_counts_only_connections_that_are_open_together():
    mail = replace(traffic.two_providers(1), round_trip=0)
    with receiver.running(mail) as servers:
        for count in (6, 2):
            with ExitStack() as stack:
                for _ in range(count):
                    greeted(stack, mail.domains[0], servers.port)
        assert servers.tally().peak_connections == {mail.domains[0].name: 6}


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"received": Counter()}, "2 messages did not arrive"),
        ({"received": Counter({"0reader@provider0.example": 3})}, "2 too many"),
        ({"in_plaintext": 1}, "without TLS"),
        ({"most_on_a_connection": 101}, "carried 101"),
        ({"samples": [b"From: a@example.com\r\n\r\nHi\r\n"]}, "0 of 1 sampled"),
    ],
)
def test_a_run_is_void_if_work_is_skipped_or_a_limit_is_broken(fault, reason):
    mail = traffic.two_providers(1)
    tally = Tally(Counter(message.recipient for message in mail.messages))
    with pytest.raises(VoidRun, match=reason):
        replace(tally, **fault).check(mail, lambda name: None)


def test_too_many_connections_are_noticed():
    Tally(peak_connections=Counter({"provider0.example": 5})).check_connections()
    with pytest.raises(VoidRun, match="had 6 connections"):
        Tally(peak_connections=Counter({"provider0.example": 6})).check_connections()


def test_realistic_traffic_has_the_stated_mix():
    mail = traffic.realistic(20_000)
    assert mail == traffic.realistic(20_000)
    shares = Counter(message.domain for message in mail.messages)
    assert [shares[domain.name] for domain in mail.providers] == [4000] * 3
    assert shares["domain0.example"] / shares["domain9.example"] == pytest.approx(10, rel=0.3)
    assert len({domain.address for domain in mail.domains}) == 4003
    large = [message for message in mail.messages if message.size > 60_000]
    assert len(large) == pytest.approx(600, rel=0.15)
    for message in (*mail.messages[:20], *large[:3]):
        assert len(message.composed()) == pytest.approx(message.size, rel=0.15)
        parsed = email.message_from_bytes(message.composed(), policy=email.policy.SMTP)
        assert not any(part.defects for part in parsed.walk())
        assert len(list(parsed.iter_attachments())) == len(message.draft().get("attachments", ()))
