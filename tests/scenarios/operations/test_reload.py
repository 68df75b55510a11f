"""Reloading settings and certificates, and the listeners that speak TLS from the first byte."""

import json
import re
import signal
import smtplib
import socket
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import httpx
import pytest
import trustme

from rig.mailauth import NODE_TOOLS
from rig.receiver import Gate
from rig.sender import Sender, detail
from rig.waiting import TIMEOUT, wait_for

NODEMAILER = NODE_TOOLS / "node_modules/nodemailer"


class Authority:
    """Issues the certificate for 127.0.0.1 again and again, into the same two files."""

    def __init__(self, directory):
        self.ca, self.root = trustme.CA(), directory / "root.pem"
        self.ca.cert_pem.write_to_path(self.root)
        self.certificate, self.key = directory / "cert.pem", directory / "key.pem"
        self.context = ssl.create_default_context(cafile=self.root)
        self.files = {"tls_cert": str(self.certificate), "tls_key": str(self.key)}
        self.renew()

    def renew(self):
        issued = self.ca.issue_cert("127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(self.certificate)
        issued.private_key_pem.write_to_path(self.key)
        self.current = ssl.PEM_cert_to_DER_cert(self.certificate.read_text())

    def is_served_on(self, port):
        with self.context.wrap_socket(socket.socket(), server_hostname="127.0.0.1") as client:
            client.settimeout(TIMEOUT)
            client.connect(("127.0.0.1", port))
            return client.getpeercert(binary_form=True) == self.current


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


@pytest.fixture
def tls_node(new_node, authority):
    return new_node(
        public_url="https://mail.example.com",
        http=authority.files | {"public_listen": "127.0.0.1:0"},
        smtp=authority.files | {"submissions": "127.0.0.1:0"},
    )


def reload(node, **changes):
    node.configure(changes)
    return json.loads(node.run("reload", "--json").stdout)


def hang_up(node):
    """Send SIGHUP, and wait until the node has logged how it went."""
    before = len(re.findall(r"reload\.(done|refused)", node.log))
    node.process.send_signal(signal.SIGHUP)
    wait_for(lambda: len(re.findall(r"reload\.(done|refused)", node.log)) > before, "the reload")


def test_twenty_reloads_and_a_renewal_under_load_refuse_nothing_and_lose_nothing(
    tls_node, authority, new_sender, database, mx, domain
):
    tls_node.start("--workers", "2")
    shop, stop, numbers = new_sender(tls_node), threading.Event(), count()
    ports = [httpx.URL(tls_node.url).port, tls_node.smtp_port("submissions")]

    def by_http(kept_alive):
        limits = httpx.Limits(max_keepalive_connections=kept_alive)
        headers, sent = {"Authorization": f"Bearer {shop.account.key}"}, []
        with httpx.Client(
            verify=authority.context, limits=limits, timeout=TIMEOUT, trust_env=False
        ) as client:
            while not stop.wait(0.02):
                sent.append(to := f"r{next(numbers)}@{domain}")
                answer = client.post(
                    f"{tls_node.url}/v1/emails", json=shop.draft(to), headers=headers
                )
                client.get(
                    f"{tls_node.url}/v1/messages/{answer.json()['id']}", headers=headers
                ).raise_for_status()
        return sent

    def by_smtp():
        sent = []
        with smtplib.SMTP_SSL(
            "127.0.0.1", ports[1], "client.example", timeout=TIMEOUT, context=authority.context
        ) as client:
            client.login("anyone", shop.account.key)
            while not stop.wait(0.02):
                sent.append(to := f"r{next(numbers)}@{domain}")
                client.sendmail(shop.address, to, f"From: {shop.address}\r\n\r\nHi")
        return sent

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(by_http, 0), pool.submit(by_http, 1), pool.submit(by_smtp)]
        try:
            for number in range(20):
                arrived = len(mx.mail)
                wait_for(lambda arrived=arrived: len(mx.mail) > arrived, "more mail")
                source = {"address": f"127.0.0.{11 + number % 2}"}
                limits = {"max_connections": 1 + number % 4}
                tls_node.configure({"sources": {"a": source}, "destinations": {domain: limits}})
                if number == 10:
                    authority.renew()
                hang_up(tls_node)
            assert all(authority.is_served_on(port) for port in ports * 5)
        finally:
            stop.set()
        sent = [to for client in clients for to in client.result()]

    wait_for(lambda: not database.value("select count(*) from queue"), "the queue to empty")
    assert sorted(mail.recipient for mail in mx.mail) == sorted(sent)
    assert {"127.0.0.11", "127.0.0.12"} <= {mail.client for mail in mx.mail}
    assert tls_node.log.count("reload.done") == 20 and "worker.died" not in tls_node.log


def test_a_reload_applies_limits_pools_rules_and_smarthosts(
    start_node, new_sender, listen, mx, domain
):
    node = start_node(destinations={domain: {"max_rate": "1/h"}})
    shop = new_sender(node)
    shop.send_many([f"r{n}@{domain}" for n in range(8)])
    wait_for(lambda: mx.mail, "the hour's one message")

    report = reload(node, rules={"mine": {"pattern": "house rule", "category": "content"}})
    assert report["applied"] == ["rules.mine"] and len(mx.mail) == 1  # the limit lost no count

    mx.script["."] = gate = Gate()
    pools = {"own": {"sources": ["b"], "accounts": [shop.account.name, "nobdy"]}}
    report = reload(
        node,
        destinations={domain: {"max_rate": None, "max_connections": 2}},
        sources={"b": {"address": "127.0.0.12"}},
        pools=pools,
        hostname="new.example.com",
    )
    assert report["needsRestart"] == ["hostname"]
    assert report["warnings"] == ["pools.own.accounts: there is no account 'nobdy'"]
    wait_for(lambda: len(gate.arrivals) == 2, "two connections")
    gate.open()
    wait_for(lambda: len(mx.mail) == 8, "the rest")
    assert len({id(session) for session in gate.arrivals}) == 2

    mx.script["."] = b"554 5.0.0 Against a house rule"
    bounced = detail(shop.attempt(f"rule@{domain}"), "bounced")
    assert (bounced["category"], bounced["source"]) == ("content", "b")

    relay = listen()
    address = f"{relay.host}:{node.settings['delivery']['port']}"
    reload(
        node,
        smarthosts={"relay": {"address": address, "tls": "none"}},
        destinations={domain: {"smarthost": "relay"}},
    )
    assert shop.attempt(f"relayed@{domain}")["status"] == "delivered" and len(relay.mail) == 1


def test_a_bad_file_changes_nothing_and_a_renewal_is_noticed_by_itself(
    tls_node, authority, new_sender
):
    tls_node.configure({"sources": {"a": {"address": "127.0.0.11"}}})
    tls_node.start()
    port, good = httpx.URL(tls_node.url).port, tls_node.config.read_text()
    admin = tls_node.create_operator("admin")

    def unchanged():
        sources = tls_node.request("GET", "/v1/admin/sources", admin).json()["data"]
        failed = "waybill_reload_failed 1.0" in tls_node.request("GET", "/metrics").text
        return (
            failed and [each["name"] for each in sources] == ["a"] and authority.is_served_on(port)
        )

    tls_node.config.write_text(good + '[sources.b]\naddress = "nowhere"\n')
    hang_up(tls_node)
    assert "sources.b.address" in tls_node.log and unchanged()

    tls_node.config.write_text("")
    hang_up(tls_node)
    assert "has no settings" in tls_node.log and unchanged()

    tls_node.config.write_text(good + '[sources.b]\naddress = "127.0.0.12"\n')
    authority.key.write_text("half written")
    refused = tls_node.run("reload", check=False)
    assert refused.returncode == 1 and "http.tls_cert" in refused.stderr and unchanged()

    authority.renew()
    for each in (port, tls_node.smtp_port("submissions")):
        wait_for(lambda each=each: authority.is_served_on(each), "the new certificate")
    assert (
        "waybill_certificate_expiry_timestamp_seconds{" in tls_node.request("GET", "/metrics").text
    )

    tls_node.kill()
    assert "no server is running" in tls_node.run("reload", check=False).stderr


@pytest.mark.skipif(not NODEMAILER.exists(), reason=f"there is no {NODEMAILER}")
def test_nodemailer_submits_over_implicit_tls_and_the_public_listener_only_unsubscribes(
    tls_node, authority, new_sender, mx, domain
):
    tls_node.start()
    shop = new_sender(tls_node)
    shop.request("POST", "/v1/streams", json={"slug": "news", "name": "News"})
    transport = {
        "host": "127.0.0.1",
        "port": tls_node.smtp_port("submissions"),
        "secure": True,
        "tls": {"ca": authority.root.read_text()},
        "auth": {"user": "anyone", "pass": shop.account.key},
    }
    mail = {
        "from": shop.address,
        "to": f"a@{domain}",
        "text": "Hi",
        "headers": {"X-Waybill-Stream": "news"},
    }
    script = f"require('nodemailer').createTransport({json.dumps(transport)})"
    script += f".sendMail({json.dumps(mail)})"
    subprocess.run(["node", "-e", script], cwd=NODEMAILER.parents[1], check=True, timeout=TIMEOUT)
    link = httpx.URL(
        wait_for(lambda: mx.mail, "the message")[0].parsed["List-Unsubscribe"].strip("<>")
    )

    private, tls_node.url = (
        tls_node.url,
        re.search(r"public listener is on (\S+)", tls_node.stdout)[1],
    )
    public = Sender(tls_node, shop.account)
    assert tls_node.request("POST", link.path).status_code == 200
    for path in ("/", "/metrics", "/readyz", "/openapi.json", "/v1/me", "/v1/admin/accounts"):
        assert public.request("GET", path).status_code == 404
    assert public.request("POST", "/v1/emails", json=shop.draft(f"b@{domain}")).status_code == 404

    tls_node.url = private
    assert shop.request("GET", "/v1/suppressions").json()["data"][0]["reason"] == "unsubscribe"
    with pytest.raises(httpx.TransportError):
        httpx.get(private.replace("https", "http"), trust_env=False)
    wait_for(lambda: "http.tls_failed" in tls_node.log, "the log line")
