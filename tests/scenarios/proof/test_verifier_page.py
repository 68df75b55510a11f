"""The page at /verify, saved to disk, in a Chromium that is offline."""

import io
import json
import random
from pathlib import Path

import pytest
from cryptography import x509
from playwright.sync_api import expect

from rig.browser import PROGRAM, chromium, judge_receipt
from rig.receipts import changes, key_of, receipt_of
from rig.returned_mail import arf, post
from rig.timestamp_authority import TimestampAuthority
from rig.waiting import wait_for
from waybill_engine.proof import verify_file

pytestmark = pytest.mark.skipif(not PROGRAM, reason="Chromium is not installed")

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"
SPELLINGS = [
    ('"format": 1', '"format": 1.0'),
    ('"format": 1', '"format": 1e0'),
    ('"format": 1', '"format": true'),
    ('"format": 1', '"format": 1, "format": 1'),
    ('"kind"', '"\\u006bind"'),
    ('"kind"', '"__proto__": {}, "kind"'),
    ('"seq": ', '"seq": 0'),
    ('"seq": ', '"seq": -'),
    ('"salt": "', '"salt": "\\ud800'),
    ('"erased": []', '"erased": null'),
    (": ", ":\r\n\t"),
    (": ", ":\u00a0"),
    ("{", "\n\n{"),
    ("{", "{} {"),
]


@pytest.fixture
def page(node, tmp_path):
    (file := tmp_path / "verify.html").write_bytes(node.request("GET", "/verify").content)
    faults = []
    with chromium() as browser:
        page = browser.new_page(offline=True)
        page.goto(file.as_uri())
        page.on("request", faults.append)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        yield page
    assert faults == []


def story(text, key, roots=None):
    evidence = verify_file.Evidence(
        x509.load_pem_x509_certificates(roots.encode()) if roots else ()
    )
    try:
        result = verify_file.verify(
            io.StringIO(text), [bytes.fromhex(key)] if key else [], evidence
        )
    except verify_file.NotAProofFile:
        return None
    return result.story if result.intact else None


def test_the_page_and_the_command_agree_on_the_published_receipt(page):
    text = (Path(__file__).parents[3] / "docs/proof.md").read_text("utf-8").split("```")[-2][5:]
    (key,) = json.loads(text)["publicKeys"].values()

    assert judge_receipt(page, text, key) == story(text, key) is not None
    assert judge_receipt(page, text, "ab" * 32) is story(text, "ab" * 32) is None


@pytest.mark.parametrize("kind", ["ec", "rsa"])
def test_the_page_and_the_command_agree_on_changed_receipts(
    page, start_node, new_sender, mx, domain, tmp_path, kind
):
    with TimestampAuthority(tmp_path, kind) as authority:
        proof = {"timestamp_url": authority.url, "timestamp_every": "100ms"}
        shop = new_sender(start_node(proof=proof, smtp={"inbound": "127.0.0.1:0"}))
        key, ids = key_of(shop), [shop.attempt(f"ann@{domain}", subject="Grüße 🎉")["id"]]
        receipt_of(shop, ids[0])
        shop.node.run("chain", "rotate-key")
        post(shop, mx.mail[0].sender, arf())
        ids.append(shop.attempt(f"ann@nowhere.{domain}")["id"])
        for name, reply in (("busy", b"450 4.2.0 Sp\xe4ter"), ("gone", b"550 5.1.1 Unknown")):
            mx.script["RCPT"] = reply
            ids.append(shop.attempt(f"{name}@{domain}")["id"])
        shop.request("POST", "/v1/erasures", json={"address": f"gone@{domain}"}).raise_for_status()
        wait_for(lambda: "timestamps" in receipt_of(shop, ids[-1])["statement"], "a time-stamp")
    receipts, roots = [receipt_of(shop, id) for id in ids], authority.root.read_text()
    texts = [json.dumps(receipt) for receipt in receipts]
    changed = [json.dumps(each) for receipt in receipts for each in changes(receipt)]
    changed = random.Random(kind).sample(changed, 500)
    changed += [text.replace(*pair, 1) for text in texts for pair in SPELLINGS]

    assert "Clock vouches" in story(texts[0], key, roots)[-1]
    for text in texts:
        for given in ((key, roots), (key_of(shop), None), (None, roots)):
            assert judge_receipt(page, text, *given) == story(text, *given) is not None
    assert [t for t in changed if judge_receipt(page, t, key, roots) != story(t, key, roots)] == []
    (other := tmp_path / "other").mkdir()
    with TimestampAuthority(other, kind) as stranger:
        assert judge_receipt(page, texts[0], key, stranger.root.read_text()) is None


def test_a_person_sees_text_as_text_and_no_trust_without_a_key(page, live, mx, domain, tmp_path):
    mx.script["."] = f"250 {MARKUP}".encode()
    receipt = receipt_of(live, live.attempt(f"ann@{domain}", subject=MARKUP)["id"])
    (file := tmp_path / "receipt.json").write_text(json.dumps(receipt, indent=2), "utf-8-sig")
    verdict = page.get_by_role("heading", level=2)

    page.get_by_label("The receipt", exact=False).first.set_input_files(file)
    expect(verdict).to_have_text("Consistent, but its signer is unknown")
    page.get_by_label("public key").fill(f" {key_of(live).upper()} ")
    expect(verdict).to_contain_text("Intact")
    assert page.locator("#result").inner_text().count(MARKUP) == 2
    page.emulate_media(media="print")
    assert verdict.is_visible() and not page.locator("form").is_visible()
    page.emulate_media(media="screen")
    page.get_by_label("public key").fill("ab" * 32)
    expect(verdict).to_have_text("Broken")
    assert "ann@" not in page.locator("#result").inner_text()
