"""A newsletter that bounces, or uses up a limit or a cap, never stops a reset."""

import json

from rig.waiting import wait_for


def post(sender, to, **fields):
    return sender.request("POST", "/v1/emails", json=sender.draft(to, **fields))


def test_a_newsletter_that_uses_up_a_limit_leaves_the_resets_theirs(admin, tenant, mx, domain):
    def statuses(count, **fields):
        return [post(tenant, f"a@{domain}", **fields).status_code for _ in range(count)]

    admin.change(tenant, limits={"daily": 2})
    assert statuses(3, stream="news") == statuses(3) == [202, 202, 429]

    admin.change(tenant, limits={"daily": None, "rate": "2/h"})
    assert statuses(3, stream="news") == statuses(3) == [202, 202, 429]


def test_a_streams_own_limit_counts_its_whole_day_and_no_other_mail(admin, tenant, mx, domain):
    post(tenant, f"a@{domain}", stream="news")
    post(tenant, f"a@{domain}")
    run = tenant.node.run(
        "accounts", "limit", tenant.account.name, "--stream=News", "--daily=2", "--json"
    )

    assert json.loads(run.stdout) == {"changed": True, "rate": None, "daily": 2}
    assert post(tenant, f"a@{domain}", stream="news").status_code == 202
    assert "stream's daily limit" in post(tenant, f"a@{domain}", stream="news").text
    assert [post(tenant, f"a@{domain}").status_code for _ in range(3)] == [202] * 3
    assert admin.change(tenant, limits={"streams": {"news": None}})["limits"]["streams"] == {}
    assert post(tenant, f"a@{domain}", stream="news").status_code == 202


def test_the_guard_holds_only_the_stream_that_bounces_and_tells_everyone(
    office, admin, tenant, serve, mx, domain
):
    own, operators = serve(), serve()
    tenant.sdk.webhooks.create(own.url, event_types=["account.held"])
    hook = admin.post("/v1/admin/webhooks", url=operators.url, eventTypes=["account.held"])
    mx.script["RCPT"] = b"550 5.1.1 No such user"
    for number in range(4):
        tenant.send(f"gone{number}@{domain}", stream="news")

    for endpoint in (own, operators):
        event = endpoint.request(1).event
        assert (event["type"], event["accountId"]) == ("account.held", tenant.account.id)
        assert (event["data"]["detail"]["stream"], event["data"]["message"]) == ("news", None)
    mx.script.clear()
    waiting = tenant.send(f"reader@{domain}", stream="news")["id"]
    assert tenant.attempt(f"reset@{domain}")["status"] == "delivered"
    assert "its stream passed" in tenant.read(waiting)["queue"]["waitingFor"]
    assert tenant.request("GET", "/v1/me").json()["heldStreams"] == ["news"]
    wait_for(
        lambda: "waybill_accounts_held 1" in office.request("GET", "/metrics").text, "the metric"
    )

    assert admin.change(tenant, status="active")["status"] == "active"
    assert tenant.settled(waiting)["status"] == "delivered"
    admin.request("DELETE", f"/v1/admin/webhooks/{hook['id']}").raise_for_status()


def test_a_newsletter_that_uses_up_a_cap_leaves_the_resets_theirs(
    start_node, new_sender, mx, domain
):
    shop = new_sender(start_node(sources={"new": {"address": "127.0.0.11", "daily_cap": 3}}))
    shop.request("POST", "/v1/streams", json={"slug": "news", "name": "News"})
    for number in range(5):
        shop.send(f"news{number}@{domain}", stream="news")
    wait_for(lambda: len(mx.mail) == 3, "the day's three")

    assert [shop.attempt(f"reset@{domain}")["status"] for _ in range(3)] == ["delivered"] * 3

    late = shop.send(f"reset@{domain}")["id"]
    wait_for(lambda: "daily cap" in shop.read(late)["queue"]["waitingFor"], "the cap")
    assert sorted(mail.recipient[:4] for mail in mx.mail) == ["news"] * 3 + ["rese"] * 3
