"""The authorities, policies and outcomes that the tests of transport security share."""

from rig.certificates import issue
from rig.sender import Sender, notes

TRUSTED = issue("Trusted", ca=True)
PRIVATE = issue("Private", ca=True)
STRANGER = issue("elsewhere.example.net")


def policy(*hosts: str, mode: str = "enforce") -> str:
    return f"version: STSv1\r\nmode: {mode}\r\nmax_age: 86400\r\n" + "".join(
        f"mx: {host}\r\n" for host in hosts
    )


def delivered(shop: Sender, domain: str) -> str:
    message = shop.attempt(f"a@{domain}")
    assert message["status"] == "delivered", notes(message)
    return notes(message)


def refused(shop: Sender, domain: str) -> str:
    message = shop.attempt(f"a@{domain}")
    assert message["waybill"][-1]["type"] == "deferred", notes(message)
    return notes(message)
