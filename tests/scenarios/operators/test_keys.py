"""Tenants make and revoke their own keys, which can be tied to streams and domains."""

import smtplib

import pytest

from rig.node import Account
from rig.sender import Sender
from rig.waiting import wait_for


def make(sender, **body):
    return sender.request("POST", "/v1/api-keys", json=body)


def with_key(sender, **body):
    key = make(sender, **body).raise_for_status().json()["key"]
    return Sender(sender.node, Account(sender.account.id, sender.account.name, key))


def test_a_key_gives_no_more_than_it_has(tenant):
    scopes = ["api-keys:write", "messages:read"]
    parent = with_key(
        tenant, scopes=scopes, streams=["News "], domains=["EXAMPLE.com."], expiresAt="1h"
    )

    for more in (
        {"scopes": ["emails:send"]},
        {"streams": ["transactional"]},
        {"domains": ["other.example"]},
        {"expiresAt": "2h"},
    ):
        refused = make(parent, **more)
        assert (refused.status_code, refused.json()["error"]["fields"][0]["path"]) == (403, *more)
    child = make(parent, scopes=["messages:metadata"]).json()
    assert (child["streams"], child["domains"]) == (["news"], ["example.com"]) and child[
        "expiresAt"
    ]
    assert make(parent).json()["scopes"] == scopes


@pytest.mark.parametrize(
    "body",
    [
        {"scopes": ["mail:all"]},
        {"scopes": []},
        {"streams": []},
        {"streams": ["gone"]},
        {"domains": ["not a domain"]},
        {"expiresAt": "2020-01-01"},
        {"name": " "},
    ],
    ids=str,
)
def test_a_bad_request_for_a_key_names_its_field(sandbox, body):
    assert make(sandbox, **body).json()["error"]["fields"][0]["path"] in body


def test_a_key_stops_when_it_is_revoked_or_expires(tenant):
    revoked, brief = make(tenant).json(), with_key(tenant, expiresAt="2s")
    assert "webhook scopes reveal" in revoked["warnings"][0]
    assert tenant.node.request("GET", "/v1/me", revoked["key"]).status_code == 200
    brief.request("GET", "/v1/me")  # so that it is in the cache

    assert tenant.request("DELETE", f"/v1/api-keys/{revoked['id']}").status_code == 204

    assert tenant.node.request("GET", "/v1/me", revoked["key"]).status_code == 401
    wait_for(lambda: brief.request("GET", "/v1/me").status_code == 401, "the expiry", 20)


def test_a_tied_key_sends_and_hears_only_within_its_ties(tenant, serve, mx, domain):
    tenant.node.verify_domain(tenant.account, "brand.example")
    tied, endpoint, whole = (
        with_key(tenant, streams=["news"], domains=["brand.example"]),
        serve(),
        serve(),
    )
    hook = tied.sdk.webhooks.create(endpoint.url, event_types=["delivered"])
    tenant.sdk.webhooks.create(whole.url, event_types=["delivered"])
    kinds = [
        (s, f"a@{d}") for s in ("transactional", "news") for d in ("example.com", "brand.example")
    ]
    drafts = [tenant.draft(f"r@{domain}", stream=stream) | {"from": a} for stream, a in kinds]

    statuses = [tied.request("POST", "/v1/emails", json=draft).status_code for draft in drafts]
    ids = [tenant.request("POST", "/v1/emails", json=draft).json()["id"] for draft in drafts]
    whole.request(5)
    range = {"endpointId": hook["id"], "since": "2020-01-01"}
    replayed = tenant.request("POST", "/v1/outbox/replay", json=range).json()

    assert statuses == [403, 403, 403, 202] and replayed == {"enqueued": 2}
    own = [message["id"] for message in tied.request("GET", "/v1/messages").json()["data"]]
    assert len(own) == 2 and own[0] == ids[-1]
    outbox = tied.request("GET", "/v1/outbox/messages").json()["items"]
    assert {item["data"]["message"]["id"] for item in outbox} == set(own)
    wait_for(
        lambda: not tenant.request("GET", "/v1/outbox/messages?status=pending").json()["items"],
        "calls",
    )
    assert {request.event["data"]["message"]["id"] for request in endpoint.requests} == set(own)
    calls = tied.request("GET", f"/v1/outbox/messages/{outbox[0]['id']}/attempts").json()["data"]
    assert {call["endpointId"] for call in calls} == {hook["id"]}
    wider = tied.request(
        "PATCH", f"/v1/webhooks/{hook['id']}", json={"eventTypes": ["key.created"]}
    )
    assert wider.status_code == 403

    with tenant.node.smtp("submission") as client:
        client.login("anyone", tied.account.key)
        with pytest.raises(smtplib.SMTPDataError, match=r"550.*only in news"):
            client.sendmail("a@brand.example", f"r@{domain}", "From: a@brand.example\r\n\r\nHi")
