"""The database's clock jumps: functions on the search path stand in for PostgreSQL's own."""

from datetime import UTC, datetime, timedelta

import pytest

from rig.postgres import MOVABLE_CLOCK
from rig.sender import history
from rig.waiting import wait_for

pytestmark = pytest.mark.empty_database


@pytest.fixture
def node(start_node, database):
    database.query(MOVABLE_CLOCK)
    database.query(f"alter database {database.name} set search_path = public, pg_catalog")
    return start_node(delivery={"lease": "2s"}, webhooks={"allow_networks": ["127.0.0.0/8"]})


def test_a_jump_ahead_fails_nothing_and_strands_nothing(node, new_sender, database, mx, domain):
    sender = new_sender(node)
    mx.script["RCPT"] = b"451 4.7.1 Greylisted"
    before = sender.attempt(f"a@{domain}")["id"]

    database.query("update jump set ahead = '6 days'")
    database.query("notify waybill, 'review'")
    wait_for(lambda: history(sender.read(before)).count("deferred") == 2, "a second deferral")
    during = sender.attempt(f"b@{domain}")["id"]
    wait_for(lambda: "clock.jumped" in node.log, "the jump to be logged")
    del mx.script["RCPT"]
    database.query("update jump set ahead = '0'")

    assert [sender.settled(id)["status"] for id in (before, during)] == ["delivered"] * 2


def test_scheduled_mail_does_not_expire_in_a_jump(node, new_sender, database, mx, domain):
    sender = new_sender(node)
    soon = datetime.now(UTC) + timedelta(minutes=10)
    id = sender.send(f"a@{domain}", scheduled_at=soon.isoformat())["id"]

    database.query("update jump set ahead = '6 days'")
    wait_for(lambda: "clock.jumped" in node.log, "the jump to be logged")
    database.query("notify waybill, 'review'")

    assert sender.settled(id)["status"] == "delivered"


def test_a_rate_limit_refills_after_a_jump(node, new_sender, database):
    sender = new_sender(node, test=True)
    node.run("accounts", "limit", sender.account.name, "--rate", "1/s")

    def is_accepted():
        return sender.request("POST", "/v1/emails", json=sender.draft("a@example.org")).is_success

    database.query("update jump set ahead = '6 days'")
    wait_for(lambda: "clock.jumped" in node.log, "the jump to be logged")
    assert is_accepted()
    database.query("update jump set ahead = '0'")

    wait_for(is_accepted, "the allowance to refill")


def test_a_jump_neither_disables_a_failing_webhook_nor_strands_its_calls(
    node, new_sender, database
):
    sender = new_sender(node, test=True)
    hook = sender.request("POST", "/v1/webhooks", json={"url": f"{node.url}/nothing"}).json()
    sender.attempt("a@example.org")
    wait_for(lambda: database.value("select failing_since from endpoints"), "a failure")

    database.query("update jump set ahead = '6 days'")
    calls = database.value("select count(*) from calls")
    sender.attempt("b@example.org")
    wait_for(lambda: database.value("select count(*) from calls") > calls, "another failure")
    wait_for(lambda: "clock.jumped" in node.log, "the jump to be logged")
    database.query("update jump set ahead = '0'")

    soon = "select bool_and(due_at < now() + interval '1 day') from deliveries"
    wait_for(lambda: database.value(soon), "the deliveries to be due again")
    assert sender.request("GET", f"/v1/webhooks/{hook['id']}").json()["status"] == "active"
