"""What webhooks carry for a service with many tenants."""

from standardwebhooks import Webhook

from rig.waiting import wait_for


def test_a_messages_webhook_names_its_sender_metadata_and_account(tenant, serve, mx, domain):
    tenant.sdk.webhooks.create((endpoint := serve()).url)
    tenant.request("POST", "/v1/streams", json={"slug": "more", "name": "Not subscribed to"})

    tenant.send(f"a@{domain}", metadata={"order": "7"})

    event = endpoint.request(1).event
    message = event["data"]["message"]
    assert (message["from"], message["metadata"]) == (tenant.address, {"order": "7"})
    assert event["accountId"] == tenant.account.id


def test_an_operators_endpoint_hears_of_every_account_and_can_catch_up(admin, serve, mx, domain):
    endpoint = serve()
    body = {"url": endpoint.url, "eventTypes": ["delivered"]}
    assert admin.request("POST", "/v1/admin/webhooks", json=body).status_code == 400
    hook = admin.post("/v1/admin/webhooks", url=endpoint.url, eventTypes=["account.created"])
    path = f"/v1/admin/webhooks/{hook['id']}"

    heard = admin.post("/v1/admin/accounts", name=f"heard {domain}")
    request = endpoint.request(1)
    event = Webhook(hook["signingSecret"]).verify(request.body, request.headers)
    assert (event["accountId"], event["data"]["detail"]["name"]) == (heard["id"], heard["name"])
    assert admin.get(f"/v1/admin/outbox/messages/{event['id']}")["tenantId"] == heard["id"]

    admin.request("PATCH", path, json={"status": "disabled"}).raise_for_status()
    missed = admin.post("/v1/admin/accounts", name=f"missed {domain}")
    admin.request("PATCH", path, json={"status": "active"}).raise_for_status()
    again = admin.post("/v1/admin/outbox/replay", endpointId=hook["id"], since=hook["createdAt"])

    assert again["enqueued"] >= 2
    wait_for(
        lambda: missed["id"] in [r.event["accountId"] for r in endpoint.requests], "the replay"
    )
    assert admin.get("/v1/admin/accounts", search="(operators)")["data"] == []
    admin.request("DELETE", path).raise_for_status()
