"""`waybill backup` and `waybill restore`, between the embedded database and an outside server."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace
from zipfile import ZipFile

import pytest

from rig.node import Node, merged, scratch_directory
from rig.postgres import empty_database
from rig.sender import Sender, history
from rig.waiting import wait_for
from waybill_engine.proof import verify_file

pytestmark = pytest.mark.empty_database


@pytest.fixture(scope="module")
def backup(dns, base_settings):
    """A backup of an embedded database that was taking mail, and receipts from before it."""
    with scratch_directory() as directory, Node(directory, dns, base_settings) as node:
        gone = node.create_account("gone", test=True)
        shop = Sender(node, node.create_account("shop", test=True))
        node.run("accounts", "delete", gone.name, "--yes")
        ids = [shop.attempt(f"{name}@example.org")["id"] for name in ("ann", "bounce", "defer")]
        receipts = [shop.request("GET", f"/v1/messages/{id}/receipt").json() for id in ids]
        stop, file = threading.Event(), directory / "waybill.backup"

        def load():
            while not stop.wait(0.02):
                shop.send_many([f"r{n}@example.org" for n in range(5)])

        with ThreadPoolExecutor() as pool:
            sending = pool.submit(load)
            try:
                made = node.run("backup", str(file))
            finally:
                stop.set()
            sending.result()
        later = shop.attempt("later@example.org")["id"]
        shop.request("GET", f"/v1/messages/{later}/receipt").raise_for_status()
        assert node.stop() == 0 and "Backing up" in made.stderr
        yield SimpleNamespace(
            file=file, node=node, account=shop.account, ids=ids, receipts=receipts
        )


@pytest.fixture
def fresh(dns, base_settings):
    with ExitStack() as stack:

        def make(**changes):
            directory = stack.enter_context(scratch_directory())
            stack.callback((node := Node(directory, dns, merged(base_settings, changes))).close)
            return node

        yield make


def restore(node, file):
    result = node.run("restore", str(file), "--json", check=False)
    return json.loads(result.stdout) if result.stdout else result.stderr


@pytest.mark.parametrize("kind", ["embedded", "outside"])
def test_a_backup_taken_under_load_restores_with_its_proof_and_holds_its_queue(
    backup, fresh, database, kind
):
    node = fresh(**{"database_url": database.url} if kind == "outside" else {})

    done = restore(node, backup.file)
    node.start()

    shop, waiting = Sender(node, backup.account), backup.ids[2]
    assert done["held"] >= 1 and (done["broken"], done["abandoned"]) == ({}, 0)
    assert shop.sdk.account.verify()["intact"]
    key = shop.request("GET", "/v1/audit/checkpoints").json()["publicKey"]
    for id, earlier in zip(backup.ids, backup.receipts, strict=True):
        again = shop.request("GET", f"/v1/messages/{id}/receipt").json()
        assert again["events"] == earlier["events"] and shop.read(id)["content"]["text"]
        for receipt in (earlier, again):
            (file := node.directory / "receipt.json").write_text(json.dumps(receipt))
            with file.open() as text:
                assert verify_file.verify(text, [bytes.fromhex(key)]).intact
    assert len(shop.request("GET", "/v1/messages?search=bounce@").json()["data"]) == 1

    node.run("queue", "flush", "--all")
    assert shop.attempt("new@example.org")["status"] == "delivered"
    node.run("queue", "resume", "--all")
    node.run("queue", "resume", "--restored", "--tag", "other")
    assert "restored from a backup" in shop.read(waiting)["queue"]["waitingFor"]
    assert shop.read(waiting)["attempts"] == 1
    released = node.run("queue", "resume", "--restored", "--stream", "transactional", "--json")
    assert json.loads(released.stdout)["holds"] == []
    wait_for(lambda: history(shop.read(waiting)).count("attempted") == 2, "the held mail")
    assert node.create_account("next", test=True)
    assert "never overwrites" in restore(node, backup.file)


def test_later_checkpoints_on_this_machine_are_recorded_as_abandoned(
    backup, fresh, database, cluster_directory
):
    node = fresh(database_url=database.url)
    shutil.copytree(backup.node.directory / "data/checkpoints", node.directory / "data/checkpoints")

    assert restore(node, backup.file)["abandoned"] >= 1
    marked = database.query("select account from events where type = 'chain.restored' order by 1")
    assert marked == database.query("select number from accounts order by 1")

    # An outside server backs up too, and a chain that was tampered with is reported.
    database.query("update events set detail = '{}' where seq = 3", triggers=False)
    node.run("backup", str(second := node.directory / "second"))
    with empty_database(cluster_directory) as other:
        result = fresh(database_url=other.url).run("restore", str(second), check=False)
    assert result.returncode == 1 and "shop: event 3 has a detail" in result.stderr


def test_a_restore_that_fails_leaves_the_database_empty(backup, fresh, database, tmp_path):
    node, data = fresh(database_url=database.url), backup.file.read_bytes()
    with ZipFile(backup.file) as archive:
        middle = archive.getinfo("tables/bodies").header_offset + 500
    (cut := tmp_path / "cut").write_bytes(data[: len(data) // 2])
    (flipped := tmp_path / "flipped").write_bytes(
        data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]
    )

    assert "damaged" in restore(node, cut) and "damaged" in restore(node, flipped)
    assert "secret" in restore(fresh(database_url=database.url, secret="another one"), backup.file)
    assert database.value("select to_regclass('accounts') is null")
    assert "no Waybill data" in node.run("backup", str(tmp_path / "new"), check=False).stderr
    assert "left alone" in node.run("backup", str(node.config), check=False).stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cut", "flipped"]
    assert (
        backup.node.settings["secret"].encode() not in data
        and not backup.file.stat().st_mode & 0o77
    )
