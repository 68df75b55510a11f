"""A domain changes its DKIM key without sending a message that cannot be verified."""

from concurrent.futures import ThreadPoolExecutor

import dkim
import pytest


def rotate(sender, created):
    return sender.request("POST", f"/v1/domains/{created['id']}/rotate").raise_for_status().json()


def keys(view):
    return [record for record in view["records"] if "._domainkey." in record["name"]]


def events(sender, created, type):
    page = sender.request("GET", "/v1/audit/events", params={"type": type}).json()
    return [e["detail"] for e in page["data"] if e["detail"]["domainId"] == created["id"]]


@pytest.fixture
def created(live, node, domain):
    return node.verify_domain(live.account, domain)


@pytest.fixture
def signing_selector(live, dns, mx, domain):
    """Send a message, have dkimpy verify it against DNS, and give its selector."""

    def send():
        live.attempt(f"a@{domain}", from_=f"orders@{domain}")
        verifier = dkim.DKIM(mx.mail[-1].data)
        assert verifier.verify(dnsfunc=lambda name, **_: dns.txt(name.decode()))
        return verifier.selector.decode()

    return send


def test_the_old_key_signs_until_the_new_record_verifies(live, dns, created, signing_selector):
    old, new = keys(rotate(live, created))
    selector = new["name"].partition(".")[0]
    assert [old] == keys(created) and new["value"] != old["value"] and not new["required"]

    early = live.sdk.domains.verify(created["id"])
    assert early["verified"]
    assert [check["status"] for check in early["checks"][:2]] == ["pass", "not_found"]
    dns.set_txt(new["name"], old["value"])
    assert live.sdk.domains.verify(created["id"])["checks"][1]["status"] == "fail"
    dns.set_txt(new["name"], new["value"])
    assert signing_selector() == created["selector"] != selector

    for _ in range(2):
        first = live.sdk.domains.verify(created["id"])["checks"][0]
        assert (first["name"], first["status"], first["required"]) == (new["name"], "pass", True)

    assert signing_selector() == selector
    after = live.request("GET", f"/v1/domains/{created['id']}").json()
    assert (after["selector"], [key["value"] for key in keys(after)]) == (selector, [new["value"]])
    (event,) = events(live, created, "domain.rotated")
    assert (event["oldSelector"], event["selector"]) == (created["selector"], selector)


def test_rotating_again_or_at_once_keeps_one_next_key(live, created):
    with ThreadPoolExecutor(3) as threads:
        views = list(threads.map(lambda _: rotate(live, created), range(3)))

    (name,) = {keys(view)[1]["name"] for view in [*views, rotate(live, created)]}
    (event,) = events(live, created, "domain.rotation_started")
    assert name.startswith(f"{event['selector']}.")


def test_a_withdrawn_key_is_replaced_without_a_failure(live, dns, created, signing_selector):
    old, new = keys(rotate(live, created))
    dns.remove(old["name"])
    dns.set_txt(new["name"], new["value"])

    assert live.sdk.domains.verify(created["id"])["verified"]
    assert new["name"].startswith(f"{signing_selector()}.")
    assert events(live, created, "domain.failed") == []


def test_another_account_cannot_rotate_the_key(neighbour, created):
    assert neighbour.request("POST", f"/v1/domains/{created['id']}/rotate").status_code == 404
