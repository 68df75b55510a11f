"""An operator limits, suspends and resumes accounts, and the guard holds those that do harm."""

import json
import re
import smtplib
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from posthaste import types
from posthaste.errors import QuotaExhausted, RateLimited

from rig.sender import Sender, history
from rig.waiting import TIMEOUT, wait_for
from waybill_engine.admin.guard import streams_to_hold, thresholds_passed
from waybill_storage.messages.rollups import Tally


def accounts(sender, command, *options):
    run = sender.node.run("accounts", command, sender.account.name, *options, "--json")
    return json.loads(run.stdout)


def audit(database, type):
    rows = database.query("select detail from events where type = $1 order by seq", type)
    return [{k: v for k, v in json.loads(row[0]).items() if k != "salt"} for row in rows]


def post(sender, to="a@example.org", **fields):
    return sender.request("POST", "/v1/emails", json=sender.draft(to, **fields))


def test_a_daily_limit_counts_the_whole_day_but_no_duplicate_or_refusal(
    node, new_sender, shared_database
):
    shop = new_sender(node, test=True)
    first = shop.send("a@example.org", idempotency_key="first")
    assert shop.sdk.account.me()["sending"] is None
    accounts(shop, "limit", "--daily", "3")

    assert shop.send("a@example.org", idempotency_key="first")["id"] == first["id"]
    with pytest.raises(QuotaExhausted) as refused:
        shop.send([f"{name}@example.org" for name in "abc"], idempotency_key="second")
    now = datetime.now(UTC)
    assert refused.value.retry_after_seconds == pytest.approx(-now.timestamp() % 86_400, abs=30)
    assert post(shop, "not an address").status_code < 429
    assert post(shop, idempotencyKey="second").status_code == 202

    batch = shop.sdk.emails.send_batch([shop.draft("a@example.org")] * 2)["data"]
    assert [item["status"] for item in batch] == ["accepted", "rejected"]
    assert batch[1]["error"]["type"] == "daily_limit_reached"
    assert shop.send("a@example.org", idempotency_key="first")["id"] == first["id"]
    sending = shop.sdk.account.me()["sending"]
    assert sending.keys() == types.AccountSending.__annotations__.keys()
    figures = "dailyLimit", "sentToday", "remainingToday", "sentThisMonth"
    assert [sending[name] for name in figures] == [3, 3, 0, 3]

    for table in ("allowances", "stream_allowances"):
        shared_database.query(
            f"update {table} set counted_at = counted_at - interval '1 day' "
            "where account = (select number from accounts where name = $1)",
            shop.account.name,
        )
    assert post(shop).status_code == 202
    assert shop.sdk.account.me()["sending"]["sentToday"] == 1


def test_limits_hold_across_nodes_and_over_smtp(start_node, new_sender, database):
    one, two = start_node(smtp={"submission": "127.0.0.1:0"}), start_node()
    shop = new_sender(one, test=True)
    doors = [shop, Sender(two, shop.account)]
    port = int(re.search(r"SMTP submission is on \S+:(\d+)", one.stdout)[1])

    def accepted():
        with ThreadPoolExecutor(8) as pool:
            codes = list(pool.map(lambda n: post(doors[n % 2]).status_code, range(16)))
        assert set(codes) == {202, 429}
        return codes.count(202)

    def submit():
        with smtplib.SMTP("127.0.0.1", port, "client.example.com", TIMEOUT) as client:
            client.login("waybill", shop.account.key)
            with pytest.raises(smtplib.SMTPResponseException) as refused:
                client.sendmail(shop.address, "a@example.org", f"From: {shop.address}\r\n\r\nHi")
        return refused.value.smtp_code, re.search(rb"\((\w+)\)$", refused.value.smtp_error)[1]

    accounts(shop, "limit", "--rate", "5 per Hour", "--daily", "1,000")
    assert accepted() == 5
    with pytest.raises(RateLimited) as refused:
        shop.send("a@example.org")
    assert 600 < refused.value.retry_after_seconds <= 720
    assert 600 < int(post(shop).headers["Retry-After"]) <= 720
    assert submit() == (451, b"rate_limited")
    assert shop.sdk.account.me()["rateLimit"] == {"messages": 5, "seconds": 3600}
    listed = json.loads(one.run("accounts", "list", "--json").stdout)[-1]
    assert (listed["status"], listed["rate"], listed["daily"]) == ("active", "5/h", 1000)

    accounts(shop, "limit", "--rate", "None", "--daily", "8")
    assert accepted() == 3
    assert submit() == (451, b"daily_limit_reached")

    assert accounts(shop, "limit", "--daily", "none")["changed"]
    assert post(shop).status_code == 202
    assert audit(database, "account.limited") == [
        {"rate": {"messages": 5, "milliseconds": 3_600_000}, "daily": 1000},
        {"rate": None, "daily": 8},
        {"rate": None, "daily": None},
    ]


@pytest.mark.parametrize("options", [["--rate", "100"], ["--daily", "1.5"]])
def test_a_bad_limit_is_refused_by_name(node, sandbox, options):
    result = node.run("accounts", "limit", sandbox.account.name, *options, check=False)

    assert result.returncode == 1 and options[0] in result.stderr


def test_held_mail_outlives_max_age_and_then_has_its_retries(
    start_node, new_sender, database, mx, domain
):
    node = start_node(delivery={"lease": "1s"})
    shop, other = new_sender(node), new_sender(node, test=True)
    mx.script["RCPT"] = b"451 4.3.0 Not now"
    node.run("queue", "pause", "--tag", "news")
    aside = shop.send(f"a@{domain}", tags=["news"])["id"]
    wait_for(lambda: database.value("select count(hold) from queue"), "mail to be set aside")
    deferred = shop.attempt(f"b@{domain}")["id"]

    assert accounts(shop, "suspend") == {"changed": True}
    assert post(shop, f"c@{domain}").status_code == 403
    assert shop.sdk.account.me()["status"] == "suspended"
    node.run("queue", "resume", "--all")
    # The other account's mail is as old and under no hold, so its end shows that expiry has run.
    later = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    unheld = other.send("a@example.org", scheduled_at=later)["id"]
    database.query("update queue set since = now() - interval '5 days'")
    assert other.settled(unheld)["status"] == "failed"
    assert [shop.read(id)["status"] for id in (aside, deferred)] == ["queued", "queued"]
    assert "deferred" not in history(shop.read(aside))

    database.query("update queue set due_at = now()")
    assert accounts(shop, "resume")["lifted"] == ["suspended"]
    attempts = "select array_agg(attempts order by id) from statuses where status = 'queued'"
    wait_for(lambda: database.value(attempts) == [1, 2], "both to be deferred, and not failed")
    del mx.script["RCPT"]
    node.run("queue", "flush", "--all")
    assert [shop.settled(id)["status"] for id in (aside, deferred)] == ["delivered"] * 2
    assert post(shop, f"c@{domain}").status_code == 202
    assert audit(database, "account.suspended") == [{}]
    assert audit(database, "account.resumed") == [{"lifted": ["suspended"]}]


def test_the_guard_holds_once_and_after_a_resume_judges_only_later_mail(
    start_node, new_sender, database, mx, domain
):
    node, _ = (start_node(guard={"enabled": True, "min_messages": 4}) for _ in range(2))
    shop = new_sender(node)

    def settle(name, count):
        for id in shop.send_many([f"{name}{n}@{domain}" for n in range(count)]):
            shop.settled(id)

    def held():
        wait_for(lambda: shop.sdk.account.me()["status"] == "held", "the guard")
        return [(e["passed"], e["settled"], e["bounced"]) for e in audit(database, "account.held")]

    settle("good", 3)
    mx.script["RCPT"] = b"550 5.1.1 No such user"
    settle("gone", 1)
    assert held() == [(["bounce"], 4, 1)]
    waiting = shop.send(f"waiting@{domain}")["id"]
    wait_for(lambda: database.value("select count(hold) from queue"), "mail to be set aside")

    assert accounts(shop, "resume")["lifted"] == ["guard"]
    assert shop.settled(waiting)["status"] == "bounced"
    settle("dead", 4)
    assert held() == [(["bounce"], 4, 1), (["bounce"], 4, 4)]
    assert shop.sdk.account.verify()["intact"]


@pytest.mark.parametrize(
    ("tally", "passed"),
    [
        (Tally(delivered=947, bounced=50, complained=3), []),
        (Tally(delivered=949, bounced=51), ["bounce"]),
        (Tally(delivered=996, complained=4, pending=9000), ["complaint"]),
        (Tally(bounced=999, pending=9000), []),
    ],
)
def test_a_line_is_passed_only_above_it_and_on_enough_settled_mail(tally, passed):
    assert thresholds_passed(tally, 1000) == passed


def test_bad_mail_cannot_hide_in_small_streams_and_never_condemns_the_resets():
    tallies = {f"list-{n}": Tally(delivered=300, bounced=100) for n in range(3)}
    tallies |= {"digest": Tally(delivered=400), "transactional": Tally(delivered=9, bounced=1)}

    assert streams_to_hold(tallies, 1000) == {f"list-{n}": ["bounce"] for n in range(3)}
    assert streams_to_hold(tallies, 2000) == {}
