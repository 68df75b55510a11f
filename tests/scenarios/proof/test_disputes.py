"""Restores, replaced keys, and what an auditor has kept."""

import json
import mailbox
import shutil
from datetime import UTC, datetime, timedelta

from rig.postgres import empty_database
from rig.receipts import key_of, receipt_of, run_verify, story_of
from rig.sender import Sender
from waybill_engine.proof.comparisons import checkpoints_in
from waybill_engine.proof.verify_file import Evidence, verify


def is_intact(file, keys, evidence=None):
    with file.open(encoding="utf-8") as text:
        return verify(text, keys, evidence).intact


def saved(file, sender, path):
    file.write_bytes(sender.request("GET", path).raise_for_status().content)
    return file


def test_a_restore_shows_in_receipts_and_against_kept_checkpoints_and_keeps_erasures(
    start_node, new_node, new_sender, cluster_directory, tmp_path
):
    shop = new_sender(node := start_node(), test=True)
    waiting, gone = (shop.attempt(f"{name}@example.org")["id"] for name in ("defer", "gone"))
    early = saved(tmp_path / "early", shop, f"/v1/messages/{waiting}/receipt")
    shop.request("POST", "/v1/suppressions", json={"address": "un.gone@example.org"})
    shop.request("DELETE", "/v1/suppressions/un.gone@example.org").raise_for_status()
    node.run("backup", str(tmp_path / "backup"))
    for address in ("gone@example.org", "un.gone@example.org"):
        shop.request("POST", "/v1/erasures", json={"address": address}).raise_for_status()
    receipt_of(shop, shop.attempt("lost@example.org")["id"])
    kept = saved(tmp_path / "kept", shop, "/v1/audit/checkpoints")
    before = saved(tmp_path / "before", shop, "/v1/audit/export")
    assert run_verify(before, "--checkpoint", kept, "--checkpoint", early).returncode == 0
    node.stop()
    assert "gone" not in (node.directory / "data/erasures.txt").read_text()

    with empty_database(cluster_directory) as database:
        again = new_node(database_url=database.url)
        shutil.copytree(node.directory / "data", again.directory / "data", dirs_exist_ok=True)
        assert (
            json.loads(again.run("restore", str(tmp_path / "backup"), "--json").stdout)["erased"]
            == 2
        )
        assert "gone@" not in database.dump()
        with again:
            shop = Sender(again, shop.account)
            new = shop.attempt("new@example.org")["id"]
            assert "restored from a backup. Events of this message may have been lost" in story_of(
                receipt_of(shop, waiting)
            )
            assert "That was before this message" in story_of(receipt_of(shop, new))
            assert "erased" in story_of(receipt_of(shop, gone))
            after = saved(tmp_path / "after", shop, "/v1/audit/export")

    for file in (early, after):
        assert is_intact(after, (), Evidence(checkpoints=checkpoints_in(file.read_text())))
    exposed = run_verify(after, "--checkpoint", kept)
    assert exposed.returncode == 1 and "its history was rewritten" in exposed.stdout


def test_after_two_rotations_each_key_verifies_what_it_should(start_node, new_sender, tmp_path):
    shop = new_sender(node := start_node(), test=True)
    id, keys = shop.attempt("ann@example.org")["id"], [key_of(shop)]
    old = saved(tmp_path / "old", shop, f"/v1/messages/{id}/receipt")
    for _ in range(2):
        keys.append(json.loads(node.run("chain", "rotate-key", "--json").stdout)["publicKey"])
        receipt_of(shop, shop.attempt("bob@example.org")["id"])
    new = saved(tmp_path / "new", shop, f"/v1/messages/{id}/receipt")
    export = saved(tmp_path / "export", shop, "/v1/audit/export")

    def verdicts(file):
        return [is_intact(file, [bytes.fromhex(key)]) for key in [*keys, "ab" * 32]]

    assert key_of(shop) == keys[2] and len(set(keys)) == 3 and shop.sdk.account.verify()["intact"]
    assert verdicts(old) == [True, False, False, False]
    assert verdicts(new) == verdicts(export) == [True, True, True, False]


def test_a_copy_from_a_mailbox_is_matched_with_its_receipt(live, mx, domain, tmp_path):
    id = live.attempt(f"ann@{domain}", text="You owe 10 EUR.\nFrom now on, monthly.\n")["id"]
    live.attempt(f"bob@{domain}")
    receipt = saved(tmp_path / "receipt", live, f"/v1/messages/{id}/receipt")
    sent, other = (mail.data for mail in mx.mail)
    copy = b"Return-Path: <a@example.com>\r\nReceived: by mx\r\n\tfor ann\r\n" + sent
    copy = copy.replace(b"\r\n\r\n", b"\r\nX-MS-Exchange-Organization-SCL: 1\r\n\r\n", 1)
    box = mailbox.mbox(tmp_path / "mbox")
    box.add(copy.replace(b"\r\n", b"\n"))
    box.close()

    def is_matched(data):
        return is_intact(receipt, (), Evidence(message=data))

    told = run_verify(receipt, "--message", tmp_path / "mbox").stdout
    assert is_matched(copy) and "The given message is the one that was sent" in told
    assert not is_matched(other) and not is_matched(copy.replace(b"10 EUR", b"90 EUR"))
    assert not is_matched(copy.replace(b"Your order", b"Your fine"))
    assert not is_matched(b"Subject: Your fine\r\n" + copy)


def test_verify_tells_the_story_only_of_what_it_has_verified(live, mx, domain, tmp_path):
    id = live.attempt(f"ann@{domain}", subject="Notice \u202e[bold]1")["id"]
    file = saved(tmp_path / "receipt", live, f"/v1/messages/{id}/receipt")

    first, second, *_ = run_verify(file, "--public-key", key_of(live)).stdout.splitlines()
    assert f"orders@example.com submitted a message for ann@{domain}" in first
    assert "[bold]1" in first and "\u202e" not in first
    assert f'at {mx.host} accepted it, with "250 ' in second
    assert run_verify(file).stdout.startswith("Nothing shows who signed this file.")
    file.write_text(file.read_text().replace("Notice", "Notion"))
    assert "Noti" not in run_verify(file, "--public-key", key_of(live)).stdout


def test_the_story_invents_no_server_and_leaves_out_no_cancellation(live, domain):
    later = (datetime.now(UTC) + timedelta(days=1)).isoformat()
    draft = live.draft(f"a@{domain}", scheduledAt=later)
    id = live.request("POST", "/v1/emails", json=draft).json()["id"]
    live.request("DELETE", f"/v1/emails/{id}/schedule").raise_for_status()

    assert "the sender cancelled it before it was due" in story_of(receipt_of(live, id))
    story = story_of(receipt_of(live, live.attempt(f"b@{domain}")["id"]))
    assert "no server was reached (bounced)" in story and "connection" not in story
