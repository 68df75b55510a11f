"""`waybill serve --workers N`"""

import json
import os
import re
import signal
from pathlib import Path

import pytest

from rig.waiting import wait_for

pytestmark = pytest.mark.empty_database

MESSAGE = {"from": "a@example.com", "to": "b@example.org", "subject": "Hi", "text": "Hello"}


def workers_of(node):
    tasks = Path(f"/proc/{node.process.pid}/task").glob("*/children")
    return [int(pid) for children in tasks for pid in children.read_text().split()]


def logged(node, event):
    return [json.loads(line)["event"] for line in node.log.splitlines()].count(event)


def accepted(node):
    metrics = node.request("GET", "/metrics").text
    return float(re.search(r"^waybill_messages_accepted_total (\S+)", metrics, re.MULTILINE)[1])


def test_workers_share_a_listener_and_their_counts_outlive_them(new_node):
    node = new_node()
    node.start("--workers", "2")
    key = re.search(r"wb_test_\S+", node.stdout)[0]
    first, second = workers_of(node)
    for resting in (first, second):  # so that each takes one message
        os.kill(resting, signal.SIGSTOP)
        try:
            assert node.request("POST", "/v1/emails", key, json=MESSAGE).status_code == 202
        finally:
            os.kill(resting, signal.SIGCONT)
    assert accepted(node) == 2

    os.kill(first, signal.SIGKILL)
    wait_for(lambda: logged(node, "node.started") == 3, "a new worker")
    assert logged(node, "worker.died") == 1
    assert accepted(node) == 2

    assert node.stop() == 0
    assert logged(node, "node.stopped") == 2
    assert node.stdout.count("Waybill is listening") == 1


def test_orphans_drain_and_the_last_stops_the_embedded_database(new_node):
    node = new_node(database_url=None)
    node.start("--workers", "2")
    node.kill()
    wait_for(lambda: logged(node, "node.stopped") == 2, "both drains")
    running = node.directory / "data/postgres/data/postmaster.pid"
    wait_for(lambda: not running.exists(), "the database to stop")


def test_a_worker_that_starts_with_a_wrong_secret_ends_them_all(new_node):
    node = new_node(secret=None)
    node.start("--workers", "2")
    (node.directory / "data/secret").write_text("another secret altogether")
    os.kill(workers_of(node)[0], signal.SIGKILL)
    wait_for(lambda: not node.running, "the parent to end")
    assert node.process.returncode == 1
    assert node.log.count('"node.stopped"') == 1
    assert node.log.splitlines()[-1].startswith("Error: secret: it is not the one")

    again = node.run("serve", "--workers", "2", check=False)
    assert (again.returncode, again.stderr.count("secret: it is not the one")) == (1, 1)
