"""A node that has no room for an upload says so, however slowly the client sends."""

import time
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

from rig.waiting import wait_for
from waybill_api.http.body_limits import DISCARD_SECONDS, MEMORY_BUDGET


def announce(sender, size):
    connection = HTTPConnection(urlsplit(sender.node.url).netloc, timeout=30)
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
        time.sleep(DISCARD_SECONDS + 0.5)
        slow.send(b" " * (20 << 20))
        response = slow.getresponse()
        assert response.status == 503
        assert int(response.headers["Retry-After"]) > 0
    wait_for(lambda: status_of_a_large_send() == 400, "the budget to be given back")
