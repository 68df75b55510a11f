"""Receipts and exports, from a node to `waybill verify`."""

import io
import json
import threading
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from rig.receipts import changes, run_verify
from waybill_engine.proof import verify_file


def fetch(sender, *arguments, check=True):
    return sender.node.run(*arguments, env={"WAYBILL_API_KEY": sender.account.key}, check=check)


def intact(*values, keys=()):
    try:
        return verify_file.verify(io.StringIO("\n".join(map(json.dumps, values))), keys).intact
    except verify_file.NotAProofFile:
        return False


@pytest.fixture(scope="module")
def sender(node, new_sender):
    return new_sender(node, test=True)


@pytest.fixture(scope="module")
def public_key(sender):
    return sender.request("GET", "/v1/audit/checkpoints").json()["publicKey"]


@pytest.fixture(scope="module")
def receipt(sender):
    ids = sender.send_many([f"{name}@example.org" for name in ("before", "ada", "after")])
    for id in [*ids, sender.send("cara@example.org", subject="Grüße\u2028aus Köln")["id"]]:
        sender.settled(id)
    return json.loads(fetch(sender, "receipt", ids[1]).stdout)


@pytest.fixture(scope="module")
def export(sender, receipt, tmp_path_factory):
    file = tmp_path_factory.mktemp("proof") / "export.jsonl"
    fetch(sender, "export", "-o", str(file))
    return [json.loads(line) for line in file.read_bytes().splitlines()]


def test_verify_says_which_key_it_trusted_and_exits_by_its_verdict(receipt, public_key, tmp_path):
    file = tmp_path / "receipt.json"
    file.write_text(json.dumps(receipt, indent=4), "utf-8-sig", newline="\r\n")
    as_base64 = b64encode(bytes.fromhex(public_key)).decode()

    own = run_verify(file)
    assert own.returncode == 0 and public_key in own.stdout and "Warning" in own.stderr
    for key in (public_key.upper(), as_base64):
        given = run_verify(file, "--public-key", key)
        assert (given.returncode, given.stderr) == (0, "") and public_key in given.stdout
    other = run_verify(file, "--public-key", "ab" * 32)
    assert other.returncode == 1 and "not trusted" in other.stdout
    file.write_text("Dear Ada")
    letter = run_verify(file)
    assert letter.returncode == 2 and "not a receipt or an export" in letter.stderr


def test_a_receipt_fails_when_any_value_is_changed_or_dropped(receipt):
    changed = list(changes(receipt))
    assert intact(receipt) and len(changed) > 150
    assert [each for each in changed if intact(each)] == []


def test_a_receipt_holds_nothing_of_the_messages_around_it(receipt, export):
    text = json.dumps(receipt)
    others = {line.get("messageId") for line in export} - {None, receipt["message"]}

    assert "ada@example.org" in text and len(others) == 3
    assert sum(len(link["digests"]) for link in receipt["links"]) > len(receipt["events"])
    assert not [each for each in [*others, "before@", "after@", "cara@"] if each in text]


def test_an_export_fails_when_edited_cut_or_reordered(export):
    assert intact(*export) and not intact(*export, export[1])
    for i, line in enumerate(export):
        before, after = export[:i], export[i + 1 :]
        assert not intact(*before)
        assert intact(*before, *after) == (line["kind"] == "checkpoint")
        assert not (after and intact(*before, after[0], line, *after[1:]))
        assert not any(intact(*before, changed, *after) for changed in changes(line))


def test_an_erasure_is_no_break_and_a_blank_without_one_is(node, new_sender, receipt):
    sender = new_sender(node, test=True)
    id = sender.settled(sender.send("gone@example.org")["id"])["id"]
    sender.request("POST", "/v1/erasures", json={"address": "gone@example.org"}).raise_for_status()

    for path in ("/v1/audit/export", f"/v1/messages/{id}/receipt"):
        report = verify_file.verify(io.StringIO(sender.request("GET", path).text))
        assert report.intact and report.erased == len(sender.read(id)["waybill"])
    first, *rest = receipt["events"]
    assert not intact(receipt | {"events": [first | {"detail": None}, *rest]})


@pytest.mark.parametrize("hangs_up", [False, True])
def test_a_cut_export_is_an_error_and_spares_the_earlier_file(sender, export, tmp_path, hangs_up):
    body = "".join(json.dumps(line) + "\n" for line in export[:3]).encode()
    file = tmp_path / "chain.jsonl"
    file.write_text("earlier")

    class Cut(BaseHTTPRequestHandler):
        def do_GET(self):
            length = len(body) + hangs_up
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (length, body))

    with HTTPServer(("127.0.0.1", 0), Cut) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"127.0.0.1:{server.server_port}"
        result = fetch(sender, "export", "--url", url, "-o", str(file), check=False)

    assert result.returncode == 1 and "no closing statement" in result.stderr
    assert file.read_text() == "earlier"
    assert (tmp_path / "chain.jsonl.partial").read_bytes() == body
