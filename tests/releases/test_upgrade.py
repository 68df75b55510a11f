"""Today's code takes over a release's data, and the release still runs on today's schema.

The release fills a database once. Each test then gets its own copy, with the node's data directory.
"""

import json
import secrets
import shutil
from base64 import b64encode
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import dkim
import pytest
from posthaste import verify_webhook
from standardwebhooks import Webhook

from rig.browser import PROGRAM, chromium, judge_receipt
from rig.endpoint import Answer, Endpoint
from rig.node import Account, Node, scratch_directory
from rig.operators import OperatorClient
from rig.postgres import Database, empty_database
from rig.receiver import Receiver
from rig.release import TODAY
from rig.sender import Sender, history
from rig.waiting import wait_for

pytestmark = pytest.mark.timeout(func_only=True)

PUBLIC_URL = "https://mail.example.com"
INVOICE = bytes(range(256)) * 40
ORDER = {
    "subject": "Grüße aus Köln",
    "html": "<p>Your order is on its way.</p>",
    "tags": ["orders"],
    "metadata": {"order": "1042"},
    "attachments": [{"filename": "invoice.bin", "content": b64encode(INVOICE).decode()}],
    "idempotencyKey": "order-1042",
}
WAITING = ("deferred", "scheduled", "held")
ACCOUNT_PAGES = (
    "/v1/messages",
    "/v1/messages?tag=orders",
    "/v1/messages?metadata=order:1042",
    "/v1/messages?search=Köln",
    "/v1/audit/events?limit=1000",
    "/v1/audit/checkpoints",
    "/v1/account/verify",
    "/v1/analytics/delivery",
    "/v1/api-keys",
    "/v1/domains",
    "/v1/streams",
    "/v1/suppressions",
    "/v1/webhooks",
    "/v1/outbox/messages",
)
# Explanations for people may be reworded, and reading the API moves a key's last use.
MAY_CHANGE = {"waitingFor", "purpose", "warning", "lastUsedAt"}


@dataclass
class Past:
    """What a release stored, and what its users kept."""

    database: Database
    directory: Path
    account: Account
    keys: dict[str, str]
    messages: dict[str, str]  # ids, by what became of the message
    views: dict[str, object]  # by path
    files: list[Path]  # receipts and an export
    webhook_secrets: dict[Endpoint, str]
    pending_webhook: str
    newsletter: object  # as the receiver got it


def get(sender, path):
    return sender.request("GET", path).raise_for_status().json()


def post(sender, path, **body):
    return sender.request("POST", path, json=body).raise_for_status().json()


def send(sender, name, **fields):
    return post(sender, "/v1/emails", **sender.draft(f"{name}@example.org", **fields))["id"]


def outbox(sender, status):
    return [item["id"] for item in get(sender, f"/v1/outbox/messages?status={status}")["items"]]


def answer_by_name(session):
    if session.recipient.startswith("gone"):
        return b"550 5.1.1 No such user"
    if session.recipient.startswith("busy"):
        return b"450 4.2.0 Try again later"
    return None


def differences(old, new, path=""):
    """Where `new` has lost or changed a value of `old`. It may have more fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            if key not in new:
                yield f"{path}.{key} is gone"
            elif key == "scopes" and "emails:send" in value and "webhooks:write" in value:
                # A key that had every scope gains the new ones, but never the power to make keys.
                if set(value) - set(new[key]) or "api-keys:write" in set(new[key]) - set(value):
                    yield f"{path}.scopes were {value}, and are {new[key]}"
            elif key not in MAY_CHANGE:
                yield from differences(value, new[key], f"{path}.{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (before, after) in enumerate(zip(old, new, strict=True)):
            yield from differences(before, after, f"{path}[{index}]")
    elif old == "v=DMARC1; p=none" and str(new).startswith(f"{old}; rua="):
        return  # the suggested record may ask for reports too
    elif old != new:
        yield f"{path} was {old!r}, and is {new!r}"


def read_views(sender, message_ids):
    paths = [f"/v1/messages/{id}{page}" for id in message_ids for page in ("", "/attempts")]
    paths += [f"/v1/outbox/messages/{id}/attempts" for id in outbox(sender, "pending")]
    views = {path: get(sender, path) for path in (*ACCOUNT_PAGES, *paths)}
    # The rest of the statistics would change at midnight.
    return views | {"totals": get(sender, "/v1/stats/messages")["totals"]}


def save(sender, path, file):
    file.write_bytes(sender.request("GET", path).raise_for_status().content)
    return file


def verifies(node, file, past):
    """Whether the node's command finds the file intact, under the release's public key."""
    key = past.views["/v1/audit/checkpoints"]["publicKey"]
    return node.run("verify", str(file), "--public-key", key, check=False).returncode == 0


def delivered(sender, id):
    message = sender.settled(id)
    return (message["status"], message["recordIntact"]) == ("delivered", True)


def signed_events(endpoint, past):
    """The events that an endpoint got. Each must have both signatures, by the release's secret."""
    secret, requests = past.webhook_secrets[endpoint], list(endpoint.requests)
    for request in requests:
        assert verify_webhook(request.body, request.headers["posthaste-signature"], secret)
    return [Webhook(secret).verify(request.body, request.headers) for request in requests]


def reported(endpoint, past):
    return {event["data"]["message"]["id"] for event in signed_events(endpoint, past)}


@pytest.fixture(scope="module")
def mx(dns):
    with Receiver() as receiver:
        dns.route("example.org", receiver.host)
        yield receiver


@pytest.fixture(scope="module")
def delivery_hook():
    with Endpoint() as endpoint:
        yield endpoint


@pytest.fixture(scope="module")
def bounce_hook():
    with Endpoint() as endpoint:
        yield endpoint


@pytest.fixture(scope="module")
def settings(mx):
    """Nothing is retried within a test. The secret is the file in the data directory."""
    return {
        "public_url": PUBLIC_URL,
        "smtp": {"inbound": "127.0.0.1:0", "bounce_domain": "bounces.example.com"},
        "delivery": {"port": mx.port, "retry_schedule": ["1h"]},
        "webhooks": {"allow_networks": ["127.0.0.1/32"], "retry_schedule": ["1h"]},
    }


def make_keys(node):
    def create(*options):
        return json.loads(node.run("keys", "create", "--account=shop", "--json", *options).stdout)

    revoked = create()
    node.run("keys", "revoke", revoked["id"])
    return {"revoked": revoked["key"], "read only": create("--scope=messages:read")["key"]}


def send_mail_of_every_kind(shop):
    post(shop, "/v1/streams", slug="news", name="News")
    post(shop, "/v1/suppressions", address="unwilling@example.org")
    shop.node.run("queue", "pause", "--tag=held")
    tomorrow = (datetime.now(UTC) + timedelta(days=1)).isoformat()
    messages = {
        "delivered": send(shop, "ada", **ORDER),
        "newsletter": send(shop, "reader", stream="news"),
        "bounced": send(shop, "gone"),
        "erased": send(shop, "forgotten"),
        "deferred": send(shop, "busy"),
        "scheduled": send(shop, "later", scheduledAt=tomorrow),
        "canceled": send(shop, "never", scheduledAt=tomorrow),
        "held": send(shop, "held", tags=["held"]),
    }
    for kind in ("delivered", "newsletter", "bounced", "erased", "deferred"):
        shop.tried(messages[kind])
    shop.request("DELETE", f"/v1/emails/{messages['canceled']}/schedule").raise_for_status()
    return messages


@pytest.fixture(scope="module")
def past(release, cluster_directory, dns, settings, mx, delivery_hook, bounce_hook):
    """Run the release, and stop it with mail and a webhook still waiting."""
    mx.script["RCPT"] = answer_by_name
    mx.mail.clear()
    bounce_hook.answers = [Answer(503)]
    with empty_database(cluster_directory) as database, scratch_directory() as directory:
        node = Node(directory, dns, settings | {"database_url": database.url}, release.program)
        with closing(node):
            shop = Sender(node, node.create_account("shop"))
            keys = make_keys(node)
            node.start()
            node.verify_domain(shop.account, "example.com")
            webhook_secrets = {
                hook: post(shop, "/v1/webhooks", url=hook.url, eventTypes=[kind])["signingSecret"]
                for hook, kind in ((delivery_hook, "delivered"), (bounce_hook, "bounced"))
            }
            messages = send_mail_of_every_kind(shop)
            wait_for(lambda: len(outbox(shop, "dispatched")) == 3, "the webhooks of deliveries")
            (pending,) = outbox(shop, "pending")
            attempts = f"/v1/outbox/messages/{pending}/attempts?status=failed"
            wait_for(lambda: get(shop, attempts)["data"], "the webhook of the bounce to fail")
            post(shop, "/v1/erasures", address="forgotten@example.org")
            files = [
                save(shop, f"/v1/messages/{messages[kind]}/receipt", directory / f"{kind}.json")
                for kind in ("delivered", "erased")
            ]
            files.append(save(shop, "/v1/audit/export", directory / "export.jsonl"))
            views = read_views(shop, messages.values())
        yield Past(
            database=database,
            directory=directory,
            account=shop.account,
            keys=keys,
            messages=messages,
            views=views,
            files=files,
            webhook_secrets=webhook_secrets,
            pending_webhook=pending,
            newsletter=next(mail for mail in mx.mail if mail.recipient == "reader@example.org"),
        )


@pytest.fixture
def database(past):
    """A copy of the release's database, which today's code has not seen yet."""
    cluster = Database(past.database.directory, "postgres")
    name = f"test_{secrets.token_hex(6)}"
    cluster.query(f"create database {name} template {past.database.name}")
    yield Database(cluster.directory, name)
    cluster.query(f"drop database {name} with (force)")


@pytest.fixture
def new_node(past, database, dns, settings, mx, delivery_hook, bounce_hook):
    """Make a node of a release or of today's code, on the copied data, without starting it."""
    mx.script["RCPT"] = answer_by_name
    bounce_hook.answers = [Answer()]
    for received in (mx.mail, delivery_hook.requests, bounce_hook.requests):
        received.clear()
    with ExitStack() as stack:

        def make(installation, data_of=past):
            directory = stack.enter_context(scratch_directory())
            shutil.copytree(data_of.directory / "data", directory / "data")
            on_the_copy = settings | {"database_url": database.url}
            node = Node(directory, dns, on_the_copy, installation.program)
            return stack.enter_context(closing(node))

        yield make


def start(node, past):
    node.start()
    return Sender(node, past.account)


def check_every_outcome(shop, name):
    """Send mail that is delivered, deferred and bounced, and return the ids in that order."""
    ids = [send(shop, f"{prefix}{name}") for prefix in ("", "busy-", "gone-")]
    messages = [shop.tried(id) for id in ids]
    assert [history(message)[-1] for message in messages[:2]] == ["delivered", "deferred"]
    assert [message["status"] for message in messages] == ["delivered", "queued", "bounced"]
    assert all(message["recordIntact"] for message in messages)
    return ids


def test_the_release_leaves_mail_of_every_kind(past):
    views = {kind: past.views[f"/v1/messages/{id}"] for kind, id in past.messages.items()}

    assert {kind: view["status"] for kind, view in views.items()} == {
        "delivered": "delivered",
        "newsletter": "delivered",
        "bounced": "bounced",
        "erased": "delivered",
        "deferred": "queued",
        "scheduled": "queued",
        "canceled": "rejected",
        "held": "queued",
    }
    assert [views[kind]["attempts"] for kind in WAITING] == [1, 0, 0]
    assert views["erased"]["content"] is None
    assert all(view["recordIntact"] for view in views.values())
    assert past.views["/v1/account/verify"]["intact"]


def test_everything_reads_as_it_did_before_the_upgrade(past, new_node):
    shop = start(new_node(TODAY), past)

    views = read_views(shop, past.messages.values())

    assert list(differences(past.views, views)) == []
    order = shop.read(past.messages["delivered"])
    path = f"/v1/messages/{order['id']}/attachments/{order['content']['attachments'][0]['id']}"
    assert shop.request("GET", path).content == INVOICE
    assert "forgotten@" not in json.dumps(views)


def test_old_mail_is_counted_by_stream_and_by_tag(past, new_node, database):
    database.query("select fold_shifts(8)")  # some changes are folded, and some are not
    shop = start(new_node(TODAY), past)

    def totals(query=""):
        return get(shop, f"/v1/stats/messages?{query}")["totals"]

    assert totals("tag=orders")["delivered"] == totals("tag=held")["pending"] == 1
    news, others = totals("stream=news"), totals("stream=transactional")
    for name in ("total", "pending", "delivered", "bounced", "rejected"):
        assert news[name] + others[name] == totals()[name] > 0
    (listed,) = OperatorClient(shop.node, "viewer").get("/v1/admin/accounts", days=30)["data"]
    assert listed["totals"] == totals()


def test_old_receipts_and_exports_verify_unless_they_are_changed(past, new_node, tmp_path):
    node = new_node(TODAY)
    forged = tmp_path / "forged.json"
    forged.write_bytes(past.files[0].read_bytes().replace(b"ada@", b"eve@"))

    assert [file.name for file in past.files if not verifies(node, file, past)] == []
    assert not verifies(node, forged, past)


@pytest.mark.skipif(not PROGRAM, reason="Chromium is not installed")
def test_the_page_and_the_command_tell_the_same_story_of_old_receipts(past, new_node, tmp_path):
    node, key = start(new_node(TODAY), past).node, past.views["/v1/audit/checkpoints"]["publicKey"]
    (saved := tmp_path / "verify.html").write_bytes(node.request("GET", "/verify").content)
    receipts = [file for file in past.files if b'"links"' in file.read_bytes()]

    with chromium() as browser:
        (page := browser.new_page(offline=True)).goto(saved.as_uri())
        for file in receipts:
            told = json.loads(node.run("verify", str(file), "--public-key", key, "--json").stdout)
            assert judge_receipt(page, file.read_text("utf-8"), key) == told["story"]
    assert len(receipts) == len(past.files) - 1


def test_old_keys_suppressions_and_idempotency_keys_still_apply(past, new_node):
    shop = start(new_node(TODAY), past)

    def try_to_send(name, key=past.account.key, **fields):
        draft = shop.draft(f"{name}@example.org", **fields)
        return shop.node.request("POST", "/v1/emails", key, json=draft)

    repeat = try_to_send("ada", **ORDER)
    assert (repeat.status_code, repeat.json().get("id")) == (200, past.messages["delivered"])
    assert try_to_send("bob", **ORDER).status_code == 409
    for name in ("gone", "unwilling"):
        assert try_to_send(name).json()["error"]["type"] == "suppressed"
    assert try_to_send("bob", past.keys["revoked"]).status_code == 401
    assert try_to_send("bob", past.keys["read only"]).status_code == 403
    assert shop.node.request("GET", "/v1/messages", past.keys["read only"]).status_code == 200


def test_old_mail_can_be_unsubscribed_from_bounced_replayed_and_erased(past, new_node, mx):
    shop = start(new_node(TODAY), past)
    link = past.newsletter.parsed["List-Unsubscribe"].strip("<>").removeprefix(PUBLIC_URL)
    report = (
        "Content-Type: multipart/report; report-type=delivery-status; boundary=b\n\n"
        "--b\n\nUndeliverable.\n--b\nContent-Type: message/delivery-status\n\n"
        "Reporting-MTA: dns; mx.example.org\n\nFinal-Recipient: rfc822; reader@example.org\n"
        "Action: failed\nStatus: 5.2.2\n\n--b--\n"
    )

    shop.node.request("POST", link, data={"List-Unsubscribe": "One-Click"}).raise_for_status()
    (entry,) = get(shop, "/v1/suppressions?reason=unsubscribe")["data"]
    assert (entry["address"], entry["stream"]) == ("reader@example.org", "news")

    with shop.node.smtp("inbound") as client:
        client.sendmail("", past.newsletter.sender, report)
    assert shop.after(past.messages["newsletter"], "bounced")["status"] == "bounced"

    replay = shop.request("POST", f"/v1/messages/{past.messages['delivered']}/replay")
    assert delivered(shop, replay.raise_for_status().json()["id"])
    assert [part.get_content() for part in mx.mail[0].parsed.iter_attachments()] == [INVOICE]

    assert post(shop, "/v1/erasures", address="ada@example.org")["messages"] == 2
    assert get(shop, "/v1/account/verify")["intact"]


def test_waiting_mail_and_webhooks_are_finished(
    past, new_node, database, dns, mx, delivery_hook, bounce_hook, tmp_path
):
    # A day passes between the two versions.
    database.query("update queue set due_at = due_at - interval '1 day'")
    database.query("update deliveries set due_at = due_at - interval '1 day'")
    mx.script.clear()
    shop = start(new_node(TODAY), past)
    deferred, scheduled, held = (past.messages[kind] for kind in WAITING)

    assert delivered(shop, deferred) and delivered(shop, scheduled)
    assert delivered(shop, fresh := send(shop, "fresh"))
    assert history(shop.read(held)) == ["accepted"]
    shop.node.run("queue", "resume", "--tag=held")
    assert delivered(shop, held)

    assert sorted(mail.recipient for mail in mx.mail) == [
        f"{name}@example.org" for name in ("busy", "fresh", "held", "later")
    ]
    for id in (deferred, scheduled, held):
        stored = past.views[f"/v1/messages/{id}"]["content"]["raw"].encode()
        assert stored in [mail.data for mail in mx.mail]
    for mail in mx.mail:
        assert dkim.verify(mail.data, dnsfunc=lambda name, timeout: dns.txt(name.decode()))

    wait_for(lambda: not outbox(shop, "pending"), "every webhook to be sent")
    assert reported(delivery_hook, past) == {deferred, scheduled, held, fresh}
    assert [event["id"] for event in signed_events(bounce_hook, past)] == [past.pending_webhook]
    assert bounce_hook.requests[0].headers["posthaste-attempt"] == "2"

    # The chain has grown under the same key, from the checkpoints that the release signed.
    assert verifies(shop.node, save(shop, "/v1/audit/export", tmp_path / "export.jsonl"), past)
    receipt = save(shop, f"/v1/messages/{deferred}/receipt", tmp_path / "receipt.json")
    assert verifies(shop.node, receipt, past)


def test_a_running_release_works_through_the_migration_and_beside_a_new_node(
    past, release, new_node, mx, delivery_hook
):
    old = start(new_node(release), past)
    # Its connections now hold statements that were prepared for the old schema.
    before, _, _ = check_every_outcome(old, "before")

    node = new_node(TODAY)
    node.run("migrate")
    after, _, _ = check_every_outcome(old, "after")

    new = start(node, past)
    names = [f"r{number}" for number in range(20)]
    ids = [send(sender, name) for name, sender in zip(names, [old, new] * 10, strict=True)]
    for id in ids:
        assert delivered(old, id)
        assert list(differences(old.read(id), new.read(id))) == []
    assert get(old, "/v1/account/verify")["intact"]

    assert old.node.stop() == 0
    last, _, _ = check_every_outcome(new, "last")
    assert sorted(mail.recipient for mail in mx.mail) == sorted(
        f"{name}@example.org" for name in ("before", "after", *names, "last")
    )
    wait_for(lambda: reported(delivery_hook, past) == {before, after, *ids, last}, "the webhooks")
    assert get(new, "/v1/account/verify")["intact"]


def test_the_release_can_be_started_again_on_the_new_schema(
    past, release, new_node, mx, delivery_hook, bounce_hook, tmp_path
):
    new = start(new_node(TODAY), past)
    written_today = check_every_outcome(new, "new")
    views = [new.read(id) for id in written_today]
    save(new, "/v1/audit/export", tmp_path / "new.jsonl")  # signs a checkpoint
    assert new.node.stop() == 0

    old = start(new_node(release, data_of=new.node), past)
    assert list(differences([old.read(id) for id in written_today], views)) == []
    sent, deferred, bounced = check_every_outcome(old, "old")
    wait_for(lambda: sent in reported(delivery_hook, past), "the delivery's webhook")
    wait_for(lambda: bounced in reported(bounce_hook, past), "the bounce's webhook")

    mx.script.clear()
    old.node.run("queue", "flush", "--all")
    old.node.run("queue", "resume", "--all")
    for id in (past.messages["deferred"], past.messages["held"], written_today[1], deferred):
        assert delivered(old, id)

    assert post(old, "/v1/erasures", address="new@example.org")["messages"] == 1
    assert verifies(old.node, save(old, "/v1/audit/export", tmp_path / "old.jsonl"), past)
    # Every page still has the columns that it reads, and a new customer can be set up.
    assert read_views(old, written_today)["/v1/account/verify"]["intact"]
    other = Sender(old.node, old.node.create_account("other"))
    old.node.verify_domain(other.account, "example.com")
    assert delivered(other, send(other, "customer"))
