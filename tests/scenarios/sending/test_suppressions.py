"""Suppressions, streams, keys and the account, through the SDK and the command line."""

import csv
import io
import json

import pytest
from posthaste import errors
from posthaste import types as shapes

from waybill_storage.accounts.suppressions import BATCH


@pytest.fixture
def shop(node, new_sender):
    return new_sender(node, test=True)


@pytest.fixture
def load(node, tmp_path):
    def run(sender, text, *options, encoding="utf-8-sig"):
        (file := tmp_path / "list").write_bytes(text.encode(encoding))
        account = ("--account", sender.account.name)
        return node.run("suppressions", "import", str(file), *account, *options, check=False)

    return run


def export(sender, *options):
    return sender.node.run(
        "suppressions", "export", "--account", sender.account.name, *options
    ).stdout


def addresses(sender, **filters):
    return [row["address"] for row in sender.sdk.suppressions.list_all(**filters)]


def changes(sender):
    events = sender.request("GET", "/v1/audit/events").json()["data"]
    return [
        event["type"] for event in events if event["type"].startswith(("suppression.", "stream."))
    ]


def test_an_entry_stops_mail_under_every_spelling_until_it_is_removed(shop, sandbox):
    for _ in range(2):
        created = shop.sdk.suppressions.create(" Ann/B@Bücher.example ", reason="Asked")
    (row,) = shop.sdk.suppressions.list()["data"]

    assert created == {"address": "ann/b@xn--bcher-kva.example", "reason": "manual"}
    assert row.keys() >= shapes.Suppression.__required_keys__
    assert (row["detail"], row["stream"], row["message"]) == ("Asked", None, None)
    with pytest.raises(errors.SuppressedError):
        shop.send("ANN/b@xn--bcher-kva.example")
    with pytest.raises(errors.NotFoundError):
        sandbox.sdk.suppressions.delete(created["address"])

    shop.sdk.suppressions.delete('"ann/b"@BÜCHER.example')

    assert shop.send(created["address"])["status"] == "queued"
    assert changes(shop) == ["suppression.created", "suppression.deleted"]
    assert shop.sdk.account.verify()["intact"]


def test_pages_run_newest_first_and_a_search_is_plain_text(shop, load):
    load(
        shop,
        "email,reason,date\na_b@x.org,bounce,2024-01-02\naxb@x.org,manual,2024-01-03\na%b@x.org,manual,2024-01-01",
    )

    assert addresses(shop, limit=1) == ["axb@x.org", "a_b@x.org", "a%b@x.org"]
    assert addresses(shop, search="A_B") == addresses(shop, reason="hard_bounce") == ["a_b@x.org"]
    assert addresses(shop, search="%", limit=200) == ["a%b@x.org"]
    for name, value in {"limit": 201, "reason": "soft", "before": "x"}.items():
        answer = shop.request("GET", "/v1/suppressions", params={name: value})
        assert (answer.status_code, answer.json()["error"]["fields"][0]["path"]) == (400, name)


def test_a_complaint_holds_within_its_stream_and_cannot_be_removed(shop, load):
    shop.sdk.streams.create(slug="news", name="News")
    load(shop, "email,reason,stream\na@x.org,unsubscribe,news\na@x.org,manual,")
    raised = load(shop, "email,reason,stream\na@x.org,complaint,news", "--json")
    load(shop, "email,reason,stream\na@x.org,manual,news")

    with pytest.raises(errors.UnprocessableError) as refused:
        shop.sdk.suppressions.delete("a@x.org")

    assert refused.value.type == "suppression_protected" and len(addresses(shop)) == 2
    assert json.loads(raised.stdout)["raised"] == 1
    assert shop.request("DELETE", "/v1/suppressions/a@x.org?stream=*").status_code == 204
    assert shop.send("a@x.org")["status"] == "queued"
    with pytest.raises(errors.SuppressedError):
        shop.send("a@x.org", stream="news")


def test_a_list_is_imported_whole_and_once_or_not_at_all(shop, load):
    good = "email,reason\n" + "".join(f"u{n}@x.org,bounce\n" for n in range(BATCH + 1))

    refused, dry = load(shop, good + "z@x.org,sleepy"), load(shop, good, "--dry-run", "--json")

    assert refused.returncode == 1 and f"row {BATCH + 3}: the reason 'sleepy'" in refused.stderr
    assert json.loads(dry.stdout)["added"] == BATCH + 1 and addresses(shop) == []
    assert [json.loads(load(shop, good, "--json").stdout)["added"] for _ in "ab"] == [BATCH + 1, 0]
    assert len(json.loads(export(shop, "--json"))) == BATCH + 1
    assert changes(shop) == ["suppression.imported"]


def test_an_export_holds_no_formula_and_moves_to_another_account(node, shop, new_sender, load):
    shop.sdk.suppressions.create("=1+1@x.org", reason='@SUM(A1), "Grüße"')
    other, text = new_sender(node, test=True), export(shop)

    assert "--encoding" in load(other, text, encoding="utf-16").stderr
    load(other, text, "--encoding", "utf-16", encoding="utf-16")

    (row,) = csv.DictReader(io.StringIO(text))
    assert (row["address"], row["detail"]) == ("'=1+1@x.org", '\'@SUM(A1), "Grüße"')
    assert export(other, "--json") == export(shop, "--json")


def test_find_looks_in_every_account_by_address_or_message_id(node, shop, sandbox, domain):
    ids = [
        sender.settled(sender.send(f"Bounce@{domain}")["id"])["id"] for sender in (shop, sandbox)
    ]

    def find(*arguments):
        return json.loads(node.run("find", *arguments, "--json").stdout)

    found, newest = find(f" <BOUNCE@{domain}> "), find(f"bounce@{domain}", "--limit", "1")
    by_header = find(f"Message-ID: {found['messages'][1]['messageId']}")

    assert [row["id"] for row in found["messages"]] == ids[::-1] and not found["hasMore"]
    assert [row["message"] for row in found["suppressions"]] == ids[::-1]
    assert newest["messages"] == found["messages"][:1] and newest["hasMore"]
    assert by_header["messages"] == found["messages"][1:]
    assert shop.account.name in node.run("find", ids[0]).stdout
    assert shop.sdk.suppressions.list()["data"][0]["message"]["id"] == ids[0]


def test_streams_are_listed_default_first_and_a_slug_is_used_once(shop):
    created = shop.sdk.streams.create(slug=" News ", name="Newsletter")
    default, second = shop.sdk.streams.list()["data"]

    assert second == created and created.keys() >= shapes.MessageStream.__required_keys__
    assert (default["isDefault"], created["isDefault"], created["slug"]) == (True, False, "news")
    assert changes(shop) == ["stream.created"]
    for slug, kind, type in [
        ("news", errors.ConflictError, "slug_taken"),
        ("transactional", errors.UnprocessableError, "reserved_slug"),
        ("a b", errors.APIStatusError, "invalid_request"),
    ]:
        with pytest.raises(kind) as refused:
            shop.sdk.streams.create(slug=slug, name="Again")
        assert refused.value.type == type


def test_a_key_sees_its_account_and_its_keys_but_no_secret(node, shop):
    made = json.loads(node.run("keys", "create", "--account", shop.account.name, "--json").stdout)
    node.run("keys", "revoke", made["id"])

    me, keys = shop.sdk.account.me(), shop.sdk.api_keys.list_all(limit=1)

    assert me.keys() >= shapes.Account.__required_keys__
    assert (me["id"], me["environment"], me["plan"]) == (shop.account.id, "test", None)
    assert [bool(key["revokedAt"]) for key in keys] == [True, False]
    assert keys[0].keys() >= shapes.ApiKey.__required_keys__ and keys[1]["scopes"] == me["scopes"]
    assert made["key"] not in str(keys) and shop.account.key not in str(keys)
