"""Time-stamps from an OpenSSL authority."""

import json
import time
from base64 import b64decode
from hashlib import sha256

import pytest

from rig.receipts import key_of, receipt_of, run_verify
from rig.timestamp_authority import TimestampAuthority
from rig.waiting import wait_for


@pytest.fixture
def authority(tmp_path):
    with TimestampAuthority(tmp_path) as authority:
        yield authority


@pytest.fixture
def stamping(start_node, authority):
    proof = {"timestamp_url": authority.url, "timestamp_root": str(authority.root)}
    return start_node(proof=proof | {"timestamp_every": "100ms"})


def stamped(sender, id):
    def probe():
        receipt = receipt_of(sender, id)
        return len(receipt["statement"].get("timestamps", ())) == len(receipt["links"]) and receipt

    return wait_for(probe, "a time-stamp")


def is_failing(node):
    return "waybill_timestamp_failing 1.0" in node.request("GET", "/metrics").text


def test_one_token_covers_many_accounts_and_openssl_accepts_it(
    stamping, authority, new_sender, tmp_path
):
    authority.manner = "garbled"
    shops = [new_sender(stamping, test=True) for _ in range(5)]
    ids = [shop.attempt("ann@example.org")["id"] for shop in shops]
    assert not any("timestamps" in each["statement"] for each in map(receipt_of, shops, ids))
    wait_for(lambda: is_failing(stamping), "the metric")
    time.sleep(0.3)  # for a request that began before the last checkpoint
    authority.manner = "honest"

    receipts = list(map(stamped, shops, ids))

    stamps = [receipt["statement"]["timestamps"][-1] for receipt in receipts]
    assert len({stamp["response"] for stamp in stamps}) == 1 and not is_failing(stamping)
    for stamp in stamps:  # as the manual describes it
        text = json.dumps(stamp["checkpoint"], sort_keys=True, separators=(",", ":"))
        node, path = sha256(b"\0" + text.encode()).digest(), bytes.fromhex(stamp["path"])
        for side, sibling in ((path[n], path[n + 1 : n + 33]) for n in range(0, len(path), 33)):
            node = sha256(b"\1" + (sibling + node if side else node + sibling)).digest()
        (tmp_path / "root").write_bytes(node)
        (tmp_path / "token").write_bytes(b64decode(stamp["response"]))
        assert b"OK" in authority.openssl("ts -verify -data root -in token -CAfile root.pem")

    (file := tmp_path / "receipt.json").write_text(json.dumps(receipts[0]))
    (export := tmp_path / "export").write_text(shops[0].request("GET", "/v1/audit/export").text)
    (other := tmp_path / "other").mkdir()
    for each in (file, export):
        checked = run_verify(
            each, "--public-key", key_of(shops[0]), "--timestamp-root", authority.root
        )
        assert "Clock vouches that all of these events were on record by 20" in checked.stdout
    assert "not checked" in (told := run_verify(file).stdout) and "Clock" not in told
    with TimestampAuthority(other) as stranger:
        refused = run_verify(file, "--timestamp-root", stranger.root)
    assert refused.returncode == 1 and "Clock" not in refused.stdout


def test_an_old_answer_is_refused_and_silence_holds_up_nothing(stamping, authority, new_sender):
    shop = new_sender(stamping, test=True)
    stamped(shop, shop.attempt("ann@example.org")["id"])

    authority.manner = "repeating"
    receipt_of(shop, id := shop.attempt("bob@example.org")["id"])
    wait_for(lambda: is_failing(stamping), "the metric")
    authority.manner = "silent"

    assert "timestamps" not in receipt_of(shop, id)["statement"]
    assert (
        receipt_of(shop, shop.attempt("eve@example.org")["id"])["events"][-1]["type"] == "delivered"
    )
