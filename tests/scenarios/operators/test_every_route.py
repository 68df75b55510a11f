"""Every route in the table, with every role, every scope, a tied key and another account's key.

What each may do is written out here, so a new route is refused until someone decides otherwise.
"""

import json
import re
from base64 import b64encode
from types import SimpleNamespace

import httpx
import pytest

from rig.endpoint import Endpoint
from rig.waiting import TIMEOUT, wait_for
from waybill_api.http.server import RESOURCES
from waybill_storage.accounts.api_keys import SCOPES

ROUTES = {
    f"{route.method} {route.path}": route
    for resource in RESOURCES
    for route in resource.routes
    if route.access
}
FOREIGN = {line for line, route in ROUTES.items() if route.errors}  # with statuses of their own
ATTACHMENT = "GET /v1/messages/<message>/attachments/<attachment>"
VIEWER = {
    f"GET /v1/{path}"
    for path in """
        me usage streams domains domains/<domain> stats/messages analytics/delivery admin/accounts
        admin/accounts/<account> admin/queue admin/destinations admin/sources admin/nodes caller
        domains/<domain>/health domains/<domain>/setup domains/<domain>/dmarc
    """.split()
}
SUPPORT = VIEWER | {
    *(line for line in ROUTES if re.match("GET /v1/(?!admin)", line) and line != ATTACHMENT),
    "GET /v1/admin/messages",
    "GET /compat/resend/emails/<message>",
    "POST /v1/templates/<template>/preview",
    "POST /v1/template-previews",
    "POST /v1/messages/<message>/cancel",
    "POST /v1/messages/<message>/replay",
    "DELETE /v1/emails/<message>/schedule",
    "DELETE /v1/suppressions/<address>",
}
BODIES = {
    "PATCH /v1/templates/<template>": {"name": "Ours now"},
    "POST /v1/templates/<template>/preview": {},
    "POST /v1/domains/<domain>/dkim": {"delegated": True},
    "PATCH /v1/domains/<domain>": {"disabled": True},
    "PATCH /v1/webhooks/<webhook>": {"status": "disabled"},
    "PATCH /v1/streams/<stream>": {"name": "Ours now"},
}
SECRET, RECIPIENT = "token-9f8e7d6c5b4a", "private.person@example.org"


@pytest.fixture(scope="module")
def victim(office, new_sender):
    """A test account with one of everything, and the values for paths that name them."""
    shop = new_sender(office, test=True)

    def post(path, **body):
        return shop.request("POST", path, json=body).raise_for_status().json()

    with Endpoint() as endpoint:
        webhook = post("/v1/webhooks", url=endpoint.url, eventTypes=["delivered"])
        domain = post("/v1/domains", name="example.com")
        post("/v1/domains", name="other.example.com")
        post("/v1/streams", slug="private", name="Private")
        post("/v1/streams", slug="open", name="Open")
        post("/v1/suppressions", address="unwilling@example.org")
        file = {"filename": f"{SECRET}.txt", "content": b64encode(SECRET.encode()).decode()}
        fields = {"text": SECRET, "html": SECRET, "headers": {"X-Token": SECRET}}
        draft = shop.draft(
            RECIPIENT, stream="private", tags=[RECIPIENT], attachments=[file], **fields
        )
        message = shop.settled(post("/v1/emails", **draft)["id"])
        values = {
            "message": message["id"],
            "attachment": message["content"]["attachments"][0]["id"],
            "domain": domain["id"],
            "webhook": webhook["id"],
            "event": endpoint.request(1).event["id"],
            "key": post("/v1/api-keys")["id"],
            "stream": "private",
            "template": post("/v1/templates", slug="theirs", name="Theirs", text="Hello")["id"],
            "address": "unwilling@example.org",
            "account": shop.account.id,
            "operator": "opr_" + "A" * 22,
            "source": "a",
        }
        with httpx.Client(base_url=office.url, timeout=TIMEOUT, trust_env=False) as client:
            yield SimpleNamespace(shop=shop, values=values, post=post, client=client)


def ask(victim, line, key, account=None, values=None, **options):
    """Make the request, and return its status and as much of its body as comes at once."""
    method, path = line.split()
    path = re.sub(r"<(\w+)>", lambda name: (victim.values | (values or {}))[name[1]], path)
    headers = {"Authorization": f"Bearer {key}"} | ({"Waybill-Account": account} if account else {})
    with victim.client.stream(method, path, headers=headers, **options) as response:
        if response.headers.get("content-type", "").startswith("text/event-stream"):
            frames, text = response.iter_text(), ""
            while "event: ready" not in text or (options.get("params") and "delivered" not in text):
                text += next(frames)
            return response.status_code, text
        return response.status_code, response.read().decode()


def passes(victim, key, account=None):
    """The routes that let a key past the door. An unknown parameter then stops it from acting."""
    statuses = {line: ask(victim, line, key, account, params={"unknown": 1})[0] for line in ROUTES}
    statuses |= {line: {422: 400, 401: 403}.get(statuses[line], statuses[line]) for line in FOREIGN}
    assert set(statuses.values()) <= {400, 403}
    return {line for line, status in statuses.items() if status == 400}


def test_each_role_and_each_scope_opens_exactly_its_routes(victim, admin, support, viewer):
    account = victim.shop.account.id
    assert passes(victim, admin.key, account) == set(ROUTES) and len(ROUTES) > 70
    assert passes(victim, support.key, account) == SUPPORT
    assert passes(victim, viewer.key, account) == VIEWER

    needs = {line: route.access.scope for line, route in ROUTES.items()}
    assert {line for line in ROUTES if needs[line] is None} == {x for x in ROUTES if "/admin/" in x}
    for scope in SCOPES:
        expected = {line for line in ROUTES if needs[line] == scope}
        if scope == "messages:metadata":
            expected = {line for line in ROUTES if needs[line] == "messages:read"} - {ATTACHMENT}
        assert expected
        key = victim.post("/v1/api-keys", scopes=[scope])["key"]
        assert passes(victim, key) == expected | {"GET /v1/caller"}, scope


def test_a_key_is_told_exactly_the_routes_that_let_it_in(victim, admin, support, viewer):
    kinds = [{"scopes": ["emails:send"]}, {"streams": ["private"]}, {"domains": ["example.com"]}]
    keys = [victim.post("/v1/api-keys", **kind)["key"] for kind in kinds]

    for key in (*keys, admin.key, support.key, viewer.key):
        account = victim.shop.account.id
        told = json.loads(ask(victim, "GET /v1/caller", key, account)[1])["routes"]
        statuses = {
            line.replace("<", "{").replace(">", "}"): ask(victim, line, key, account, params="x=1")
            for line in ROUTES.keys() - FOREIGN
        }
        assert {line for line, (status, _) in statuses.items() if status != 403} == set(told)


def test_another_accounts_key_reaches_nothing(victim, office, new_sender):
    stranger = new_sender(office, test=True).account

    assert passes(victim, stranger.key, victim.shop.account.id) == set()
    assert passes(victim, stranger.key, "acc_" + "A" * 22) == set()
    assert passes(victim, stranger.key, stranger.id) == passes(victim, stranger.key)
    for line in ROUTES:
        status, text = ask(victim, line, stranger.key, json=BODIES.get(line))
        if "<" in line:
            assert status == (403 if "/admin/" in line else 404), line
        assert RECIPIENT not in text and victim.shop.account.id not in text, line


@pytest.mark.parametrize(
    "ties", [{"streams": ["open"]}, {"domains": ["other.example.com"]}], ids=str
)
def test_a_tied_key_reaches_nothing_beyond_its_ties(victim, ties):
    key = victim.post("/v1/api-keys", **ties)["key"]
    beyond = [RECIPIENT, "unwilling@", *(victim.values[n] for n in ("message", "webhook", "key"))]

    for line in ROUTES:
        status, text = ask(victim, line, key, json=BODIES.get(line))
        if "<" in line and not re.search("GET /v1/(domains|templates)|preview", line):
            assert status in (403, 404), line
        assert not [value for value in beyond if value in text], line


def everything_shown(victim, key, account, message):
    reads = [line for line in ROUTES if line.startswith("GET")]
    values, shown = {"message": message}, {}
    for line in reads:
        query = {"params": {"replay": 100}} if line.endswith("/tail") else {}
        shown[line] = ask(victim, line, key, account, values, **query)[1]
    return shown


def reveals_content(text):
    return SECRET in text or b64encode(SECRET.encode()).decode() in text


def test_support_and_the_metadata_scope_get_no_content_even_of_a_replay(victim, admin, support):
    account, original = victim.shop.account.id, victim.values["message"]
    replayed = support.request("POST", f"/v1/messages/{original}/replay", victim.shop)
    replay = victim.shop.settled(replayed.json()["id"])
    metadata = victim.post("/v1/api-keys", scopes=sorted({*SCOPES} - {"messages:read"}))["key"]
    assert reveals_content(replay["content"]["text"]) and not reveals_content(replayed.text)

    for message in (original, replay["id"]):
        for key in (support.key, metadata):
            shown = everything_shown(victim, key, account, message)
            assert [line for line, text in shown.items() if reveals_content(text)] == []
            assert '"contentWithheld":true' in shown["GET /v1/messages/<message>"]
            assert "RCPT TO:<private.person" in shown["GET /v1/messages/<message>/attempts"]
    shown = everything_shown(victim, admin.key, account, original)
    revealing = {line for line, text in shown.items() if reveals_content(text)}
    assert revealing == {
        "GET /v1/messages/<message>",
        ATTACHMENT,
        "GET /compat/resend/emails/<message>",
    }


def test_a_viewer_sees_no_address(victim, admin, viewer):
    admin.post("/v1/admin/queue/pause", account=victim.shop.account.id, tag=f"x {RECIPIENT}")
    wait_for(lambda: RECIPIENT in str(admin.get("/v1/analytics/delivery", victim.shop)), "the tag")

    shown = everything_shown(victim, viewer.key, victim.shop.account.id, victim.values["message"])

    assert [line for line, text in shown.items() if "private.person" in text] == []
    assert RECIPIENT in str(admin.get("/v1/admin/queue"))
    assert RECIPIENT not in str(admin.get("/v1/admin/audit"))
