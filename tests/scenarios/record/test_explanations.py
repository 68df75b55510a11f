"""The server explains each message, and `waybill show` says the same."""

from typing import get_args

from rig.sender import detail
from waybill_engine.config.refusals import Category
from waybill_engine.failures.advice import ADVICE
from waybill_engine.record.explanation import SUPPRESSED_FOR
from waybill_storage.ledger.entries import SuppressionReason


def test_every_category_and_every_kind_of_suppression_has_its_words():
    assert (set(ADVICE), set(SUPPRESSED_FOR)) == (set(Category), set(get_args(SuppressionReason)))


def test_greylisting_needs_nothing_while_it_is_retried_and_gets_advice_once_it_failed(
    live, mx, domain
):
    mx.script["RCPT"] = b"450 4.2.0 Greylisted, try again later"
    waiting = live.attempt(f"a@{domain}")
    assert waiting["explanation"]["advice"] == "There is nothing to do."
    assert (waiting["actions"], waiting["explanation"]["suppression"]) == (["cancel"], None)

    draft = live.draft(f"b@{domain}", expiresAt="2s")
    expired = live.settled(live.request("POST", "/v1/emails", json=draft).json()["id"])

    words = expired["explanation"]
    assert (words["headline"], expired["actions"]) == ("Waybill gave up on it.", ["replay"])
    assert "makes new senders wait" in words["cause"]
    assert words["advice"].endswith("to allow our address. Then replay it.")


def test_a_suppression_is_told_as_it_is_now_and_show_agrees(live, mx, domain):
    mx.script["RCPT"] = b"552 5.2.2 Mailbox full"
    bounce = live.attempt(address := f"full@{domain}")
    assert bounce["explanation"]["suppression"] == "The address is not suppressed."
    replay = live.request("POST", f"/v1/messages/{bounce['id']}/replay").json()["id"]

    live.sdk.suppressions.create(address)

    now = live.read(bounce["id"])
    assert (now["suppression"], now["actions"], now["replays"]) == ("manual", [], [replay])
    assert now["explanation"]["suppression"].endswith("by hand, and gets no more mail.")
    assert now["explanation"]["advice"].startswith(bounce["explanation"]["advice"])
    shown = live.node.run("show", now["id"], env={"WAYBILL_API_KEY": live.account.key}).stdout
    said = [*now["explanation"].values(), replay, now["waybill"][-1]["summary"]]
    assert [text for text in said if text not in " ".join(shown.split())] == []
    assert now["waybill"][-1]["summary"] == f"552 {detail(now, 'bounced')['response']}"


def test_content_can_be_left_out(sandbox):
    path = f"/v1/messages/{sandbox.attempt('a@example.org')['id']}?content=false"

    message = sandbox.request("GET", path).json()

    assert (message["content"], message["contentWithheld"]) == (None, True)
    assert "reaches nobody" in message["explanation"]["headline"]


def test_mail_that_will_get_no_further_try_is_not_promised_one(live, mx, domain):
    mx.script["RCPT"] = b"450 4.2.0 Greylisted, try again later"
    draft = live.draft(f"a@{domain}", expiresAt="10m")
    expiring = live.tried(live.request("POST", "/v1/emails", json=draft).json()["id"])
    assert expiring["explanation"]["headline"] == "It will expire before its next try."
    assert expiring["explanation"]["advice"] != "There is nothing to do."

    id = live.attempt(address := f"b@{domain}")["id"]
    entry = {"address": address, "stream": "transactional"}
    live.request("POST", "/v1/suppressions", json=entry).raise_for_status()

    words = live.read(id)["explanation"]
    assert words["headline"].startswith("It will be stopped when it is due")
    assert words["suppression"].endswith("no more mail in the stream transactional.")
