"""The most costly input gets its proper answer, and the node stays within its memory."""

import re
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from bench.worst_inputs import nested
from tests.scenarios.sending.test_overload import announce

MEMORY_CAP = 500_000_000
FEEDBACK = "fbl@operator.example.net"
TO = "ann@example.org"


@pytest.fixture
def sender(start_node, new_sender):
    smtp = {"submission": "127.0.0.1:0", "inbound": "127.0.0.1:0", "feedback_address": FEEDBACK}
    node = start_node(smtp=smtp)
    yield new_sender(node, test=True)
    status = Path(f"/proc/{node.process.pid}/status").read_text()
    assert int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 < MEMORY_CAP


def at_once(count, work):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda _: work(), range(count)))


def smtp_data(sender, listener, to, data):
    """Send the bytes as they are, and return the reply."""
    with sender.node.smtp(listener) as client:
        client.ehlo()
        if listener == "submission":
            client.login("key", sender.account.key)
        client.mail(sender.address)
        client.rcpt(to)
        assert client.docmd("DATA")[0] == 354
        client.send(data + b"\r\n.\r\n")
        return client.getreply()


def submit(sender, raw):
    return smtp_data(sender, "submission", TO, b"From: %b\r\n%b" % (sender.address.encode(), raw))


def test_a_batch_with_costly_fields_is_checked_item_by_item(sender):
    reply_to = [f"a@{n}.{'ü' * 40}.example" for n in range(500)]
    item = sender.draft(TO, replyTo=reply_to, listUnsubscribe=f"a{' ' * 7998}b")
    answer = sender.request("POST", "/v1/emails/batch", json={"messages": [item] * 100}).json()
    assert {each["error"]["fields"][0]["path"] for each in answer["data"]} == {"listUnsubscribe"}


def test_too_many_json_values_are_refused(sender):
    body = b'{"messages":[' + b"0," * 12_000_000 + b"0]}"
    answers = at_once(2, lambda: sender.request("POST", "/v1/emails/batch", content=body))
    assert [answer.status_code for answer in answers] == [413, 413]


def test_bare_line_feeds_are_repaired(sender):
    replies = at_once(2, lambda: submit(sender, b"\r\n" + b"\n" * 24_000_000))
    assert [code for code, _ in replies] == [250, 250]


def test_a_huge_field_of_tags_is_refused(sender):
    code, text = submit(sender, b"X-Waybill-Tags:" + b" =?utf-8?q?a?=" * 8500 + b"\r\n\r\nHello")
    assert code // 100 == 5
    assert b"X-Waybill-Tags" in text


def test_a_strangers_stuffed_lines_are_taken(sender):
    replies = at_once(2, lambda: smtp_data(sender, "inbound", FEEDBACK, b"..\r\n" * 6_000_000))
    assert [code for code, _ in replies] == [250, 250]


def test_a_deeply_nested_message_is_read_in_part(sender):
    _, text = submit(sender, nested(3_000_000).partition(b"\r\n")[2])
    content = sender.read(re.findall(r"msg_[\w-]+", text.decode())[0])["content"]
    assert "nested too deeply" in content["notShown"][0]


def test_a_repetitive_file_is_read_twenty_times_at_once(sender):
    file = {"filename": "a.csv", "content": b64encode(b"1,2,3,4\n" * (10 << 17)).decode()}
    id = sender.request("POST", "/v1/emails", json=sender.draft(TO, attachments=[file])).json()[
        "id"
    ]
    sizes = at_once(20, lambda: sender.read(id)["content"]["attachments"][0]["sizeBytes"])
    assert sizes == [10 << 20] * 20


def test_stalled_uploads_leave_room_for_another_account_and_for_modest_sends(sender, new_sender):
    def status(who, size):
        return who.request("POST", "/v1/emails", content=b" " * size).status_code

    other = new_sender(sender.node, test=True)
    with ExitStack() as uploads:
        while status(sender, 1 << 20) != 503:
            uploads.enter_context(announce(sender, 16 << 20))
        assert status(other, 25 << 20) == status(sender, 300_000) == 400
