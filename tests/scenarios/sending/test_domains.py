"""A live account sends only from domains whose DKIM record it has published."""

from base64 import b64decode

import pytest
from cryptography.hazmat.primitives.serialization import load_der_public_key
from posthaste import ConflictError, DomainNotVerifiedError, NotFoundError, PosthasteError, types


def dkim_record(created):
    (record,) = (record for record in created["records"] if record["required"])
    return record


def checks(verification):
    return {check["record"]: check["status"] for check in verification["checks"]}


def test_a_new_domain_is_pending_and_lists_the_records_to_publish(live, domain):
    response = live.request("POST", "/v1/domains", json={"name": f"{domain.upper()}."})

    created = response.json()
    assert (response.status_code, created["name"], created["status"]) == (201, domain, "pending")
    assert {(record["type"], record["value"].split()[0]) for record in created["records"]} == {
        ("TXT", "v=DKIM1;"),
        ("TXT", "v=spf1"),
        ("CNAME", "bounces.example.com"),
        ("TXT", "v=DMARC1;"),
    }
    record = dkim_record(created)
    assert record["name"].endswith(f"._domainkey.{domain}")
    assert "".join(record["chunks"]) == record["value"]
    assert load_der_public_key(b64decode(record["value"].partition("p=")[2])).key_size == 2048


def test_sending_is_refused_until_dkim_is_published_and_verified(live, dns, mx, domain):
    created = live.sdk.domains.create(domain)
    missing = live.sdk.domains.verify(created["id"])
    with pytest.raises(DomainNotVerifiedError):
        live.send(f"a@{domain}", from_=f"orders@{domain}")

    dns.set_txt(dkim_record(created)["name"], dkim_record(created)["value"])
    found = live.sdk.domains.verify(created["id"])

    assert (missing["verified"], missing["status"]) == (False, "failed")
    assert (found["verified"], found["status"]) == (True, "verified")
    assert checks(missing)["dkim"] == "not_found"
    assert checks(found) == {"dkim": "pass"} | dict.fromkeys(
        ("spf", "dmarc", "return_path"), "not_found"
    )
    assert live.attempt(f"a@{domain}", from_=f"orders@{domain}")["status"] == "delivered"
    assert f"d={domain};" in mx.mail[0].parsed["DKIM-Signature"]


def test_the_record_of_another_account_verifies_nothing(live, neighbour, node, domain):
    published = node.verify_domain(live.account, domain)
    claimed = neighbour.sdk.domains.create(domain)
    node.dns.set_txt(dkim_record(claimed)["name"], dkim_record(published)["value"])

    verification = neighbour.sdk.domains.verify(claimed["id"])

    assert (verification["verified"], checks(verification)["dkim"]) == (False, "fail")
    with pytest.raises(DomainNotVerifiedError):
        neighbour.send("a@example.org", from_=f"orders@{domain}")


def test_a_dns_failure_does_not_unverify_a_domain(live, node, dns, mx, domain):
    created = node.verify_domain(live.account, domain)
    dns.fail(dkim_record(created)["name"])

    live.request("POST", f"/v1/domains/{created['id']}/verify")

    assert live.attempt(f"a@{domain}", from_=f"orders@{domain}")["status"] == "delivered"


def test_domains_are_listed_newest_first_and_read_by_id(live, domain):
    older, newer = (live.sdk.domains.create(f"{label}.{domain}") for label in ("old", "new"))

    first = live.sdk.domains.list(limit=1)
    second = live.sdk.domains.list(limit=1, before=first["nextCursor"])

    assert [row["id"] for row in first["data"] + second["data"]] == [newer["id"], older["id"]]
    assert first["data"][0].keys() >= types.Domain.__required_keys__
    assert live.request("GET", f"/v1/domains/{newer['id']}").json() == first["data"][0]
    assert live.sdk.domains.list()["nextCursor"] is None


def test_creating_a_domain_twice_is_a_conflict(live, domain):
    live.sdk.domains.create(domain)

    with pytest.raises(ConflictError):
        live.sdk.domains.create(domain.upper())


def test_a_deleted_domain_is_gone(live, node, domain):
    created = node.verify_domain(live.account, domain)

    assert live.request("DELETE", f"/v1/domains/{created['id']}").status_code == 204

    with pytest.raises(NotFoundError):
        live.sdk.domains.verify(created["id"])
    with pytest.raises(DomainNotVerifiedError):
        live.send(f"a@{domain}", from_=f"orders@{domain}")


def test_a_domain_that_has_sent_mail_cannot_be_deleted(live, node, mx, domain):
    created = node.verify_domain(live.account, domain)
    live.attempt(f"a@{domain}", from_=f"orders@{domain}")

    with pytest.raises(PosthasteError) as refusal:
        live.sdk.domains.delete(created["id"])

    assert (refusal.value.status, refusal.value.type) == (409, "domain_in_use")
    assert live.request("GET", f"/v1/domains/{created['id']}").json()["messagesSent"] == 1


@pytest.mark.parametrize(
    "name", ["", "two words.test", "a..test", "a@b.test", "x" * 64 + ".test", 7]
)
def test_what_is_not_a_domain_name_is_refused_by_field(live, name):
    response = live.request("POST", "/v1/domains", json={"name": name})

    assert response.status_code == 400
    assert response.json()["error"]["fields"][0]["path"] == "name"
