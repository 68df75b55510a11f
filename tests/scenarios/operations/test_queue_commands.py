"""`waybill queue` and `waybill sources`, against a running node."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner

from rig.receiver import Gate
from rig.sender import detail, history
from rig.waiting import wait_for
from waybill_api.cli import main
from waybill_storage.ids import parse_id

LATER = b"451 4.3.0 Try again later"
SPAM = b"554 5.6.0 Message content rejected"


def run(node, *arguments):
    return json.loads(node.run(*arguments, "--json").stdout)


def audited(sender, type):
    response = sender.request("GET", "/v1/audit/events", params={"type": type})
    return [event["detail"] for event in response.raise_for_status().json()["data"]]


def tomorrow():
    return (datetime.now(UTC) + timedelta(days=1)).isoformat()


def test_a_pause_holds_only_its_mail_and_tells_others_nothing(
    node, live, neighbour, mx, domain, shared_database
):
    tag = f"secret-{domain}"
    assert not run(node, "queue", "pause", "--tag", tag, "--destination", domain)["messages"]
    held = live.send(f"held@{domain}", tags=[tag])["id"]
    assert live.attempt(f"free@{domain}")["status"] == "delivered"
    set_aside = "select hold from queue where id = $1"
    wait_for(lambda: shared_database.value(set_aside, parse_id("msg", held)), "the hold")

    elsewhere = run(node, "queue", "resume", "--tag", tag, "--account", live.account.name)
    assert elsewhere["lifted"] == []
    assert tag in [hold["tag"] for hold in elsewhere["holds"]]
    assert [mail.recipient for mail in mx.mail] == [f"free@{domain}"]

    [lifted] = run(node, "queue", "resume", "--destination", f" {domain.upper()}.")["lifted"]
    assert (lifted["tag"], lifted["destination"]) == (tag, domain)
    assert live.settled(held)["status"] == "delivered"
    told = audited(live, "queue.resumed")[-1]
    assert (told["tag"], told["messages"]) == (tag, 1)
    for type in ("queue.paused", "queue.resumed"):
        assert audited(neighbour, type)[-1]["messages"] == 0
        assert domain not in json.dumps(audited(neighbour, type))


def test_show_lays_mail_out_by_age_and_flush_ends_a_suspension(
    node, live, mx, domain, shared_database
):
    scheduled = live.send(f"later@{domain}", scheduled_at=tomorrow())["id"]
    mx.script["greeting"] = b"421 4.3.2 Closed \x1b[31mtoday"
    ids = live.send_many([f"r{number}@{domain}" for number in range(8)])
    suspended = """
        select from destinations join placements on name = destination
        where domain = $1 and suspended_until > now()
    """
    wait_for(lambda: shared_database.query(suspended, domain), "the suspension")
    aging = "update queue set since = now() - make_interval(mins => $2) where id = $1"
    shared_database.query(aging, parse_id("msg", ids[0]), 30)
    shared_database.query(aging, parse_id("msg", ids[1]), 1300)

    [row] = run(node, "queue", "show", "--destination", domain)["destinations"]
    assert (row["messages"], row["scheduled"], row["domains"]) == (9, 1, [domain])
    assert {age: n for age, n in row["ages"].items() if n} == {"5": 6, "40": 1, "1280+": 1}
    [source] = row["sources"]
    assert (source["window"], source["maxWindow"]) == (1, 10)
    assert source["suspendedUntil"] > datetime.now(UTC).isoformat()
    text = node.run("queue", "show", "--destination", row["destination"]).stdout
    assert "suspended until" in text
    assert "Closed" in text
    assert "\x1b" not in text

    del mx.script["greeting"]
    flushed = run(node, "queue", "flush", "--destination", domain, "--account", live.account.id)
    assert flushed["flushed"] == row["deferred"] > 0
    assert {live.settled(id)["status"] for id in ids} == {"delivered"}
    assert history(live.read(scheduled)) == ["accepted", "scheduled"]
    assert audited(live, "queue.flushed")[-1]["destination"] == domain


def test_cancel_rejects_waiting_mail_and_spares_an_open_attempt(node, live, neighbour, mx, domain):
    mx.script["RCPT"] = LATER
    deferred, spared = live.attempt(f"a@{domain}"), neighbour.attempt(f"b@{domain}")
    del mx.script["RCPT"]
    mx.script["."] = gate = Gate()
    going = live.send(f"c@{domain}")["id"]
    wait_for(lambda: gate.arrivals, "the final dot")
    key = detail(deferred, "accepted")["keyId"]
    command = ("queue", "cancel", "--destination", domain, "--key", key)

    assert run(node, *command, "--dry-run")["canceled"] == 2
    assert live.read(deferred["id"])["status"] == "queued"
    assert run(node, *command) == {"dryRun": False, "canceled": 1, "missed": 1}

    gate.open()
    assert live.settled(going)["status"] == "delivered"
    assert detail(live.read(deferred["id"]), "rejected")["reason"] == "canceled"
    assert neighbour.read(spared["id"])["status"] == "queued"
    assert [told["keyId"] for told in audited(live, "queue.canceled")] == [key]
    assert audited(neighbour, "queue.canceled") == []


def test_replay_sends_each_bounce_once_and_counts_what_it_skips(node, live, mx, domain):
    mx.script["RCPT"] = b"550 5.1.1 No such user"
    live.attempt(f"gone@{domain}")
    mx.script = {".": SPAM}
    bounced = live.attempt(f"a@{domain}")
    category = detail(bounced, "bounced")["category"]

    def replay(*options):
        counts = run(node, "queue", "replay", "--destination", domain, *options)
        return {fate: n for fate, n in counts.items() if n and fate != "dryRun"}

    def replays(status):
        found = live.request("GET", "/v1/messages", params={"to": f"a@{domain}"}).json()["data"]
        return [each for each in found if each["replayOf"] and each["status"] == status]

    assert replay("--dry-run", "--since", "1h") == {"replayed": 1, "suppressed": 1}
    assert replay("--until", "1h ago") == {}
    with ThreadPoolExecutor(2) as threads:
        both = list(threads.map(lambda _: replay("--category", category), range(2)))
    assert sum(counts.get("replayed", 0) for counts in both) == 1
    [copy] = wait_for(lambda: replays("bounced"), "the replay to bounce")
    assert copy["replayOf"] == bounced["id"]
    key = detail(bounced, "accepted")["keyId"]
    assert detail(live.read(copy["id"]), "accepted")["keyId"] == key

    mx.script = {}
    assert replay() == {"alreadyReplayed": 1, "bouncedAgain": 1, "suppressed": 1}
    assert replay("--again")["replayed"] == 1
    wait_for(lambda: replays("delivered"), "the second replay")
    assert len(mx.mail) == 3
    assert audited(live, "queue.replayed")[0]["categories"] == [category]


def test_replay_skips_aged_out_mail_and_that_of_revoked_keys(
    start_node, new_sender, database, mx, domain
):
    sender = new_sender(node := start_node())
    mx.script["."] = SPAM
    key = detail(sender.attempt(f"a@{domain}"), "accepted")["keyId"]
    database.query("delete from headers")
    database.query("update content_horizon set at = now()")
    assert "0 replayed; 1 skipped as aged out" in node.run("queue", "replay", "--all").stdout
    node.run("keys", "revoke", key)
    assert run(node, "queue", "replay", "--all")["keyRevoked"] == 1


def test_a_disabled_source_gives_its_mail_to_its_pool(start_node, new_sender, mx, domain):
    node = start_node(sources={"a": {"address": ["127.0.0.2"]}, "b": {"address": ["127.0.0.3"]}})
    sender = new_sender(node)
    assert run(node, "sources", "disable", "A")["stoppedPools"] == []
    ids = sender.send_many([f"r{number}@{domain}" for number in range(16)])
    assert {detail(sender.settled(id), "delivered")["source"] for id in ids} == {"b"}

    assert run(node, "sources", "disable", "b")["stoppedPools"] == ["default"]
    waiting = sender.send(f"last@{domain}")["id"]
    assert run(node, "sources", "enable", "a")["changed"]
    assert detail(sender.settled(waiting), "delivered")["source"] == "a"
    assert [row["state"] for row in run(node, "sources", "list")] == ["enabled", "disabled"]
    assert [told["source"] for told in audited(sender, "source.disabled")] == ["a", "b"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["queue", "cancel"], "or give --all"),
        (["queue", "cancel", "--all", "--tag", "x"], "cannot be combined"),
        (["queue", "pause", "--key", "wb_live_secret"], "no key with that id"),
        (["queue", "pause", "--destination", "a.example,b.example"], "not one domain"),
        (["sources", "disable", "nowhere"], "no source 'nowhere'"),
    ],
)
def test_an_unclear_selection_is_refused(node, arguments, cause):
    result = node.run(*arguments, check=False)
    assert result.returncode == 1
    assert cause in result.stderr
    assert "secret" not in result.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["cancel", "--tag", " "], "printable characters"),
        (["cancel", "--tag", "a", "--tag", "b"], "give it once"),
        (["replay", "--since", "2026-08-26 09:00"], "needs an offset"),
    ],
)
def test_a_malformed_option_is_wrong_usage(arguments, cause):
    result = CliRunner().invoke(main, ["queue", *arguments])
    assert result.exit_code == 2
    assert cause in result.output
