"""A stranger with no key cannot keep a customer out of a node that may open 1,024 files."""

import json
import resource
import smtplib
import socket
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from rig.node import WAYBILL
from rig.postgres import Proxy
from rig.waiting import TIMEOUT, wait_for
from waybill_engine.net.descriptors import raise_open_file_limit

PROXY = "127.0.0.9"
WRONG_KEY = "wb_live_" + "0123456789ab" * 4
LISTENERS = {"submission": "127.0.0.1:0", "inbound": "127.0.0.1:0", "trusted_proxies": [PROXY]}


@pytest.fixture
def customer(new_node, new_sender):
    raise_open_file_limit()  # for this process, which plays the stranger
    node = new_node(smtp=LISTENERS, http={"trusted_proxies": [PROXY]})
    node.program = node.directory / "limited"
    node.program.write_text(f'#!/bin/sh\nulimit -n 1024\nexec "{WAYBILL}" "$@"\n')
    node.program.chmod(0o755)
    node.start()
    node.program = WAYBILL
    return new_sender(node)


def dial(node, listener, source="127.0.0.1"):
    port = urlsplit(node.url).port if listener == "http" else node.smtp_port(listener)
    return socket.create_connection(("127.0.0.1", port), TIMEOUT, (source, 0))


def http(node, source="127.0.0.1"):
    return closing(HTTPConnection(urlsplit(node.url).netloc, None, TIMEOUT, (source, 0)))


def status(connection, key, headers=None):
    connection.request("GET", "/v1/me", None, {"Authorization": f"Bearer {key}"} | (headers or {}))
    with connection.getresponse() as response:
        response.read()
        return response.status


def proxied(node, listener, header):
    """Return an SMTP client that has sent `header` as a proxy, and the code of its greeting."""
    client = smtplib.SMTP(local_hostname="client.example.net")
    client.sock = dial(node, listener, PROXY)
    client.sock.sendall(header)
    return client, client.getreply()[0]


def version_1(source):
    return f"PROXY TCP4 {source} 192.0.2.1 4711 25\r\n".encode()


def descriptors(node):
    return len(list(Path(f"/proc/{node.process.pid}/fd").iterdir()))


def logged(node, event):
    return [json.loads(line) for line in node.log.splitlines() if f'"{event}"' in line]


def test_a_connection_that_is_closed_is_freed_at_once(customer):
    node = customer.node
    before = descriptors(node)
    for number in range(150):  # fewer than the limit, so that none is closed to make room
        with dial(node, "http") as client:
            client.sendall(
                [b"", b"GET /hea", b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n"][number % 3]
            )
    assert customer.request("GET", "/v1/me").status_code == 200
    wait_for(lambda: descriptors(node) < before + 20, "the descriptors to be freed")
    assert not logged(node, "connection.failed") and not logged(node, "library")


def test_idle_strangers_at_a_customers_address_give_way_to_it(customer, mx, domain):
    node, key = customer.node, customer.account.key
    guess = f"GET /v1/me HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {WRONG_KEY}\r\n\r\n".encode()
    with ExitStack() as stack:
        early_http = stack.enter_context(http(node))
        assert status(early_http, key) == 200
        early_smtp = stack.enter_context(node.smtp("submission"))
        early_smtp.login("anyone", key)
        for listener in ("http", "submission", "inbound"):
            for number in range(1200):
                stranger = stack.enter_context(dial(node, listener))
                if listener == "http":
                    with suppress(ConnectionError):
                        stranger.sendall([b"", b"GET / HTTP/1.1\r\nHo", guess][number % 3])

        customer.send(f"http@{domain}")
        with node.smtp("submission") as client:
            client.login("anyone", key)
            client.sendmail(customer.address, f"smtp@{domain}", "Subject: Hello\r\n\r\nHello.\r\n")
        wait_for(lambda: len(mx.mail) == 2, "both messages")
        assert status(early_http, key) == 200 and early_smtp.noop()[0] == 250
        assert descriptors(node) < 512
    assert {line["limit"] for line in logged(node, "listener.full")} >= {231, 92}
    assert not logged(node, "connection.failed") and not logged(node, "library")
    assert not logged(node, "listener.accept_failed")


def test_a_listener_full_of_customers_answers_503(start_node, new_sender):
    sender = new_sender(start_node(http={"max_connections": 1}), test=True)
    with http(sender.node) as first:
        assert status(first, sender.account.key) == 200
        with dial(sender.node, "http") as second:
            assert second.recv(100).startswith(b"HTTP/1.1 503 ")


def test_the_node_outlives_a_want_of_descriptors(customer):
    node = customer.node
    resource.prlimit(node.process.pid, resource.RLIMIT_NOFILE, (3, 1024))
    with dial(node, "submission") as client:
        wait_for(lambda: logged(node, "listener.accept_failed"), "accept to fail")
        resource.prlimit(node.process.pid, resource.RLIMIT_NOFILE, (1024, 1024))
        assert client.recv(4) == b"220 "


def test_wrong_keys_are_counted_over_both_protocols_and_lock_nobody_out(customer):
    node = customer.node
    with http(node) as client:
        claim = {"X-Forwarded-For": "192.0.2.66"}
        assert [status(client, WRONG_KEY, claim) for _ in range(7)] == [401] * 7
    with node.smtp("submission") as smtp:
        with pytest.raises(smtplib.SMTPAuthenticationError):
            smtp.login("anyone", WRONG_KEY)
        smtp.login("anyone", customer.account.key)
    assert customer.request("GET", "/v1/me").status_code == 200
    with http(node, PROXY) as client:
        assert status(client, WRONG_KEY, {"X-Forwarded-For": "127.0.0.1, 2001:db8::7"}) == 401

    assert [(w["listener"], w["client"], w["count"]) for w in logged(node, "key.wrong")] == [
        ("http", "127.0.0.1", 1),
        ("http", "127.0.0.1", 2),
        ("http", "127.0.0.1", 4),
        ("submission", "127.0.0.1", 8),
        ("http", "2001:db8::/64", 1),
    ]
    assert WRONG_KEY[8:20] not in node.log


def test_only_a_trusted_proxy_names_the_smtp_client(new_node):
    node = new_node(smtp=LISTENERS)
    key = node.create_account("shop", test=True).key
    node.configure({"smtp": {"trusted_networks": ["198.51.100.0/24", PROXY], "trusted_key": key}})
    node.start()

    def privileges(header):
        with proxied(node, "submission", header)[0] as client:
            client.ehlo()
            return client.has_extn("auth"), client.mail("a@example.com")[0] == 250

    version_2 = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c" + bytes([198, 51, 100, 7]) + bytes(8)
    assert privileges(version_1("192.0.2.7")) == (False, False)
    assert privileges(b"PROXY UNKNOWN\r\n") == (False, False)
    assert privileges(version_1("127.0.0.1")) == (True, False)
    assert privileges(version_2) == (False, True)
    with pytest.raises(smtplib.SMTPServerDisconnected):
        proxied(node, "submission", b"EHLO a\r\n")
    with node.smtp("submission") as stranger:
        assert stranger.docmd(version_1("198.51.100.7").decode().strip())[0] == 500
        stranger.ehlo()
        assert stranger.mail("a@example.com")[0] == 530

    with ExitStack() as stack:
        codes = []
        for source in ["192.0.2.7"] * 51 + ["192.0.2.8"]:
            client, code = proxied(node, "inbound", version_1(source))
            stack.callback(client.close)
            codes.append(code)
        assert codes == [220] * 50 + [421, 220]


def blocked(database, statement):
    return database.value(
        "select count(*) from pg_stat_activity where wait_event_type = 'Lock' "
        f"and datname = current_database() and query ~ '{statement}'"
    )


@pytest.mark.parametrize("pipelined", [b"", b"GET /healthz HTTP/1.1\r\n"])
def test_a_request_is_cancelled_when_its_client_leaves(customer, database, pipelined):
    head = f"GET /v1/streams HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {customer.account.key}"
    with database.connect() as blocker, blocker.transaction():
        blocker.execute("lock table streams")
        with dial(customer.node, "http") as client:
            client.sendall(head.encode() + b"\r\n\r\n" + pipelined)
            wait_for(lambda: blocked(database, "streams"), "the query to start")
        # Sooner than the statement's own timeout, which would end it too.
        wait_for(lambda: not blocked(database, "streams"), "the query to end", timeout=15)


def test_a_send_that_is_being_committed_outlives_its_client(customer, database, mx, domain):
    with database.connect() as blocker, blocker.transaction():
        blocker.execute("lock table messages in share mode")
        with http(customer.node) as client:
            headers = {"Authorization": f"Bearer {customer.account.key}"}
            client.request("POST", "/v1/emails", json.dumps(customer.draft(f"a@{domain}")), headers)
            wait_for(lambda: blocked(database, "write_entries"), "the commit to start")
            client.sock.shutdown(socket.SHUT_WR)
            assert client.sock.recv(1) == b""
    wait_for(lambda: len(mx.mail) == 1, "the message")


def test_a_key_that_cannot_be_checked_is_not_a_wrong_key(start_node, new_sender, database):
    with Proxy(database) as proxy:
        sender = new_sender(node := start_node(database_url=proxy.url), test=True)
        with proxy.outage():
            assert sender.request("GET", "/v1/me").status_code == 503
            assert sender.request("GET", "/healthz").status_code == 200
        wait_for(lambda: sender.request("GET", "/v1/me").status_code == 200, "the database")
        assert not logged(node, "key.wrong")


def test_idle_connections_do_not_disturb_a_drain(customer):
    node = customer.node
    with dial(node, "http"), dial(node, "inbound", PROXY) as proxy, node.smtp("submission") as smtp:
        assert customer.request("GET", "/v1/me").status_code == 200
        node.process.terminate()
        assert smtp.getreply()[0] == 421
        proxy.sendall(version_1("192.0.2.7"))
        assert b"421 4.3.2" in proxy.makefile("rb").read()
        assert node.process.wait(TIMEOUT) == 0
    assert not logged(node, "connection.failed")
