"""How a connection moves between the direct path and Hypercorn. Every route here is an echo."""

import random
import re
import socket
import sys
from contextlib import asynccontextmanager
from itertools import pairwise
from types import SimpleNamespace

import h2.connection
import h2.events
import pytest
import trio
import trio.testing
from structlog.testing import capture_logs

from waybill_api.http import body_limits, direct, server
from waybill_api.http.errors import json_reply
from waybill_api.http.resource import HttpRoute

GET = b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n"
CHUNKED = (
    b"POST /v1/emails HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n"
)


def send(body=b"hi", fields=b"", line=b"POST /v1/emails HTTP/1.1"):
    return b"%b\r\nHost: a\r\n%bContent-Length: %d\r\n\r\n%b" % (line, fields, len(body), body)


class Listener:
    def __init__(self):
        self.paths = []  # by which each request was served
        self.closing = trio.Event()
        self.holding, self.release, self.left = trio.Event(), trio.Event(), trio.Event()

    async def echo(self, scope):
        self.paths.append("direct" if "waybill.direct" in scope else "hypercorn")
        if refusal := scope.get("waybill.refusal"):
            raise refusal
        if scope["waybill.body"] == b"fail":
            raise ExceptionGroup("from a nursery", [KeyError()])
        if scope["waybill.body"] == b"hold":
            self.holding.set()
            try:
                await self.release.wait()
            finally:
                self.left.set()
        return json_reply({"body": scope["waybill.body"].decode()}, 200)

    async def connect(self):
        return await trio.open_tcp_stream(*self.address)


@pytest.fixture
def listening(monkeypatch):
    async def faulty_check(*_):
        raise KeyError

    @asynccontextmanager
    async def listening():
        listener = Listener()
        monkeypatch.setattr(HttpRoute, "answer", lambda _, __, scope, *___: listener.echo(scope))
        services = SimpleNamespace(
            settings=SimpleNamespace(http=SimpleNamespace(trusted_proxies=[])),
            key_check=SimpleNamespace(check=faulty_check),
            account_cache=None,
        )
        with socket.create_server(("127.0.0.1", 0)) as sock:
            listener.address = sock.getsockname()
            async with trio.open_nursery() as nursery:
                nursery.start_soon(server.serve_http, services, sock, listener.closing)
                yield listener
                listener.closing.set()

    monkeypatch.setattr(server, "allot", lambda _: SimpleNamespace(http=10))
    monkeypatch.setattr(server, "ABANDONED_SECONDS", 3600)
    return listening


async def ask(client, request):
    await client.send_all(request)
    answer = b""
    while not answer.endswith(b"}"):
        answer += (more := await client.receive_some())
        assert more
    return answer


async def until_closed(client):
    """Return all that the server sends, without its dates."""
    return re.sub(rb"date: .*? GMT", b"date:", b"".join([data async for data in client]))


async def converse(listening, conversations, *, half_close=False):
    """Send each list of pieces on a connection of its own. Return the answers, and the paths."""
    answers = []
    async with listening() as listener:
        for pieces in conversations:
            async with await listener.connect() as client:
                for piece in pieces:
                    await client.send_all(piece)
                    await trio.testing.wait_all_tasks_blocked()
                if half_close:
                    await client.send_eof()
                answers.append(await until_closed(client))
    return answers, listener.paths


async def test_sends_are_direct_whatever_came_before_them(listening):
    requests = [send(), GET, send(), send(), CHUNKED, send(line=b"POST /v1/emails/batch HTTP/1.1")]
    async with listening() as listener, await listener.connect() as client:
        for request in requests:
            assert (await ask(client, request)).startswith(b"HTTP/1.1 200 ")
            await trio.testing.wait_all_tasks_blocked()
    assert listener.paths == ["direct", "hypercorn", "direct", "direct", "hypercorn", "direct"]


async def test_any_mix_of_requests_cut_anywhere_is_answered_as_by_hypercorn(listening, monkeypatch):
    chance = random.Random(15)
    usual = [send(), send(), send(b""), send(GET), send(send()), send(b"fail"), GET, CHUNKED]
    usual.append(send(line=b"POST /v1/emails?a=b HTTP/1.1"))
    last = [
        send(fields=b"Connection: close\r\n"),
        send(fields=b"Connection: keep-alive\r\n", line=b"POST /v1/emails HTTP/1.0"),
        send(b"", b"Content-Length: 1\r\n"),
        send(b"", b"Transfer-Encoding: gzip\r\n"),
        send(b"", b"Authorization: Bearer faulty\r\n"),
    ]
    conversations = []
    for _ in range(60):
        data = b"".join(chance.choices(usual, k=chance.randint(0, 4))) + chance.choice(last)
        starts = [found.start() for found in re.finditer(b"POST", data) if chance.random() < 0.5]
        cuts = sorted({0, len(data), *starts, *chance.choices(range(len(data)), k=2)})
        conversations.append([data[start:end] for start, end in pairwise(cuts)])

    with capture_logs():
        answers, paths = await converse(listening, conversations)
        monkeypatch.setattr(server, "DIRECT_ROUTES", [])
        expected, other_paths = await converse(listening, conversations)
    assert answers == expected
    assert paths.count("direct") > 30 and other_paths == ["hypercorn"] * len(paths)


async def test_a_send_may_arrive_a_byte_at_a_time(listening):
    request = send(fields=b"Connection: close\r\n")
    (whole, dripped), paths = await converse(listening, [[request], [bytes([b]) for b in request]])
    assert whole == dripped and paths == ["direct", "direct"]


@pytest.mark.parametrize(
    ("data", "half_close", "status"),
    [
        (send()[:30], True, 400),
        (send()[:-1], True, 400),
        (send()[:-1], False, 408),
        (send()[:30] + b"x" * (17 << 10), False, 431),
        (send(b"").replace(b": 0", b": 999999999"), False, 413),
    ],
    ids=["half a head", "half a body", "slow body", "large head", "large body"],
)
async def test_an_unfinished_send_ends_as_with_hypercorn(
    listening, monkeypatch, data, half_close, status
):
    if not half_close:
        monkeypatch.setattr(body_limits, "READ_SECONDS", 0.05)
        monkeypatch.setattr(body_limits, "DISCARD_SECONDS", 0.05)
    answers, _ = await converse(listening, [[data]], half_close=half_close)
    assert answers[0].startswith(b"HTTP/1.1 %d " % status)
    monkeypatch.setattr(server, "DIRECT_ROUTES", [])
    assert answers == (await converse(listening, [[data]], half_close=half_close))[0]


async def test_a_client_that_expects_100_continue_gets_it(listening):
    async with listening() as listener, await listener.connect() as client:
        await client.send_all(send(fields=b"Expect: 100-continue\r\n")[:-2])
        assert (await client.receive_some()).startswith(b"HTTP/1.1 100 ")
        assert (await ask(client, b"hi")).endswith(b'{"body":"hi"}')


@pytest.mark.parametrize("upgrade", [False, True], ids=["prior knowledge", "upgrade"])
async def test_http_2_is_served(listening, upgrade):
    http2 = h2.connection.H2Connection()
    async with listening() as listener, await listener.connect() as client:
        if upgrade:
            await ask(client, send())
            fields = b"Upgrade: h2c\r\nHTTP2-Settings: %b\r\n" % http2.initiate_upgrade_connection()
            await client.send_all(GET[:-2] + fields + b"\r\n")
            head, _, rest = (await client.receive_some()).partition(b"\r\n\r\n")
            assert head.startswith(b"HTTP/1.1 101 ")
            http2.receive_data(rest)
        else:
            http2.initiate_connection()
        target = {":method": "POST", ":scheme": "http", ":authority": "a", ":path": "/v1/emails"}
        http2.send_headers(3, list(target.items()))
        http2.send_data(3, b"hi", end_stream=True)
        await client.send_all(http2.data_to_send())
        body = b""
        while not body:
            for event in http2.receive_data(await client.receive_some()):
                if isinstance(event, h2.events.DataReceived) and event.stream_id == 3:
                    body += event.data
    assert body == b'{"body":"hi"}'


@pytest.mark.parametrize("before", [[], [send()], [GET, send()], [send(), GET]])
async def test_an_idle_connection_is_closed(listening, mock_clock, before):
    async with listening() as listener, await listener.connect() as client:
        for request in before:
            await ask(client, request)
            await trio.testing.wait_all_tasks_blocked()
            mock_clock.jump(direct.KEEP_ALIVE_SECONDS - 1)
        await client.send_all(send()[:30])  # a part of a head does not start the timer again
        await trio.testing.wait_all_tasks_blocked()
        mock_clock.jump(1 if before else direct.KEEP_ALIVE_SECONDS)
        assert await until_closed(client) == b""


@pytest.mark.skipif(sys.platform != "linux", reason="needs epoll")
async def test_a_send_is_cancelled_when_its_client_leaves(listening):
    async with listening() as listener:
        async with await listener.connect() as client:
            await client.send_all(send(b"hold"))
            await listener.holding.wait()
        await listener.left.wait()
        async with await listener.connect() as client:  # its descriptor is used again
            await ask(client, send())
    assert listener.paths == ["direct", "direct"]


@pytest.mark.parametrize("first", [send(), GET])
async def test_a_drain_closes_idle_connections_and_answers_open_sends(listening, first):
    async with (
        listening() as listener,
        await listener.connect() as idle,
        await listener.connect() as busy,
    ):
        for client in (idle, busy):
            await ask(client, first)
            await trio.testing.wait_all_tasks_blocked()
        await ask(idle, send())
        await busy.send_all(send(b"hold"))
        await listener.holding.wait()
        listener.closing.set()
        assert await until_closed(idle) == b""
        listener.release.set()
        assert (await until_closed(busy)).endswith(b'{"body":"hold"}')
