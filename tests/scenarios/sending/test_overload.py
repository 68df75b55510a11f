"""A node that has no room for an upload says so, however slowly the client sends."""

import select
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from rig.waiting import TIMEOUT, wait_for
from waybill_api.http.body_limits import (
    DISCARD_SECONDS,
    MAX_BODY_BYTES,
    MEMORY_BUDGET,
    READ_SECONDS,
    BodyLimits,
)


def announce(sender, size):
    connection = HTTPConnection(urlsplit(sender.node.url).netloc, timeout=TIMEOUT)
    connection.putrequest("POST", "/v1/emails")
    connection.putheader("Authorization", f"Bearer {sender.account.key}")
    connection.putheader("Content-Length", str(size))
    connection.endheaders()
    return closing(connection)


def test_a_slow_upload_past_the_budget_gets_a_503_and_no_reset(start_node, new_sender):
    sender = new_sender(start_node(), test=True)

    def status_of_a_large_send():
        return sender.request("POST", "/v1/emails", content=b" " * (1 << 20)).status_code

    with ExitStack() as uploads:

        def spend_more():
            uploads.enter_context(announce(sender, MEMORY_BUDGET // 4))
            return status_of_a_large_send() == 503

        wait_for(spend_more, "the budget to be spent")
        slow = uploads.enter_context(announce(sender, 20 << 20))
        assert status_of_a_large_send() == 503  # a later upload overtakes the slow one
        assert select.select([slow.sock], [], [], 0)[0] == [], "answered before the body came"
        slow.send(b" " * (20 << 20))
        response = slow.getresponse()
        assert response.status == 503
        assert int(response.headers["Retry-After"]) > 0
    wait_for(lambda: status_of_a_large_send() == 400, "the budget to be given back")


@pytest.mark.parametrize(
    ("size", "refusal", "seconds"),
    [
        (MAX_BODY_BYTES, "unavailable", READ_SECONDS - 1),
        (MAX_BODY_BYTES + 1, "payload_too_large", DISCARD_SECONDS),
    ],
)
async def test_only_a_blameless_upload_is_waited_for_as_long_as_an_accepted_one(
    autojump_clock, nursery, size, refusal, seconds
):
    answers = []

    async def authenticate(token):
        return SimpleNamespace(account=SimpleNamespace(number=1))

    async def receive_late():
        await trio.sleep(READ_SECONDS - 1)
        return {"type": "http.request", "body": b" "}

    async def app(scope, receive, send):
        answers.append((scope["waybill.refusal"].type, trio.current_time()))

    limits = BodyLimits(app, SimpleNamespace(authenticate=authenticate))

    async def upload(size, receive):
        headers = [(b"content-length", b"%d" % size), (b"authorization", b"Bearer wb_test_a")]
        await limits({"type": "http", "headers": headers}, receive, None)

    for _ in range(4):
        nursery.start_soon(upload, MEMORY_BUDGET // 4, trio.sleep_forever)
    await wait_all_tasks_blocked()

    await upload(size, receive_late)

    assert answers == [(refusal, seconds)]
