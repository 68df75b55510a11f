"""Source addresses, their pools and caps, and smarthosts."""

import json
from base64 import b64encode

import pytest
import trustme

from rig import postfix
from rig.receiver import Gate
from rig.sender import Sender, detail, dialogue, notes
from rig.waiting import wait_for

SOURCES = {
    name: {"address": f"127.0.0.{number}", "hostname": f"{name}.example.com"}
    for number, name in enumerate("abcd", 11)
}
ABSENT = "192.0.2.1"  # only ever bound, which fails
PASSWORD = "correct-horse-battery"


def waits_for(sender, message_id, words):
    wait_for(lambda: words in sender.read(message_id)["queue"]["waitingFor"], repr(words))


def addresses(domain, count):
    return [f"r{n}@{domain}" for n in range(count)]


def test_mail_leaves_from_the_pool_of_its_account_or_stream(start_node, new_sender, domain, mx):
    pools = {
        "bulk": {"sources": ["c"], "streams": ["news"]},
        "own": {"sources": ["d"], "accounts": ["Bank"]},
    }
    node = start_node(sources=SOURCES, pools=pools, delivery={"retry_schedule": ["50ms"]})
    shop, bank = new_sender(node), Sender(node, node.create_account("bank"))
    node.verify_domain(bank.account, "example.com")
    for sender in (shop, bank):
        sender.request("POST", "/v1/streams", json={"slug": "news", "name": "News"})

    news = shop.attempt(f"news@{domain}", stream="news")
    bank.attempt(f"bank@{domain}", stream="news")
    assert [mail.client for mail in mx.mail] == ["127.0.0.13", "127.0.0.14"]
    assert ("C", b"EHLO c.example.com") in dialogue(news)
    assert detail(news, "delivered")["source"] == "c"

    def greylist(_):
        return b"450 4.2.0 Greylisted" if len(mx.mail) < 62 else None

    mx.script["."] = greylist
    for message_id in shop.send_many(addresses(domain, 30)):
        assert shop.settled(message_id)["status"] == "delivered"
    assert {mail.client for mail in mx.mail[2:]} == {"127.0.0.11", "127.0.0.12"}
    assert len({(mail.recipient, mail.client) for mail in mx.mail[2:]}) == 30 < len(mx.mail[2:])


def test_a_blocklisting_suspends_only_its_source(start_node, new_sender, domain, mx):
    listed = b"554 5.7.1 Your IP is on a blocklist"
    mx.script["RCPT"] = lambda session: listed if session.client == "127.0.0.11" else None
    shop = new_sender(start_node(sources={name: SOURCES[name] for name in "ab"}))
    shop.send_many(addresses(domain, 100))
    wait_for(lambda: "destination.suspended" in shop.node.log, "the suspension")

    later = shop.send_many([f"later{n}@{domain}" for n in range(30)])

    def fates():
        queues = [shop.read(message_id)["queue"] for message_id in later]
        return {queue and "suspended because" in queue["waitingFor"] for queue in queues}

    wait_for(lambda: fates() == {None, True}, "some to be delivered, and the others held")


def test_a_daily_cap_is_used_to_the_full_and_never_passed(
    start_node, new_sender, database, domain, mx
):
    mx.script["."] = gate = Gate()
    node = start_node(
        sources={"a": SOURCES["a"] | {"daily_cap": 5}},
        destinations={"default": {"max_connections": 2}},
    )
    shop = new_sender(node)
    shop.send_many(addresses(domain, 8))
    claimed = "select count(*) from queue where node is not null"
    wait_for(lambda: len(gate.arrivals) == 2 and database.value(claimed) == 5, "five claims")
    epoch = database.value("select epoch from nodes")
    database.query("notify waybill, 'review'")  # as any pause does: untried claims go back
    wait_for(lambda: database.value("select epoch from nodes") > epoch, "their release")
    gate.open()

    wait_for(lambda: len(mx.mail) == 5 and not database.value(claimed), "the day's five")
    waits_for(shop, shop.send(f"late@{domain}")["id"], "the source a has reached its daily cap")
    assert len(mx.mail) == 5

    database.query("update sources set day = day - 1")
    database.query("notify waybill, 'review'")
    wait_for(lambda: len(mx.mail) == 9, "the next day's mail")


def test_mail_moves_off_a_source_that_is_spent_or_disabled(
    start_node, new_sender, database, domain, mx
):
    sources = {"a": SOURCES["a"] | {"daily_cap": 3}, "b": SOURCES["b"], "c": SOURCES["c"]}
    shop = new_sender(start_node(sources=sources))
    shop.attempt(f"first@{domain}")
    database.query("insert into sources (name, disabled) values ('c', true)")

    shop.send_many(addresses(domain, 60))
    wait_for(lambda: len(mx.mail) == 61, "all the mail")

    clients = [mail.client for mail in mx.mail]
    assert clients.count("127.0.0.11") == 3 and "127.0.0.13" not in clients[1:]


def test_a_node_leaves_mail_for_the_node_with_its_address(start_node, new_sender, domain, mx):
    pools = {"bulk": {"sources": ["a"], "streams": ["news"]}}
    shop = new_sender(start_node(sources={"a": {"address": ABSENT}}, pools=pools))
    shop.request("POST", "/v1/streams", json={"slug": "news", "name": "News"})
    message_id = shop.send(f"news@{domain}", stream="news")["id"]
    waits_for(shop, message_id, "a node to take up mail for")
    assert shop.attempt(f"other@{domain}")["status"] == "delivered"

    start_node(sources={"a": SOURCES["a"]}, pools=pools)

    assert detail(shop.settled(message_id), "delivered")["attempt"] == 1
    assert mx.mail[1].client == "127.0.0.11"


@pytest.mark.skipif(
    postfix.why_unavailable() is not None or not postfix.SASLPASSWD.exists(),
    reason="it needs root, and Debian's postfix and sasl2-bin",
)
def test_mail_goes_through_a_postfix_smarthost_that_demands_auth(
    start_node, new_sender, dns, domain, mx, tmp_path
):
    authority, name = trustme.CA(), "relay.example.net"
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(tmp_path / "relay.pem")
    for host in (name, "impostor.example.net"):
        dns.set(host, "A", "127.0.0.1")
    with postfix.smarthost("far.example", tmp_path / "relay.pem", "shop", PASSWORD) as relay:
        login = {"address": f"{name}:{relay.port}", "username": "shop", "password": PASSWORD}
        node = start_node(
            delivery={"ca_file": str(tmp_path / "ca.pem")},
            smarthosts={
                "relay": login,
                "typo": login | {"password": "wrong"},
                "impostor": login | {"address": f"impostor.example.net:{relay.port}"},
            },
            destinations={
                "default": {"smarthost": "relay"},
                "typo.example": {"smarthost": "typo"},
                "impostor.example": {"smarthost": "impostor"},
                domain: {"smarthost": "direct"},
            },
        )
        shop = new_sender(node)
        refused, unproved, relayed, direct = (
            shop.attempt(f"a@{to}")
            for to in ("typo.example", "impostor.example", "far.example", domain)
        )
        assert relayed["status"] == "delivered", relay.log()
        wait_for(relay.messages, "Postfix to fill the mailbox")
        assert relay.log().count("sasl_method=PLAIN, sasl_username=shop@") == 1

    assert f"certified as {name}" in notes(relayed)
    assert detail(refused, "deferred")["code"] == 535
    assert detail(unproved, "deferred")["category"] == "tls"
    assert "Credentials" not in notes(unproved)
    assert direct["status"] == "delivered" and len(mx.mail) == 1
    shown = json.dumps([refused, unproved, relayed]) + node.log
    for secret in (PASSWORD, b64encode(f"\0shop\0{PASSWORD}".encode()).decode()):
        assert secret not in shown
