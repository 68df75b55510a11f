"""The accounts that other providers' clients use, and a judge of what they send."""

import json
from types import SimpleNamespace

import dkim
import pytest

from rig.endpoint import Endpoint
from rig.waiting import wait_for


@pytest.fixture(scope="session")
def host(running_node):
    changes = {
        "public_url": "https://mail.example.com",
        "smtp": {"inbound": "127.0.0.1:0", "submission": "127.0.0.1:0"},
        "webhooks": {"allow_networks": ["127.0.0.1/32"]},
    }
    with running_node(changes) as node:
        yield node


@pytest.fixture(scope="session")
def mover(host, new_sender):
    sender = new_sender(host)
    sender.request("POST", "/v1/streams", json={"slug": "news", "name": "News"}).raise_for_status()
    return sender


@pytest.fixture(scope="session")
def logins(host, mover, new_sender):
    """A good login, a wrong one, and one that is at its limit. Each also works for SES."""
    limited = new_sender(host)
    host.run("accounts", "limit", limited.account.name, "--rate", "1/h")
    limited.send("a@nowhere.example")
    made = host.run("keys", "create", "--account", mover.account.name, "--ses", "--json")
    ours = json.loads(made.stdout)
    theirs = limited.request("POST", "/v1/api-keys", json={"ses": True}).json()
    return SimpleNamespace(
        good={
            "key": mover.account.key,
            "id": ours["accessKeyId"],
            "secret": ours["secretAccessKey"],
        },
        wrong={"key": "wb_live_" + "0" * 48, "id": "WB" + "0" * 30, "secret": "x"},
        limited={
            "key": limited.account.key,
            "id": theirs["key"],
            "secret": theirs["secretAccessKey"],
        },
    )


@pytest.fixture
def arrived(mx, dns):
    """Wait for so many messages, have dkimpy verify each, and return them by recipient."""

    def arrived(count=1):
        wait_for(lambda: len(mx.mail) >= count, f"{count} messages")
        for mail in mx.mail:
            assert dkim.verify(mail.data, dnsfunc=lambda name, **_: dns.txt(name.decode()))
        assert len(mx.mail) == count
        return [mail.parsed for mail in sorted(mx.mail, key=lambda mail: mail.recipient)]

    return arrived


@pytest.fixture
def endpoint():
    with Endpoint() as endpoint:
        yield endpoint
