"""`waybill tail`, against real nodes and against a server that breaks off where it is told to."""

import json
import os
import signal
import subprocess
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rig.node import WAYBILL
from rig.waiting import TIMEOUT, wait_for
from waybill_api.cli.commands.tail import SseFrame, SseParser


class Tail:
    def __init__(self, directory, url, key, arguments, environment):
        self.out, self.err = directory / "tail.out", directory / "tail.err"
        environment |= {"PATH": os.environ["PATH"], "WAYBILL_URL": url, "WAYBILL_API_KEY": key}
        with self.out.open("wb") as out, self.err.open("wb") as err:
            self.process = subprocess.Popen(
                [WAYBILL, "tail", *arguments], stdout=out, stderr=err, env=environment
            )

    def says(self, text):
        wait_for(lambda: text in self.err.read_text(), f"the tail to say {text!r}")

    def events(self, count):
        wait_for(lambda: self.out.read_bytes().count(b"\n") >= count, f"{count} events")
        return [json.loads(line) for line in self.out.read_bytes().splitlines()]


@pytest.fixture
def follow(tmp_path):
    with ExitStack() as stack:

        def start(url, key, *arguments, **environment):
            tail = Tail(tmp_path, url, key, arguments, environment)
            stack.enter_context(tail.process)
            stack.callback(tail.process.kill)
            return tail

        yield start


@pytest.fixture
def scripted():
    """Serve one (status, body) to each connection and then 401, and keep the queries."""
    answers, queries = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            queries.append(parse_qs(urlsplit(self.path).query))
            status, body = answers.pop(0) if answers else (401, "")
            self.send_response(status)
            self.send_header("Content-Type", "text/event-stream")
            self.send_header("Waybill-Cursor", "7")
            self.end_headers()
            self.wfile.write(body.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", answers, queries
        server.shutdown()


def seqs(*messages):
    return sorted(event["seq"] for message in messages for event in message["waybill"])


@given(st.lists(st.text()), st.integers(1, 40), st.sampled_from(["\n", "\r\n"]))
def test_frames_survive_any_text_and_any_split(texts, size, end):
    data = [json.dumps(text, ensure_ascii=False) for text in texts]
    stream = "".join(f": hi{end}event: message{end}data: {d}{end}{end}" for d in data).encode()
    frames = SseParser()

    found = [f for at in range(0, len(stream), size) for f in frames.feed(stream[at : at + size])]

    assert found == [SseFrame("message", each, "") for each in data]


def test_json_lines_follow_the_filters_until_ctrl_c(node, sandbox, domain, follow):
    filters = ("--tag", domain, "--tag", "b", "--stream", "transactional")
    tail = follow(node.url, sandbox.account.key, "--json", *filters)
    tail.says("Following")

    sandbox.attempt(f"a@{domain}", tags=[domain])
    wanted = sandbox.attempt(f"b@{domain}", tags=[domain, "b"])

    assert [event["seq"] for event in tail.events(len(seqs(wanted)))] == seqs(wanted)
    tail.process.send_signal(signal.SIGINT)
    assert tail.process.wait(TIMEOUT) == 0 and "Traceback" not in tail.err.read_text()


def test_lines_are_coloured_and_a_subject_stays_text(node, sandbox, domain, follow):
    sandbox.attempt(f"a@{domain}", tags=[domain])
    sandbox.attempt(f"bounce@{domain}", tags=[domain], subject="[blink]Sale\u202e!")

    filters = ("--tag", domain, "--status", "bounced", "--status", "failed")
    tail = follow(node.url, sandbox.account.key, *filters, FORCE_COLOR="1", TERM="xterm")
    wait_for(lambda: "550" in tail.out.read_text(), "the bounce")

    shown = tail.out.read_text()
    assert "\x1b[1;31mbounced" in shown and "[blink]Sale\\u202e!" in shown
    assert f"a@{domain}" not in shown


def test_nothing_is_lost_or_repeated_across_a_restart(start_node, new_sender, follow):
    node, other = start_node(), start_node()
    node.configure({"http": {"listen": node.url.removeprefix("http://")}})
    sender = new_sender(other, test=True)
    sender.attempt("before@example.org")
    tail = follow(node.url, sender.account.key, "--json", "--replay", "0")
    tail.says("Following")

    node.stop()  # before the tail has seen any message
    tail.says("unavailable")
    missed = sender.attempt("missed@example.org")
    node.start()
    tail.events(len(seqs(missed)))
    after = sender.attempt("after@example.org")

    expected = seqs(missed, after)
    assert [event["seq"] for event in tail.events(len(expected))] == expected


def test_missing_heartbeats_are_noticed(start_node, new_sender, follow):
    node = start_node(tail={"heartbeat": "400ms"})
    sender = new_sender(node, test=True)
    tail = follow(node.url, sender.account.key, "--json")
    tail.says("Following")

    node.freeze()
    tail.says("no heartbeat")
    node.thaw()
    expected = seqs(sender.attempt("a@example.org"))

    assert [event["seq"] for event in tail.events(len(expected))] == expected


def test_it_resumes_after_the_last_whole_event_at_the_pace_it_was_given(scripted, follow):
    url, answers, queries = scripted
    ready = 'retry: 20\n\nevent: ready\ndata: {"heartbeatSeconds":15}\n\n'
    cut = 'event: message\ndata: {"seq":8}\n\nevent: message\ndata: {"seq":9}\n'
    answers += [(200, ready), (503, ""), (429, ""), (200, ready + cut)]

    tail = follow(url, "wb_test_a", "--json", "--tag", "a")

    assert tail.process.wait(TIMEOUT) == 1 and tail.events(1) == [{"seq": 8}]
    assert [query.get("after") for query in queries] == [None, ["7"], ["7"], ["7"], ["8"]]
    assert all(query["tag"] == ["a"] for query in queries)
    assert tail.err.read_text().count("Reconnecting in 0.02 s") == 4


def test_a_revoked_key_ends_it(node, sandbox, follow):
    created = node.run("keys", "create", "--account", sandbox.account.name, "--json")
    key = json.loads(created.stdout)
    tail = follow(node.url, key["key"])
    tail.says("Following")

    node.run("keys", "revoke", key["id"])

    assert tail.process.wait(TIMEOUT) == 1 and "401 unauthorized" in tail.err.read_text()


@pytest.mark.parametrize(
    ("scope", "arguments", "complaint"),
    [("emails:send", [], "scope messages:read"), ("messages:read", ["--status", "lost"], "status")],
)
def test_a_refusal_ends_it_with_the_cause(node, sandbox, scope, arguments, complaint):
    account = ("--account", sandbox.account.name)
    key = json.loads(node.run("keys", "create", *account, "--scope", scope, "--json").stdout)["key"]

    result = node.run("tail", *arguments, env={"WAYBILL_API_KEY": key}, check=False)

    assert (result.returncode, result.stdout) == (1, "")
    assert complaint in result.stderr and "Traceback" not in result.stderr
