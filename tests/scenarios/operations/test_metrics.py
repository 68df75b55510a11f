"""What Prometheus reads, and the alert rules that go with it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from rig.postgres import Proxy
from rig.waiting import wait_for

ROOT = Path(__file__).parents[3]
ALERTS = ROOT / "deploy" / "alerts.yml"


def samples(node):
    text = node.request("GET", "/metrics").raise_for_status().text
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def value(node, name, **labels):
    found = [
        s.value for s in samples(node) if s.name == name and s.labels.items() >= labels.items()
    ]
    return sum(found) if found else None


def test_mail_is_counted_and_no_label_names_a_recipient(live, node, mx, domain):
    accepted = value(node, "waybill_messages_accepted_total")
    bounces = {"outcome": "bounced", "category": "mailbox_unknown", "source": "default"}
    bounced = value(node, "waybill_attempts_total", **bounces) or 0
    mx.script["RCPT"] = b"550 5.1.1 No such user"

    live.attempt(f"a@{domain}")

    assert value(node, "waybill_messages_accepted_total") == accepted + 1
    assert value(node, "waybill_attempts_total", **bounces) == bounced + 1
    assert domain not in node.request("GET", "/metrics").text


@pytest.mark.parametrize("file", [ALERTS, ROOT / "docs" / "monitoring.md"], ids=lambda f: f.name)
def test_every_metric_that_is_named_is_exported(shop, mx, domain, file):
    node = shop.node  # it has a certificate
    shop.attempt(f"a@{domain}")
    named = set(re.findall(r"\bwaybill_\w+", file.read_text("utf-8")))

    assert len(named) >= 7
    assert named - {sample.name for sample in samples(node)} == set()


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_promtool_accepts_the_rules_and_the_scrape(node):
    scrape = node.request("GET", "/metrics").content
    subprocess.run(["promtool", "check", "rules", "--lint-fatal", ALERTS], check=True)
    subprocess.run(["promtool", "check", "metrics"], input=scrape, check=True)
    subprocess.run(
        ["promtool", "test", "rules", Path(__file__).with_name("alerts.yml")], check=True
    )


def test_the_gauges_follow_the_queue_and_go_with_the_database(
    start_node, new_sender, database, dns, domain, new_address
):
    with Proxy(database) as proxy:
        node = start_node(database_url=proxy.url)
        assert value(node, "waybill_oldest_due_seconds") == 0
        assert value(node, "waybill_destinations_suspended") == 0

        dns.route(domain, new_address())
        new_sender(node).send_many([f"r{n}@{domain}" for n in range(40)])
        wait_for(lambda: value(node, "waybill_destinations_suspended") == 1, "a suspension")
        depth = {"name": "waybill_queue_messages", "stream": "transactional"}
        wait_for(lambda: value(node, **depth) == 40, "the queue's depth")
        database.query("update queue set due_at = due_at - interval '10m' where due_at < now()")
        wait_for(lambda: 600 < value(node, "waybill_oldest_due_seconds") < 700, "the age")

        with proxy.outage():
            wait_for(lambda: value(node, "waybill_database_up") == 0, "the outage to show")
            assert value(node, "waybill_oldest_due_seconds") is None
            assert value(node, "waybill_messages_accepted_total") == 40
        wait_for(lambda: value(node, "waybill_database_up") == 1, "the database to be back")

        database.query("update queue set due_at = now() + interval '1h'")
        wait_for(lambda: value(node, "waybill_oldest_due_seconds") == 0, "nothing to be due")


def test_the_counts_of_several_processes_are_added(start_node, new_sender, monkeypatch, tmp_path):
    monkeypatch.setitem(os.environ, "PROMETHEUS_MULTIPROC_DIR", str(tmp_path))
    node = start_node()
    other = "from waybill_engine import metrics; metrics.ACCEPTED.inc(5)"
    subprocess.run([sys.executable, "-c", other], check=True)

    new_sender(node, test=True).attempt("a@example.org")

    assert value(node, "waybill_messages_accepted_total") == 6
    assert value(node, "waybill_database_up") == 1
