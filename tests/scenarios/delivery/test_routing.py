"""Finding the host that takes a domain's mail."""

import pytest

from rig.receiver import HangUp
from rig.sender import detail, dialogue, notes
from rig.waiting import wait_for


def test_the_most_preferred_mx_gets_the_mail(live, listen, dns, domain):
    backup, preferred = listen(), listen()
    dns.set(domain, "MX", f"20 a.{domain}.", f"5 B.{domain.upper()}.")
    dns.set(f"a.{domain}", "A", backup.host)
    dns.set(f"b.{domain}", "A", preferred.host)

    live.attempt(f"a@{domain}")

    assert len(preferred.mail) == 1 and not backup.sessions


def test_one_attempt_tries_each_host_and_records_them_all(live, listen, dns, domain, new_address):
    closed = new_address()
    unwilling, busy = (
        listen({"greeting": b"554 No service"}),
        listen({"greeting": HangUp(b"421 Busy")}),
    )
    working = listen()
    dns.route(domain, closed, unwilling.host, busy.host, working.host)

    message = live.attempt(f"a@{domain}")

    assert (message["status"], message["attempts"], len(working.mail)) == ("delivered", 1, 1)
    assert {("S", b"554 No service"), ("S", b"421 Busy")} <= set(dialogue(message))
    assert closed in notes(message)


def test_an_mx_without_an_address_is_passed_over(live, listen, dns, domain, new_address):
    working = listen()
    dns.route(domain, new_address(), new_address(), working.host)
    dns.remove(f"mx1.{domain}")
    dns.fail(f"mx2.{domain}")

    assert live.attempt(f"a@{domain}")["status"] == "delivered"


def test_a_refused_recipient_is_not_tried_on_the_next_mx(live, listen, dns, domain):
    first, second = listen({"RCPT": b"550 5.1.1 No such user"}), listen()
    dns.route(domain, first.host, second.host)

    assert live.attempt(f"a@{domain}")["status"] == "bounced"
    assert not second.sessions


def test_a_null_mx_bounces_at_once(live, listen, dns, domain):
    web_server = listen()
    dns.set(domain, "MX", "0 .")
    dns.set(domain, "A", web_server.host)

    message = live.attempt(f"a@{domain}")

    assert (message["status"], message["smtp"]["code"]) == ("bounced", 556)
    assert message["smtp"]["message"].startswith("5.1.10")
    assert detail(message, "bounced")["suppressed"] is True and not web_server.sessions


def test_a_domain_that_does_not_exist_bounces(live, domain):
    message = live.attempt(f"a@{domain}")

    assert (message["status"], message["recordIntact"]) == ("bounced", True)
    assert detail(message, "bounced")["suppressed"] is True


def test_a_domain_without_mx_records_gets_mail_at_its_address(live, listen, dns, domain):
    dns.set(domain, "A", listen().host)

    assert live.attempt(f"a@{domain}")["status"] == "delivered"


def test_a_dead_aaaa_beside_a_working_a_costs_no_attempt(live, mx, dns, domain):
    dns.set(f"mx1.{domain}", "AAAA", "::1")

    message = live.attempt(f"a@{domain}")

    assert (message["status"], message["attempts"]) == ("delivered", 1)


def test_a_failed_aaaa_lookup_costs_no_attempt(live, mx, dns, domain):
    dns.fail(f"mx1.{domain}", "AAAA")

    assert live.attempt(f"a@{domain}")["status"] == "delivered"


def test_mail_goes_over_ipv6_when_the_a_lookup_fails(live, listen, dns, domain):
    try:
        mx = listen(host="::1")
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    dns.route(domain, mx.host)
    dns.fail(f"mx1.{domain}", "A")

    assert live.attempt(f"a@{domain}")["status"] == "delivered"


def test_an_international_domain_is_looked_up_in_its_ascii_form(live, listen, dns, domain):
    dns.route(f"xn--bcher-kva.{domain}", listen().host)

    assert live.attempt(f"a@Bücher.{domain}")["status"] == "delivered"


def test_an_answer_is_kept_for_its_ttl(live, mx, dns, domain):
    mx.script["."] = HangUp(b"250 2.0.0 Ok")

    statuses = [live.attempt(f"a@{domain}")["status"] for _ in range(3)]

    assert statuses == ["delivered"] * 3
    assert dns.queries.count((domain, "MX")) == dns.queries.count((f"mx1.{domain}", "A")) == 1


def test_a_changed_mx_is_followed_once_the_ttl_has_passed(live, listen, dns, domain):
    old, new = listen(), listen()
    dns.route(domain, old.host, ttl=1)
    live.attempt(f"a@{domain}")

    dns.set(domain, "MX", f"10 new.{domain}.")
    dns.set(f"new.{domain}", "A", new.host)

    wait_for(lambda: live.attempt(f"a@{domain}") and new.mail, "mail at the new MX")
    assert old.mail


def test_a_private_address_is_not_dialled_unless_its_range_is_allowed(
    start_node, new_sender, listen, dns, domain
):
    allowed, forbidden = listen(), listen()
    live = new_sender(start_node(delivery={"allow_networks": [f"{allowed.host}/32"]}))
    dns.route(f"plain.{domain}", forbidden.host)
    dns.route(f"mapped.{domain}", f"::ffff:{forbidden.host}")
    dns.route(f"mixed.{domain}", forbidden.host, allowed.host)

    plain, mapped, mixed = (
        live.attempt(f"a@{name}.{domain}") for name in ("plain", "mapped", "mixed")
    )

    assert not forbidden.sessions
    assert "delivered" not in (plain["status"], mapped["status"])
    assert forbidden.host in notes(plain)
    assert mixed["status"] == "delivered"
