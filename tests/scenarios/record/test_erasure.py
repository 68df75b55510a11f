"""What may leave the record, and how the record survives a restore and a new secret."""

import json
import subprocess
from pathlib import Path

import pytest

from rig.endpoint import Endpoint
from rig.node import WAYBILL, scratch_directory
from rig.postgres import Database
from rig.sender import Sender
from rig.waiting import TIMEOUT, wait_for
from waybill_storage.db.embedded import cluster
from waybill_storage.db.migrate import migrations

pytestmark = pytest.mark.empty_database

HOOKS = {"allow_networks": ["127.0.0.1/32"]}


def get(sender, path, **query):
    return sender.request("GET", path, params=query).raise_for_status().json()


def sign(sender, message):
    return sender.request("GET", f"/v1/messages/{message['id']}/receipt")


def intact(sender):
    return sender.sdk.account.verify()["intact"]


def checkpoint_file(sender):
    return sender.node.directory / "data/checkpoints" / f"{sender.account.id}.jsonl"


def tables_with(dump, text):
    blocks = [block.partition("\n\\.\n")[0] for block in dump.split("\nCOPY public.")[1:]]
    return {block.split()[0] for block in blocks if text in block.lower()}


def restore(database, dump):
    psql = Path(database.value("select setting from pg_config where name = 'BINDIR'")) / "psql"
    command = [psql, "-Xq", "-v", "ON_ERROR_STOP=1", database.url]
    subprocess.run(command, input=dump, text=True, check=True, timeout=TIMEOUT)
    database.query("update nodes set dead = true")  # spares waiting out the lease in the backup


def test_an_erased_address_is_left_only_in_its_suppression(
    start_node, new_sender, database, mx, domain
):
    node, ann = start_node(webhooks=HOOKS), f"ann@{domain}"
    shop, other = new_sender(node), new_sender(node, test=True)
    with Endpoint() as endpoint:
        shop.sdk.webhooks.create(endpoint.url, event_types=["accepted", "delivered", "bounced"])
        about = {"subject": f"For {ann}", "metadata": {"email": ann}, "tags": ["kept", ann]}
        first = shop.attempt(f"Ann@{domain}", idempotency_key=f"welcome-{ann}", **about)
        shop.send(ann, cc=[f"bob@{domain}"], metadata={"order": "1042"})
        copies = [shop.settled(each["id"]) for each in get(shop, "/v1/messages")["data"]]
        mx.script["RCPT"] = f"450 4.2.0 <{ann}> is busy".encode()
        waiting = shop.attempt(ann)
        mx.script["RCPT"] = f"550 5.1.1 <{ann}>: no such user".encode()
        shop.attempt(ann)
        other.attempt(ann, from_=ann)
        other.request("POST", "/v1/suppressions", json={"address": ann}).raise_for_status()
        endpoint.request(9)
    wait_for(lambda: not database.query("select from shifts"), "the statistics")
    assert tables_with(database.dump(), ann) >= {"messages", "events", "histograms"}

    result = json.loads(node.run("erase", f" Ann <ANN@{domain}> ", "--json").stdout)

    assert [each["messages"] for each in result["erased"]] == [4, 1]
    assert tables_with(database.dump(), ann) == {"suppressions"}
    assert database.query("select from bodies union all select from headers") == []
    assert shop.read(waiting["id"])["status"] == "rejected"
    assert shop.read(first["id"])["tags"] == ["kept"]
    after = [shop.read(copy["id"]) for copy in copies]
    assert sorted(each["to"] or "" for each in after) == ["", "", f"bob@{domain}"]
    assert all(each["recordIntact"] for each in after) and intact(shop) and intact(other)
    assert sign(shop, first).status_code == 200
    assert ann not in json.dumps(get(other, "/v1/messages"))
    assert other.request("POST", "/v1/erasures", json={"address": ann}).json()["events"] == 0


def test_a_waiting_copy_keeps_its_content_until_it_settles(node, new_sender, mx, domain):
    shop = new_sender(node)
    mx.script["RCPT"] = b"450 4.2.0 Later"
    shop.send(f"ann@{domain}", cc=[f"bob@{domain}"])
    copies = {each["to"]: shop.tried(each["id"]) for each in get(shop, "/v1/messages")["data"]}
    bob = copies[f"bob@{domain}"]["id"]

    shop.request("POST", "/v1/erasures", json={"address": f"ann@{domain}"}).raise_for_status()
    del mx.script["RCPT"]
    node.run("queue", "flush", "--account", shop.account.name)

    assert shop.settled(bob)["status"] == "delivered"
    wait_for(lambda: shop.read(bob)["content"] is None, "the shared content to go")
    assert shop.read(bob)["recordIntact"] is True


def test_old_records_go_and_statistics_and_suppressions_stay(
    start_node, new_sender, database, mx, domain
):
    shop = new_sender(start_node(retention={"records": "1s"}, webhooks=HOOKS))
    with Endpoint() as endpoint:
        shop.sdk.webhooks.create(endpoint.url, event_types=["checkpoint.signed"])
        shop.attempt(f"ann@{domain}")
        mx.script["RCPT"] = b"550 5.1.1 No such user"
        bounced = shop.attempt(f"gone@{domain}")
        before = get(shop, "/v1/stats/messages")
        sign(shop, bounced).raise_for_status()
        announced = endpoint.request(1).event["data"]["detail"]
    assert announced in map(json.loads, checkpoint_file(shop).read_text().splitlines())

    wait_for(lambda: not database.query("select from events where message is not null"), "pruning")

    assert get(shop, "/v1/messages")["data"] == []
    assert get(shop, "/v1/stats/messages") == before
    assert [each["address"] for each in get(shop, "/v1/suppressions")["data"]] == [f"gone@{domain}"]
    assert sign(shop, shop.attempt(f"new@{domain}")).status_code == 200 and intact(shop)


def test_a_deleted_account_leaves_no_row_and_no_file(node, new_sender, shared_database, mx, domain):
    shop, other = new_sender(node), new_sender(node, test=True)
    kept = other.attempt("a@example.org")
    sign(shop, shop.attempt(f"ann@{domain}", tags=["a"], idempotency_key="k")).raise_for_status()
    mx.script["RCPT"] = b"450 4.2.0 Later"
    shop.attempt(f"bob@{domain}")
    name = shop.account.name
    number = shared_database.value("select number from accounts where name = $1", name)

    assert "--yes" in node.run("accounts", "delete", name, check=False).stderr
    assert intact(shop) and checkpoint_file(shop).exists()
    node.run("accounts", "delete", name, "--yes")

    tables = "select table_name from information_schema.columns where column_name = 'account'"
    rows = " union all ".join(
        f"select '{table}' from {table} where account = $1"
        for (table,) in shared_database.query(tables)
    )
    assert shared_database.query(rows, number) == []
    assert shared_database.query("select from accounts where number = $1", number) == []
    assert not checkpoint_file(shop).exists() and shop.request("GET", "/v1/me").status_code == 401
    assert other.read(kept["id"]) == kept and intact(other)


def test_backups_restore_on_an_empty_machine_and_behind_the_checkpoints(
    start_node, new_node, new_sender, database, mx, domain
):
    shop = new_sender(node := start_node())
    sign(shop, message := shop.attempt(f"ann@{domain}")).raise_for_status()
    backup = database.dump()
    sign(shop, shop.attempt(f"lost@{domain}")).raise_for_status()
    node.stop()

    with scratch_directory() as scratch, cluster(scratch / "pg"):
        restore(empty := Database(scratch / "pg", "postgres"), backup)
        with new_node(database_url=empty.url) as elsewhere:
            moved = Sender(elsewhere, shop.account)
            assert moved.read(message["id"]) == message and message["content"]["raw"]
            assert sign(moved, moved.attempt(f"bob@{domain}")).status_code == 200 and intact(moved)

    database.query("drop schema public cascade")
    database.query("create schema public")
    restore(database, backup)
    node.start()
    abandoned = json.loads(checkpoint_file(shop).read_text().splitlines()[-1])
    assert not intact(shop) and "chain_broken" in sign(shop, shop.attempt(f"bob@{domain}")).text

    node.run("chain", "accept-restore")

    (restored,) = get(shop, "/v1/audit/events", type="chain.restored")["data"]
    assert restored["detail"]["abandoned"][-1] == abandoned
    assert sign(shop, shop.attempt(f"eve@{domain}")).status_code == 200 and intact(shop)
    assert "No checkpoint" in node.run("chain", "accept-restore").stdout


def test_after_a_rotation_only_the_new_secret_opens_the_same_keys(new_node, new_sender):
    node = new_node(secret=None)
    assert json.loads(node.run("migrate", "--json").stdout) == {"applied": [*migrations()]}
    node.start()
    shop, file = new_sender(node, test=True), node.directory / "data/secret"
    sign(shop, message := shop.attempt("a@example.org")).raise_for_status()
    old = file.read_text()

    node.run("secret", "rotate")

    assert file.read_text() != old and file.stat().st_mode & 0o777 == 0o600
    refused = node.run("chain", "accept-restore", env={"WAYBILL_SECRET": old}, check=False)
    assert "secret: it is not the one" in refused.stderr

    node.configure({"secret": file.read_text()})
    command = [WAYBILL, "--config", node.config, "secret", "rotate", "--stdin"]
    subprocess.run(command, input=b"a phrase of my own choosing\r\n", check=True, timeout=TIMEOUT)
    node.stop()
    node.configure({"secret": "a phrase of my own choosing"})
    node.start()
    assert shop.read(message["id"]) == message and intact(shop)


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        ("erase nobody", "not an address"),
        ("secret rotate", "--stdin"),
        ("secret rotate --stdin", "one line of 16"),
    ],
)
def test_bad_input_is_refused_with_its_cause(node, command, problem):
    result = node.run(*command.split(), check=False)
    assert result.returncode == 1 and problem in result.stderr
