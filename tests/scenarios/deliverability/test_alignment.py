"""A domain set up from what the API says passes SPF, DKIM and DMARC, whatever its key's origin."""

import smtplib
from base64 import b64encode

import dns.zone
import pytest

from rig import postfix
from rig.sender import detail
from rig.waiting import wait_for
from waybill_engine.mail import dkim


def read(sender, created, page=""):
    return sender.request("GET", f"/v1/domains/{created['id']}{page}").raise_for_status().json()


def selector_of(mail):
    return mail.parsed["DKIM-Signature"].partition(" s=")[2].partition(";")[0]


@pytest.fixture
def publish_zone(watchful, request):
    """Load what `waybill domains zone` prints, through dnspython's reader of zone files."""

    def publish_zone():
        text = watchful.run("domains", "zone").stdout
        zone = dns.zone.from_text(text, "keys.esp.example", relativize=False, check_origin=False)
        for name, _, record in zone.iterate_rdatas():
            request.getfixturevalue("dns").set(name.to_text(), "TXT", record.to_text())

    return publish_zone


def test_mail_aligns_on_both_and_the_summary_says_so(customer, own, set_up, send, is_aligned):
    created = set_up()

    mail = send()

    assert [
        record["purpose"] for record in created["records"]
    ] == "dkim spf dmarc return_path".split()
    assert mail.sender.endswith(f"@bounces.{own}") and is_aligned(mail)
    assert {check["status"] for check in read(customer, created)["checks"]} == {"pass"}
    health = read(customer, created, "/health")
    assert [each["name"] for each in health["requirements"] if not each["met"]] == ["complaints"]
    assert [provider["met"] for provider in health["providers"]] == [True] * 3


def test_without_a_return_path_or_dmarc_the_summary_names_what_is_missed(
    customer, own, publish, send
):
    created = customer.sdk.domains.create(own)
    publish(created["records"][:1])
    customer.sdk.domains.verify(created["id"])

    health = read(customer, created, "/health")

    assert send().sender.endswith("@back.esp.example")
    missed = [each["name"] for each in health["requirements"] if each["met"] is False]
    assert missed == ["dmarc", "spf_alignment"]
    assert [provider["missed"] for provider in health["providers"]] == [["dmarc"]] * 3


def test_an_imported_key_needs_no_change_in_dns(customer, own, dns, publish, send, is_aligned):
    key = dkim.new_key()
    dns.set_txt(f"mail2019._domainkey.{own}", f"v=DKIM1; h=sha256; p={dkim.public_key_text(key)}")
    given = {
        "selector": f" Mail2019._domainkey.{own}.",
        "privateKey": b64encode(dkim.dump_key(key)).decode(),
    }

    answer = customer.request("POST", "/v1/domains", json={"name": own, "dkim": given})
    created = answer.raise_for_status().json()
    publish(created["records"][1:])

    assert customer.sdk.domains.verify(created["id"])["verified"]
    assert is_aligned(mail := send()) and selector_of(mail) == "mail2019"
    assert given["privateKey"][100:140] not in answer.text + customer.node.log


def test_a_domain_moves_to_delegation_and_then_rotates_with_no_change_of_its_own(
    customer, set_up, publish, publish_zone, send, is_aligned
):
    created = set_up()
    path, mail = f"/v1/domains/{created['id']}", [send()]
    publish(customer.request("POST", f"{path}/dkim", json={"delegated": True}).json()["records"])
    waiting = customer.sdk.domains.verify(created["id"])["checks"][1]
    assert "The operator must publish" in waiting["detail"]

    for _ in range(4):
        before = read(customer, created)["selector"]
        publish_zone()
        assert is_aligned(mail[-1])  # what was signed before the last rotation still verifies
        wait_for(lambda before=before: read(customer, created)["selector"] != before, "the monitor")
        mail.append(send())
        customer.request("POST", f"{path}/rotate").raise_for_status()
        assert is_aligned(mail[-2]) and is_aligned(mail[-1])

    assert [selector_of(each)[-1] for each in mail[1:]] == ["a", "b", "c", "a"]


def test_a_key_can_be_withdrawn_and_delegation_keeps_its_names(customer, own, publish):
    new = {"name": own, "dkim": {"delegated": True}}
    created = customer.request("POST", "/v1/domains", json=new).json()
    path, key = f"/v1/domains/{created['id']}", b64encode(dkim.dump_key(dkim.new_key())).decode()

    def names(method, page, **body):
        view = customer.request(method, path + page, json=body).raise_for_status().json()
        return {record["name"] for record in view["records"]}

    at_first = names("GET", "")
    assert names("POST", "/dkim", selector="typo", privateKey=key) > at_first
    assert names("DELETE", "/next-key") == at_first
    names("POST", "/dkim", selector="s1", privateKey=key)
    publish(read(customer, created)["records"])
    assert customer.sdk.domains.verify(created["id"])["verified"]
    assert names("POST", "/dkim", delegated=True) == at_first | {f"s1._domainkey.{own}"}


def test_a_parents_policy_is_never_weakened(customer, own, dns):
    dns.set_txt(f"_dmarc.{own}", theirs := "v=DMARC1; p=reject; rua=mailto:it@example.net")

    created = customer.sdk.domains.create(f"mail.{own}")
    dns.fail(f"_dmarc.{own}")
    customer.sdk.domains.verify(created["id"])

    address = read(customer, created, "/dmarc")["address"]
    for view in (created, read(customer, created)):
        advised = view["records"][2]
        assert (advised["name"], advised["value"]) == (
            f"_dmarc.{own}",
            f"{theirs},mailto:{address}",
        )


def test_a_failed_look_up_leaves_a_domain_pending_with_its_reason(customer, own, dns):
    created = customer.sdk.domains.create(own)
    dns.fail(created["records"][0]["name"])

    verification = customer.sdk.domains.verify(created["id"])

    after = read(customer, created)
    assert verification["status"] == after["status"] == "pending"
    assert "SERVFAIL" in after["checks"][0]["detail"] and not after["checks"][0]["conclusive"]


def test_setup_names_the_dns_host_and_each_record_within_its_zone(customer, own, dns):
    created = customer.sdk.domains.create(f"mail.{own}")
    assert customer.sdk.domains.setup(created["id"]) == {"host": None, "oneClick": None}
    dns.set(own, "NS", "ada.ns.cloudflare.com.")

    host = customer.sdk.domains.setup(created["id"])["host"]

    assert (host["name"], host["zone"]) == ("Cloudflare", own)
    assert host["relativeNames"][f"bounces.mail.{own}"] == "bounces.mail"


@pytest.mark.parametrize(
    ("fields", "path"),
    [
        ({"returnPath": "a b"}, "returnPath"),
        ({"returnPath": ""}, "returnPath"),
        ({"dkim": {"selector": "s"}}, "dkim.privateKey"),
        ({"dkim": {"selector": "s;", "privateKey": "x"}}, "dkim.selector"),
        ({"dkim": {"selector": "s", "privateKey": "x"}}, "dkim.privateKey"),
        ({"dkim": {"selector": "s", "delegated": True}}, "dkim.delegated"),
    ],
)
def test_a_bad_choice_names_its_field_and_adds_no_domain(customer, own, fields, path):
    refused = customer.request("POST", "/v1/domains", json={"name": own, **fields})

    assert (refused.status_code, refused.json()["error"]["fields"][0]["path"]) == (400, path)
    assert own not in [each["name"] for each in customer.sdk.domains.list()["data"]]


@pytest.mark.skipif(bool(postfix.why_unavailable()), reason=str(postfix.why_unavailable()))
def test_a_bounce_by_postfix_to_a_customers_return_path_reaches_its_message(
    customer, own, set_up, dns, domain, new_address, smtp_port
):
    set_up(returnPath=f"RP.{own}")
    dns.route(domain, host := new_address())
    refusing = {
        "transport_maps": f"inline:{{ {{{domain} = error:5.1.1 unknown user}} }}",
        "smtpd_reject_unlisted_recipient": "no",
    }
    inbound = customer.node.smtp_port("inbound")
    with postfix.relay(
        inbound, connections=1, host=host, port=smtp_port, overrides=refusing
    ) as mta:
        id = customer.send(f"a@{domain}", from_=f"orders@{own}")["id"]
        bounce = detail(customer.after(id, "bounced"), "bounced")
        wait_for(lambda: f"@rp.{own}>, relay=" in mta.log(), "Postfix to log its bounce")

    assert (bounce["report"], bounce["category"]) == ("dsn", "mailbox_unknown")


def test_an_old_return_path_still_takes_bounces(customer, own, set_up, publish, send):
    created, old = set_up(), send().sender
    customer.request("PATCH", f"/v1/domains/{created['id']}", json={"returnPath": "other"})
    customer.sdk.domains.verify(created["id"])
    assert send().sender.endswith(f"@bounces.{own}") and read(customer, created)["lost"] == []
    publish(read(customer, created)["records"])
    customer.sdk.domains.verify(created["id"])

    assert send().sender.endswith(f"@other.{own}")
    with smtplib.SMTP("127.0.0.1", customer.node.smtp_port("inbound"), "example.net") as client:
        client.ehlo()
        client.mail("")
        assert [client.rcpt(to)[0] for to in (old, f"a@bounces.{own}")] == [250, 550]
