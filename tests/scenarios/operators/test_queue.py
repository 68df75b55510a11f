"""The queue, sources and nodes over HTTP, and cancelling single messages."""

import json

import pytest

from rig.receiver import Gate
from rig.sender import detail
from rig.waiting import wait_for


def test_the_queue_says_who_fills_it_and_a_pause_acts_on_one_stream(
    admin, viewer, tenant, mx, domain
):
    account = tenant.account
    paused = admin.post("/v1/admin/queue/pause", tenant, stream="News")
    news = [tenant.send(f"r{n}@{domain}", stream="news")["id"] for n in range(3)]

    assert paused == {"changed": True, "messages": 0}
    assert tenant.attempt(f"reset@{domain}")["status"] == "delivered"
    shape = viewer.get("/v1/admin/queue", destination=domain)
    for senders in (shape["senders"], shape["destinations"][0]["senders"]):
        assert [(s["accountId"], s["stream"], s["messages"]) for s in senders] == [
            (account.id, "news", 3)
        ]
    assert (account.name, "news") in [(hold["account"], hold["stream"]) for hold in shape["holds"]]

    assert admin.post("/v1/admin/queue/cancel", ids=news[:1], dryRun=True)["canceled"] == 1
    assert admin.post("/v1/admin/queue/cancel", ids=news[:1])["canceled"] == 1
    assert len(admin.post("/v1/admin/queue/resume", account=account.name)["lifted"]) == 1
    assert [tenant.settled(id)["status"] for id in news] == ["rejected", "delivered", "delivered"]


def test_deferred_mail_is_flushed_and_bounces_are_replayed(admin, viewer, tenant, mx, domain):
    mx.script["RCPT"] = b"451 4.3.0 Not now"
    deferred = tenant.attempt(f"a@{domain}")["id"]
    mx.script["RCPT"] = b"552 5.2.2 Mailbox full"
    tenant.attempt(f"b@{domain}")
    mx.script.clear()

    assert admin.post("/v1/admin/queue/flush", destination=domain) == {"flushed": 1}
    assert admin.post("/v1/admin/queue/replay", tenant, since="1h")["replayed"] == 1

    wait_for(lambda: len(mx.mail) == 2, "both messages")
    assert tenant.settled(deferred)["status"] == "delivered"
    [served] = viewer.get("/v1/admin/destinations", search=domain)["data"]
    assert (served["destination"], served["source"]) == (f"mx1.{domain}", "a")
    assert [node["alive"] for node in viewer.get("/v1/admin/nodes")["data"]] == [True]


@pytest.mark.parametrize(
    "body",
    [{}, {"all": True, "tag": "a"}, {"tag": " "}, {"account": "nobody"}, {"ids": ["msg_gone"]}],
    ids=str,
)
def test_an_unclear_selection_is_refused(admin, body):
    refused = admin.request("POST", "/v1/admin/queue/cancel", json=body)

    assert refused.status_code == 400 and refused.json()["error"]["fields"]


def test_a_source_is_disabled_and_enabled(admin, viewer):
    off = admin.post("/v1/admin/sources/B/disable")
    states = {each["name"]: each["state"] for each in viewer.get("/v1/admin/sources")["data"]}
    on = admin.post("/v1/admin/sources/b/enable")

    assert (off["stoppedPools"], states, on["changed"]) == (
        ["own"],
        {"a": "enabled", "b": "disabled"},
        True,
    )
    assert admin.request("POST", "/v1/admin/sources/c/disable").status_code == 404


def test_any_waiting_message_can_be_cancelled_but_not_one_in_flight(support, tenant, mx, domain):
    def cancel(id):
        return tenant.request("POST", f"/v1/messages/{id}/cancel")

    mx.script["RCPT"] = b"451 4.3.0 Not now"
    first, second, third = (tenant.attempt(f"{name}@{domain}")["id"] for name in "abc")
    mx.script.clear()
    mx.script["."] = gate = Gate()
    flying = tenant.send(f"d@{domain}")["id"]
    wait_for(lambda: gate.arrivals, "the attempt")

    assert cancel(first).json() == {"id": first, "status": "rejected", "canceled": True}
    assert support.request("POST", f"/v1/messages/{second}/cancel", tenant).status_code == 200
    by_id = tenant.node.run("queue", "cancel", third, flying, "--json", check=False)
    assert json.loads(by_id.stdout) == {"dryRun": False, "canceled": 1, "missed": 1}
    assert [cancel(id).status_code for id in (first, flying)] == [409, 409]
    gate.open()

    assert tenant.settled(flying)["status"] == "delivered" and len(mx.mail) == 1
    messages = [tenant.read(id) for id in (first, second, third)]
    assert all(
        m["recordIntact"] and detail(m, "rejected")["reason"] == "canceled" for m in messages
    )
    assert "operatorId" in detail(messages[1], "rejected")


def test_a_slip_in_a_selection_is_refused_and_never_widens_it(admin, office, tenant, new_sender):
    other = new_sender(office, test=True).account.id

    def field_refused(named, **body):
        headers = {"Waybill-Account": named}
        answer = office.request(
            "POST", "/v1/admin/queue/cancel", admin.key, headers=headers, json=body
        )
        assert answer.status_code == 400
        return answer.json()["error"]["fields"][0]["path"]

    assert field_refused(tenant.account.id, ids=[]) == "ids"
    assert field_refused("", stream="transactional") == "Waybill-Account"
    assert field_refused(tenant.account.id, account=other) == "account"
    assert field_refused(tenant.account.id, stream="nwes") == "stream"


def test_a_long_set_of_hosts_is_selected_by_the_name_that_show_gives(tenant, dns, listen, domain):
    hosts = [f"{letter * 60}.{domain}" for letter in "abcd"]
    address = listen({"RCPT": b"450 4.2.1 Try again later"}).host
    for host in hosts:
        dns.set(host, "A", address)
    dns.set(domain, "MX", *(f"10 {host}." for host in hosts))
    id = tenant.attempt(f"a@{domain}")["id"]
    shown = tenant.node.run("queue", "show", "--account", tenant.account.name, "--json")
    name = json.loads(shown.stdout)["destinations"][0]["destination"]
    assert name == ",".join(hosts)

    tenant.node.run("queue", "cancel", "--destination", name.upper())

    assert tenant.read(id)["status"] == "rejected"
