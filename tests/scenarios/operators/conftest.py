"""One node with an operator of each role, two pools, the guard, and webhooks to loopback."""

from contextlib import ExitStack

import pytest

from rig.endpoint import Endpoint
from rig.operators import OperatorClient


@pytest.fixture(scope="session")
def office(running_node):
    changes = {
        "smtp": {"submission": "127.0.0.1:0"},
        "webhooks": {"allow_networks": ["127.0.0.1/32"]},
        "guard": {"enabled": True, "min_messages": 4},
        "sources": {"a": {"address": "127.0.0.11"}, "b": {"address": "127.0.0.12"}},
        "pools": {"own": {"sources": ["b"]}},
    }
    with running_node(changes) as node:
        yield node


@pytest.fixture(scope="session")
def admin(office):
    return OperatorClient(office, "admin")


@pytest.fixture(scope="session")
def support(office):
    return OperatorClient(office, "support")


@pytest.fixture(scope="session")
def viewer(office):
    return OperatorClient(office, "viewer")


@pytest.fixture
def tenant(office, new_sender):
    """A live account with the stream `news`."""
    sender = new_sender(office)
    sender.request("POST", "/v1/streams", json={"slug": "news", "name": "News"}).raise_for_status()
    return sender


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *answers: stack.enter_context(Endpoint(*answers))
