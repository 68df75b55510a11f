"""`waybill doctor` names what receivers would hold against a host."""

import json
from ipaddress import ip_address

import pytest

from rig.node import Node, merged, scratch_directory


@pytest.fixture
def address(new_address):
    return new_address()


@pytest.fixture
def host(node, dns, mx, domain, address):
    """The settings of a host that is in order, on the shared node's database."""
    dns.set(f"mta.{domain}", "A", address)
    dns.set(ip_address(address).reverse_pointer, "PTR", f"MTA.{domain}.")
    dns.set_txt(domain, f"v=spf1 a:mta.{domain} -all")
    changes = {"hostname": f"mta.{domain}", "smtp": {"bounce_domain": domain}, "data_dir": None}
    with scratch_directory() as directory:
        host = Node(directory, dns, merged(node.settings, changes))
        yield host
        host.close()


def examine(host, *options):
    """Every check that did not pass."""
    result = host.run("doctor", "--json", *options, check=False)
    report = json.loads(result.stdout)
    failed = any(check["status"] == "fail" for check in report["checks"])
    assert (result.returncode, report["ok"]) == (int(failed), not failed)
    return {
        c["check"]: f"{c['status']}: {c['detail']}"
        for c in report["checks"]
        if c["status"] != "pass"
    }


def test_a_host_in_order_passes_every_check_and_sends_no_mail(host, mx):
    lines = host.run("doctor").stdout.partition("\n\n")[0].splitlines()

    checks = "hostname mx spf ptr port database secret".split()
    assert [line.split()[:2] for line in lines] == [["pass", check] for check in checks]
    assert [line.split()[0] for line in mx.sessions[0].said("C")] == [b"EHLO", b"QUIT"]


def test_publishing_the_printed_records_mends_dns(host, dns, domain, new_address):
    name, source = f"out.{domain}", new_address()
    host.configure({"sources": {"one": {"address": [source], "hostname": name}}})
    host.configure({"smtp": {"bounce_domain": f"bounces.{domain}"}})
    assert examine(host, "--probe", domain).keys() == {"mx", "spf", "ptr"}

    printed = host.run("doctor", check=False).stdout.partition("Records to publish:\n")[2]
    for line in printed.splitlines():
        owner, _, type, value = line.split(maxsplit=3)
        dns.set(owner, type, value)

    assert examine(host, "--probe", f" {domain.upper()}. ") == {}


def test_each_fault_is_named(host, dns, mx, domain, address):
    dns.set(ip_address(address).reverse_pointer, "PTR", f"mx1.{domain}.")
    dns.set_txt(domain, "v=spf1 mx -all")
    mx.script["greeting"] = b"554 Go away"
    host.configure({"secret": None})

    found = examine(host)

    assert {text[:4] for text in found.values()} == {"fail"}
    assert "does not lead back" in found["ptr"] and "-all" in found["spf"]
    assert "554 Go away" in found["port"] and "no file" in found["secret"]
    assert not (host.directory / "data" / "secret").exists()


def test_what_cannot_be_told_is_a_warning(host, dns, domain, address):
    dns.set_txt(domain, f"v=spf1 include:broken.{domain} -all")
    dns.fail(f"broken.{domain}")
    dns.set(f"other.{domain}", "A", address)
    dns.set(ip_address(address).reverse_pointer, "PTR", f"other.{domain}.")

    found = examine(host)

    assert found.keys() == {"spf", "ptr"}
    assert found["spf"].startswith("warn: Cannot tell") and found["ptr"].startswith("warn")


def test_the_guard_holds_and_a_wrong_secret_fails(host, mx):
    host.configure({"delivery": {"allow_networks": []}, "secret": "another"})

    found = examine(host)

    assert "not public" in found["port"] and mx.sessions == []
    assert found["secret"].startswith("fail") and "another" not in found["secret"]


def test_a_smarthost_is_greeted_instead_and_a_lost_database_fails(host, dns, mx, listen, domain):
    relay = listen()
    dns.set_txt(domain, "v=spf1 -all")
    host.configure(
        {
            "smarthosts": {"relay": {"address": f"{relay.host}:{relay.port}", "tls": "none"}},
            "destinations": {"default": {"smarthost": "relay"}},
            "database_url": f"postgresql://waybill@/none?host={host.directory}",
        }
    )

    found = {check: text[:4] for check, text in examine(host).items()}

    assert found == {"spf": "warn", "database": "fail", "secret": "warn"}
    assert (len(relay.sessions), mx.sessions) == (1, [])


def test_a_probe_that_is_no_domain_is_refused(host):
    result = host.run("doctor", "--probe", "two words", check=False)

    assert result.returncode == 2 and "--probe" in result.stderr
