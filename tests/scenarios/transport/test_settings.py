"""require_tls, verify_tls and the other settings of transport security."""

import pytest

from rig.certificates import issue
from rig.transport import PRIVATE, STRANGER, TRUSTED, delivered, policy, refused


@pytest.mark.parametrize(
    ("level", "issuer", "tlsa", "outcome"),
    [
        ("required", PRIVATE, None, delivered),
        ("required", None, None, refused),
        ("required", PRIVATE, "wrong", refused),
        ("verified", TRUSTED, None, delivered),
        ("verified", PRIVATE, None, refused),
        ("verified", TRUSTED, "right", delivered),
        ("verified", TRUSTED, "wrong", refused),
        ("verified", PRIVATE, "right", refused),
    ],
)
def test_require_tls_and_verify_tls_hold_beside_what_the_domain_publishes(
    shop, listen, dns, domain, sign, publish, level, issuer, tlsa, outcome
):
    host = f"{domain.partition('.')[0]}.{level}.example.net"
    leaf = issue(host, issuer)
    mx = listen(tls=issuer and leaf.served())
    dns.set(domain, "MX", f"10 {host}.")
    dns.set(host, "A", mx.host)
    publish(policy(host, mode="testing"))
    if tlsa:
        sign((leaf if tlsa == "right" else STRANGER).tlsa(3), host=host)

    assert "_tls is set" in outcome(shop, domain)
    assert [mail.tls for mail in mx.mail] == [True] * (outcome is delivered)


def test_both_can_be_turned_off(start_node, new_sender, trust, mx, domain, host, sign, publish):
    shop = new_sender(start_node(delivery=trust | {"dane": False, "mta_sts": False}))
    web = publish(policy(host))
    sign(STRANGER.tlsa(3))

    delivered(shop, domain)

    assert not web.connections


def test_the_simulator_needs_no_lookup(sandbox, dns, domain):
    said = delivered(sandbox, domain)

    assert "MTA-STS" not in said and "DANE" not in said
    assert not [
        name for name, _ in dns.queries if "simulator" in name or name.endswith(f".{domain}")
    ]


def test_a_bad_ca_file_stops_the_start_and_is_named(new_node, tmp_path):
    (file := tmp_path / "ca.pem").write_text("not a certificate")

    result = new_node(delivery={"ca_file": str(file)}).run("serve", check=False)

    assert result.returncode != 0
    assert "delivery.ca_file" in result.stderr and "Traceback" not in result.stderr
