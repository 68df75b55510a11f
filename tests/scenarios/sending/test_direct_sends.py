"""A send gets the same answer, byte for byte, from the direct path and from Hypercorn."""

import json
import re
import socket
from urllib.parse import urlsplit

import pytest

from rig.postgres import Proxy
from rig.waiting import TIMEOUT
from waybill_api.http.send_head import parse_send_head

SEND, BATCH = "/v1/emails", "/v1/emails/batch"
DRAFT = {"from": "orders@example.com", "to": "a@example.org", "subject": "Hi", "text": "Sent."}
LARGE = DRAFT | {"text": "A line of text.\n" * 20_000}
DETOUR = "X-Repeated: a\r\nX-Repeated: b\r\n"  # it means nothing, but is not plain


def answers(sender, path, body, fields):
    """Return the direct answer and Hypercorn's, without their dates and ids."""
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    fields = {"Authorization": f"Bearer {sender.account.key}", "Connection": "close"} | fields
    lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    url, both = urlsplit(sender.node.url), []
    for detour in ("", DETOUR):
        head = f"POST {path} HTTP/1.1\r\nHost: a\r\nContent-Length: {len(data)}\r\n{lines}{detour}"
        request = f"{head}\r\n".encode() + data
        assert bool(parse_send_head(request, {path.encode()})) == (not detour)
        with socket.create_connection((url.hostname, url.port), TIMEOUT) as client:
            client.sendall(request)
            with client.makefile("rb") as answer:
                both.append(re.sub(rb"(date: ).*GMT|(msg_|grp_)[\w-]+", rb"\1\2", answer.read()))
    return both


@pytest.mark.parametrize(
    ("status", "path", "body", "fields"),
    [
        (202, SEND, DRAFT, {}),
        (202, SEND, DRAFT | {"cc": ["b@example.org"]}, {"User-Agent": "posthaste-django/1"}),
        (202, SEND, LARGE, {}),
        (202, BATCH, {"messages": [DRAFT, {}, LARGE]}, {}),
        (400, SEND, b"", {}),
        (400, SEND, b"{\xff", {}),
        (400, SEND, DRAFT | {"unknown": 1}, {}),
        (400, SEND, DRAFT, {"Idempotency-Key": "k" * 257}),
        (400, SEND, DRAFT | {"idempotencyKey": "a"}, {"idempotency-key": "b"}),
        (401, SEND, DRAFT, {"Authorization": ""}),
        (401, SEND, LARGE, {"Authorization": "Basic abc"}),
        (401, BATCH, {}, {"Authorization": "Bearer wb_live_wrong"}),
        (413, BATCH, {"messages": [0] * 100_001}, {}),
        (422, BATCH, {"messages": [{}]}, {}),
        (422, BATCH, {"messages": [DRAFT] * 101}, {}),
    ],
)
def test_both_paths_give_the_same_answer(sandbox, status, path, body, fields):
    direct, by_hypercorn = answers(sandbox, path, body, fields)
    assert direct.startswith(b"HTTP/1.1 %d " % status)
    assert direct == by_hypercorn


def test_both_paths_know_a_duplicate(sandbox, domain):
    fields = {"Idempotency-Key": domain}
    sandbox.request("POST", SEND, json=DRAFT, headers=fields).raise_for_status()
    direct, by_hypercorn = answers(sandbox, SEND, DRAFT, fields)
    assert direct.startswith(b"HTTP/1.1 200 ") and direct == by_hypercorn


def test_both_paths_say_when_to_retry(start_node, new_sender, database):
    with Proxy(database) as proxy:
        sender = new_sender(start_node(database_url=proxy.url), test=True)
        with proxy.outage():
            direct, by_hypercorn = answers(sender, SEND, DRAFT, {})
    assert direct.startswith(b"HTTP/1.1 503 ") and b"\r\nretry-after: " in direct
    assert direct == by_hypercorn
