"""Keys, their scopes, and the walls between accounts."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from rig.waiting import wait_for

NO_MESSAGE, NO_DOMAIN = "msg_" + "A" * 22, "dom_" + "A" * 22

ROUTES = [
    ("POST", "/v1/emails", "emails:send"),
    ("POST", "/v1/emails/batch", "emails:send"),
    ("DELETE", f"/v1/emails/{NO_MESSAGE}/schedule", "emails:send"),
    ("GET", f"/v1/messages/{NO_MESSAGE}", "messages:read"),
    ("GET", "/v1/domains", "domains:read"),
    ("GET", f"/v1/domains/{NO_DOMAIN}", "domains:read"),
    ("POST", "/v1/domains", "domains:write"),
    ("POST", f"/v1/domains/{NO_DOMAIN}/verify", "domains:write"),
    ("DELETE", f"/v1/domains/{NO_DOMAIN}", "domains:write"),
]


def create_key(sender, *scopes):
    options = [word for scope in scopes for word in ("--scope", scope)]
    created = sender.node.run(
        "keys", "create", "--account", sender.account.name, *options, "--json"
    )
    return json.loads(created.stdout)


@pytest.mark.parametrize("header", [None, "Bearer", "Bearer wb_live_unknown", "Basic YTpi"])
def test_every_route_refuses_a_caller_without_a_valid_key(node, header):
    headers = {"Authorization": header} if header else {}

    for method, path, _ in [*ROUTES, ("GET", "/v1/account/verify", None)]:
        response = node.request(method, path, headers=headers)
        assert (response.status_code, response.json()["error"]["type"]) == (401, "unauthorized")


def test_health_needs_no_key(node):
    assert [node.request("GET", path).status_code for path in ("/healthz", "/readyz")] == [200, 200]


def test_a_refusal_names_the_missing_scope(node, sandbox):
    key = create_key(sandbox, "webhooks:read")["key"]

    for method, path, scope in ROUTES:
        response = node.request(method, path, key, json={})
        assert (response.status_code, response.json()["error"]["type"]) == (403, "forbidden"), path
        assert scope in response.json()["error"]["message"]
    assert node.request("GET", "/v1/account/verify", key).status_code == 403


def test_a_key_does_what_its_scope_allows_until_it_is_revoked(node, sandbox):
    created = create_key(sandbox, "emails:send")

    def send():
        return node.request("POST", "/v1/emails", created["key"], json=sandbox.draft("a@x.test"))

    sent = send().raise_for_status().json()
    assert node.request("GET", f"/v1/messages/{sent['id']}", created["key"]).status_code == 403

    node.run("keys", "revoke", created["id"])

    wait_for(lambda: send().status_code == 401, "the revoked key to be refused")
    assert sandbox.read(sent["id"])["id"] == sent["id"]


def test_the_ids_of_another_account_look_like_unknown_ones(live, neighbour, mx, domain):
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    message_id = live.send(f"a@{domain}", scheduled_at=tomorrow.isoformat())["id"]
    domain_id = live.sdk.domains.create(domain)["id"]

    for method, path, theirs, unknown in [
        ("GET", "/v1/messages/{}", message_id, NO_MESSAGE),
        ("DELETE", "/v1/emails/{}/schedule", message_id, NO_MESSAGE),
        ("GET", "/v1/domains/{}", domain_id, NO_DOMAIN),
        ("POST", "/v1/domains/{}/verify", domain_id, NO_DOMAIN),
        ("DELETE", "/v1/domains/{}", domain_id, NO_DOMAIN),
    ]:
        refused = neighbour.request(method, path.format(theirs))
        missing = neighbour.request(method, path.format(unknown))
        assert (refused.status_code, missing.status_code) == (404, 404)
        assert refused.text.replace(theirs, unknown) == missing.text
    assert domain_id not in [row["id"] for row in neighbour.sdk.domains.list_all()]
    assert live.read(message_id)["status"] == "queued"


def test_a_bounce_suppresses_for_one_account_only(live, neighbour, mx, domain):
    mx.script["RCPT"] = b"550 5.1.1 No such user"
    assert live.attempt(f"a@{domain}")["status"] == "bounced"
    mx.script.clear()

    assert neighbour.attempt(f"a@{domain}")["status"] == "delivered"


@pytest.mark.parametrize(
    "message_id", [NO_MESSAGE, NO_DOMAIN, "msg_short", "%00", "msg_" + "é" * 22]
)
def test_whatever_is_not_a_message_is_not_found(live, message_id):
    response = live.request("GET", f"/v1/messages/{message_id}")

    error = response.json()["error"]
    assert (response.status_code, error["type"]) == (404, "not_found")
    assert error["code"] == "MESSAGE_NOT_FOUND"
