"""A node that takes bounces and reports, has a zone for keys, and checks domains every second."""

import itertools

import pytest

from rig import mailauth

_numbers = itertools.count(1)


@pytest.fixture(scope="session")
def watchful(dns, running_node):
    """Its operator has published what `waybill doctor` prints."""
    changes = {
        "public_url": "https://mail.example.com",
        "smtp": {"inbound": "127.0.0.1:0", "bounce_domain": "back.esp.example"},
        "sources": {"a": {"address": "127.0.0.21", "hostname": "out.esp.example"}},
        "domains": {"check_every": "1s", "grace": "4s", "dkim_zone": "keys.esp.example"},
        "webhooks": {"allow_networks": ["127.0.0.1/32"]},
    }
    with running_node(changes) as node:
        dns.route("back.esp.example", "127.0.0.1")
        dns.set_txt("back.esp.example", "v=spf1 ip4:127.0.0.21 ~all")
        dns.set("out.esp.example", "A", "127.0.0.21")
        dns.set("21.0.0.127.in-addr.arpa", "PTR", "out.esp.example.")
        yield node


@pytest.fixture(scope="session")
def customer(watchful, new_sender):
    return new_sender(watchful)


@pytest.fixture
def own():
    """A customer's domain that has no parent."""
    return f"customer{next(_numbers)}.com"


@pytest.fixture
def publish(dns):
    def publish(records):
        for record in records:
            if record["type"] == "CNAME":
                dns.set(record["name"], "CNAME", f"{record['value']}.")
            else:
                dns.set_txt(record["name"], record["value"])

    return publish


@pytest.fixture
def set_up(customer, own, publish):
    """Add `own`, publish what the API says, and verify it."""

    def set_up(**fields):
        created = customer.request("POST", "/v1/domains", json={"name": own, **fields})
        publish(created.raise_for_status().json()["records"])
        customer.sdk.domains.verify(created.json()["id"])
        return created.json()

    return set_up


@pytest.fixture
def send(customer, own, mx, domain):
    """Send from `own`, and return the mail as it was received."""

    def send():
        assert customer.attempt(f"a@{domain}", from_=f"orders@{own}")["status"] == "delivered"
        return mx.mail[-1]

    return send


@pytest.fixture(scope="session")
def is_aligned(dns):
    if reason := mailauth.why_unavailable():
        pytest.skip(reason)
    with mailauth.Mailauth() as judge:

        def is_aligned(mail):
            found = judge.authenticate(
                mail.data, "127.0.0.21", "out.esp.example", mail.sender, dns.address
            )
            assert (found.spf, found.dkim, found.dmarc) == ("pass", "pass", "pass")
            return found.spf_aligned and found.dkim_aligned

        yield is_aligned
