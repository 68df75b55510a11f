"""An operator manages accounts over HTTP, and the audit record says who did what."""

import json
import re
import smtplib
import subprocess
import sys
from pathlib import Path

import pytest

from rig.operators import OperatorClient
from rig.sender import detail
from rig.waiting import TIMEOUT, wait_for

GUIDE = Path(__file__).parents[3] / "docs" / "onboarding.md"


def events(sender, type):
    found = sender.request("GET", "/v1/audit/events", params={"type": type}).json()["data"]
    return [{k: v for k, v in event["detail"].items() if k != "salt"} for event in found]


def test_the_guides_script_onboards_sends_suspends_and_offboards(office, admin, dns, mx, domain):
    script = GUIDE.read_text("utf-8").split("```python\n")[1].partition("```")[0]
    environment = {"WAYBILL_URL": office.url, "WAYBILL_OPERATOR_KEY": admin.key}
    command = [sys.executable, "-I", "-u", "-c", script, "acme", "acme.example", f"ann@{domain}"]

    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as run:
        for line in run.stdout:
            print(line, end="")
            if record := re.fullmatch(r"Publish TXT (\S+) (.*)\n", line):
                dns.set_txt(*record.groups())
        assert run.wait(TIMEOUT) == 0

    assert [mail.recipient for mail in mx.mail] == [f"ann@{domain}"]
    assert admin.get("/v1/admin/accounts", search="acme")["data"] == []
    deletion = next(a for a in admin.get("/v1/admin/audit")["data"] if a["account"] == "acme")
    history = admin.get("/v1/admin/audit", account=deletion["accountId"])["data"]
    assert history[0]["action"] == "DELETE /v1/admin/accounts/:account"
    assert history[-1]["action"] == "POST /v1/admin/accounts"


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"limits": {"daily": 5, "rate": "fast"}}, "limits.rate"),
        ({"status": "suspended", "pool": "gone"}, "pool"),
        ({"pool": "own", "retention": {"bodies": "30"}}, "retention.bodies"),
        ({"retention": {"records": "6m"}}, "retention.records"),
        ({"limits": {"daily": -1}}, "limits.daily"),
        ({"status": "held"}, "status"),
        ({"pool": "own", "limits": {"daily": 1, "streams": {"gone": {"daily": 1}}}}, "gone"),
    ],
)
def test_a_bad_change_names_its_field_and_changes_nothing(admin, office, new_sender, body, field):
    path = f"/v1/admin/accounts/{new_sender(office, test=True).account.id}"
    before = admin.get(path)

    refused = admin.request("PATCH", path, json=body)

    assert refused.status_code in (400, 422) and field in refused.json()["error"]["message"]
    assert admin.get(path) == before


def test_names_are_unique_and_waybills_own_are_kept(admin, tenant):
    def status(name):
        return admin.request("POST", "/v1/admin/accounts", json={"name": name}).status_code

    names = [f" {tenant.account.name.upper()}", "(Postmaster)", "(operators)", "", "a\x1b[2J"]
    assert list(map(status, names)) == [409, 400, 400, 400, 400]
    assert admin.request("GET", "/v1/me").json()["error"]["fields"][0]["path"] == "Waybill-Account"


def test_the_list_pages_and_filters(admin, viewer):
    ids = [admin.post("/v1/admin/accounts", name=f"Paged {n}")["id"] for n in range(3)]
    admin.request("PATCH", "/v1/admin/accounts/paged 1", json={"status": "suspended"})

    first = viewer.get("/v1/admin/accounts", search="paged", limit=2)
    rest = viewer.get("/v1/admin/accounts", search="paged", before=first["nextCursor"])
    suspended = viewer.get("/v1/admin/accounts", search="paged", status="suspended")

    assert [each["id"] for each in first["data"] + rest["data"]] == ids[::-1]
    assert [each["id"] for each in suspended["data"]] == [ids[1]]


def test_an_account_sends_from_its_own_pool(admin, tenant, mx, domain):
    tenant.attempt(f"a@{domain}")
    assert admin.change(tenant, pool=" Own")["pool"] == "own"
    tenant.attempt(f"b@{domain}")
    admin.change(tenant, pool=None)
    tenant.attempt(f"c@{domain}")

    assert [mail.client for mail in mx.mail] == ["127.0.0.11", "127.0.0.12", "127.0.0.11"]
    assert [each["pool"] for each in events(tenant, "account.updated")] == ["own", None]


def test_retention_can_be_shorter_or_longer_for_one_account(start_node, new_sender):
    node = start_node(retention={"bodies": "1s"})
    usual, keeper, forgetter = (new_sender(node, test=True) for _ in range(3))
    admin = OperatorClient(node, "admin")
    assert admin.change(keeper, retention={"bodies": "Forever"})["retention"]["bodies"] == "forever"
    node.run("accounts", "set", forgetter.account.name, "--retain-records", "1 s")

    kept, aged, dropped = (s.attempt("a@example.org")["id"] for s in (keeper, usual, forgetter))
    forgetter.request("GET", f"/v1/messages/{dropped}/receipt")  # which signs a checkpoint

    wait_for(lambda: usual.read(aged)["content"] is None, "the content to go")
    path = f"/v1/messages/{dropped}"
    wait_for(lambda: forgetter.request("GET", path).status_code == 404, "the record to go")
    assert keeper.read(kept)["content"] and usual.read(aged)["recordIntact"]
    assert forgetter.sdk.account.verify()["intact"]


def test_content_that_an_own_retention_took_leaves_the_record_intact(admin, office, new_sender):
    shop = new_sender(office, test=True)
    id = shop.attempt("a@example.org")["id"]

    admin.change(shop, retention={"bodies": "1s"})
    wait_for(lambda: shop.read(id)["content"] is None, "the content to go")
    admin.change(shop, retention={"bodies": None})

    assert shop.read(id)["recordIntact"]


def test_the_record_says_who_did_what_and_who_read_content(
    office, admin, support, tenant, mx, domain
):
    id = tenant.attempt(f"ann@{domain}")["id"]
    tenant.request("POST", "/v1/suppressions", json={"address": f"bob@{domain}"})

    support.get(f"/v1/messages/{id}", tenant)
    support.request("DELETE", f"/v1/suppressions/bob@{domain}", tenant).raise_for_status()
    assert support.request("POST", "/v1/erasures", tenant, json={}).status_code == 403
    admin.get(f"/v1/messages/{id}", tenant)
    office.run("accounts", "suspend", tenant.account.name)

    found = admin.get("/v1/admin/audit", account=tenant.account.name)["data"][::-1]
    assert [
        (a["operator"], a["action"], a["subject"], a["content"], a["outcome"]) for a in found
    ] == [
        ("support", "GET /v1/messages/:message", id, False, "ok"),
        ("support", "DELETE /v1/suppressions/:address", None, False, "ok"),
        ("support", "POST /v1/erasures", None, False, "forbidden"),
        ("admin", "GET /v1/messages/:message", id, True, "ok"),
        (None, "waybill accounts suspend", None, False, "ok"),
    ]
    assert found[4]["login"] and domain not in json.dumps(found)
    assert admin.get("/v1/admin/audit", account=tenant.account.id, content=True)["data"] == [
        found[3]
    ]
    assert events(tenant, "content.read") == [
        {"messageId": id, "operatorId": found[3]["operatorId"]}
    ]
    assert events(tenant, "suppression.deleted")[0]["operatorId"] == found[0]["operatorId"]
    assert "operatorId" not in detail(tenant.read(id), "accepted")
    assert tenant.sdk.account.verify()["intact"]


def test_an_operator_works_until_it_is_revoked_and_never_over_smtp(office, admin):
    made = json.loads(office.run("operators", "create", "On call", "--role=Admin", "--json").stdout)
    other = admin.post("/v1/admin/operators", name="Dashboard", role="viewer")

    def status(key):
        return office.request("GET", "/v1/admin/nodes", key).status_code

    assert made["key"].startswith("wb_op_") and status(made["key"]) == status(other["key"]) == 200
    with office.smtp("submission") as client, pytest.raises(smtplib.SMTPAuthenticationError):
        client.login("anyone", made["key"])

    office.run("operators", "revoke", made["id"])
    admin.request("DELETE", f"/v1/admin/operators/{other['id']}").raise_for_status()

    wait_for(lambda: status(made["key"]) == status(other["key"]) == 401, "both to be refused")
    listed = admin.get("/v1/admin/operators")
    assert listed["data"][0]["revokedAt"] and made["key"] not in json.dumps(listed) + office.log


def test_support_finds_an_address_in_every_account(office, support, new_sender, domain):
    shops = [new_sender(office, test=True) for _ in range(2)]
    ids = [shop.attempt(f"Bounce@{domain}")["id"] for shop in shops]

    first = support.get("/v1/admin/messages", search=f"mailto:bounce@{domain.upper()}", limit=1)
    rest = support.get("/v1/admin/messages", to=f"bounce@{domain}", before=first["nextCursor"])
    found = first["data"] + rest["data"]

    assert [(m["id"], m["account"]) for m in found[::-1]] == [
        (id, shop.account.name) for id, shop in zip(ids, shops, strict=True)
    ]
    assert {entry["accountId"] for entry in first["suppressions"]} == {s.account.id for s in shops}
    for text in (ids[0], f"<{found[1]['headerId']}>"):
        assert support.get("/v1/admin/messages", search=text)["data"] == [found[1]]


def test_a_disabled_domain_sends_nothing_until_it_is_enabled(tenant, mx, domain):
    tenant.attempt(f"a@{domain}")
    path = f"/v1/domains/{tenant.request('GET', '/v1/domains').json()['data'][0]['id']}"

    assert tenant.request("PATCH", path, json={"disabled": True}).json()["status"] == "disabled"
    tenant.request("POST", f"{path}/verify").raise_for_status()
    refused = tenant.request("POST", "/v1/emails", json=tenant.draft(f"b@{domain}"))
    assert refused.json()["error"]["type"] == "domain_not_verified"

    assert tenant.request("PATCH", path, json={"disabled": False}).json()["status"] == "verified"
    assert tenant.attempt(f"c@{domain}")["status"] == "delivered"


def test_no_account_can_be_named_after_anothers_id(admin, tenant):
    refused = admin.request("POST", "/v1/admin/accounts", json={"name": tenant.account.id})

    assert (refused.status_code, refused.json()["error"]["fields"][0]["path"]) == (400, "name")
