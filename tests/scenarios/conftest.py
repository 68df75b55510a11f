"""Scenarios run the installed `waybill` against a stub DNS server and receivers on loopback.

Most share one node and its accounts, and keep apart by each mailing a domain of its own. That node
never retries or times out within a test. A test that needs other settings, or harms its node, calls
`start_node`.
"""

import itertools
import signal
import socket
import ssl
from contextlib import ExitStack, contextmanager

import pytest
import trio
import trustme
from cryptography.hazmat.primitives import serialization

from rig.dns_stub import DnsStub
from rig.endpoint import Endpoint
from rig.node import Node, merged, scratch_directory
from rig.operators import OperatorClient
from rig.postgres import copy_of, empty_database
from rig.receiver import Receiver
from rig.sender import Sender
from waybill_api.node.open_database import DatabaseLocation
from waybill_engine.mail import dkim

_numbers = itertools.count(1)


@pytest.fixture(scope="session", autouse=True)
def children_hear_ctrl_c():
    """A shell starts a background job with SIGINT ignored, and every child would inherit that.

    A handler is not inherited, so one that does nothing gives children the default again.
    """
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, lambda *_: None)


@pytest.fixture(scope="session")
def dns():
    with DnsStub() as stub:
        yield stub


@pytest.fixture(scope="session")
def smtp_port():
    """The port of every receiver. Holding it on 127.0.0.1 keeps other workers off it."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@pytest.fixture(scope="session")
def base_settings(smtp_port):
    return {
        "secret": "a secret for the scenarios",
        "smtp": {"bounce_domain": "bounces.example.com"},
        "delivery": {
            "port": smtp_port,
            "allow_networks": ["127.0.0.0/8", "::1/128"],
            "retry_schedule": ["1h"],
            "keep_idle": "1m",
        },
    }


@pytest.fixture(scope="session")
def template(cluster_directory):
    """A migrated database. Copying it is quicker than migrating another."""
    with empty_database(cluster_directory) as database:
        trio.run(DatabaseLocation(database.url).migrate)
        yield database


@pytest.fixture
def database(request, cluster_directory, template):
    empty = request.node.get_closest_marker("empty_database")
    with empty_database(cluster_directory) if empty else copy_of(template) as database:
        yield database


@pytest.fixture(scope="session")
def shared_database(template):
    with copy_of(template) as database:
        yield database


@pytest.fixture(scope="session")
def running_node(dns, base_settings, template):
    """Run a node on a database of its own, for a fixture that several tests share."""

    @contextmanager
    def run(changes):
        with copy_of(template) as database, scratch_directory() as directory:
            settings = merged(base_settings | {"database_url": database.url}, changes)
            with Node(directory, dns, settings) as node:
                yield node

    return run


@pytest.fixture(scope="session")
def node(dns, base_settings, shared_database):
    settings = base_settings | {"database_url": shared_database.url}
    with scratch_directory() as directory, Node(directory, dns, settings) as node:
        yield node


@pytest.fixture(scope="session")
def new_sender():
    """Make an account on a node. A live one gets example.com as its verified domain."""

    def make(node, *, test=False):
        account = node.create_account(f"shop-{next(_numbers)}", test=test)
        if not test:
            node.verify_domain(account, "example.com")
        return Sender(node, account)

    return make


@pytest.fixture(scope="session")
def live(node, new_sender):
    return new_sender(node)


@pytest.fixture(scope="session")
def neighbour(node, new_sender):
    """A second live account on the shared node."""
    return new_sender(node)


@pytest.fixture(scope="session")
def sandbox(node, new_sender):
    return new_sender(node, test=True)


@pytest.fixture(scope="session")
def shop(dns, base_settings, template, certificate):
    """A live account, sending from shop.example.com, on a node that has both SMTP listeners."""
    with copy_of(template) as database, scratch_directory() as directory:
        key = dkim.new_key()
        pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        (directory / "dkim").write_bytes(key.private_bytes(pem, form, serialization.NoEncryption()))
        dns.set_txt("op._domainkey.operator.example.net", f"v=DKIM1; p={dkim.public_key_text(key)}")
        certificate.private_key_and_cert_chain_pem.write_to_path(directory / "tls")
        node = Node(directory, dns, base_settings | {"database_url": database.url})
        account = node.create_account("shop")
        smtp = {
            "submission": "127.0.0.1:0",
            "inbound": "127.0.0.1:0",
            "tls_cert": str(directory / "tls"),
            "feedback_address": "fbl@operator.example.net",
            "postmaster": "ops@desk.example.net",
            "max_connections": 20,
            "max_size": 1_000_000,
            "trusted_networks": ["127.200.0.0/24"],
            "trusted_key": account.key,
            "dkim_domain": "operator.example.net",
            "dkim_selector": "op",
            "dkim_key": str(directory / "dkim"),
        }
        node.configure({"public_url": "https://mail.example.com/", "smtp": smtp})
        with node:
            sender = Sender(node, account)
            sender.address = "orders@shop.example.com"
            node.verify_domain(account, "shop.example.com")
            stream = {"slug": "news", "name": "News"}
            sender.request("POST", "/v1/streams", json=stream).raise_for_status()
            yield sender


@pytest.fixture
def new_node(dns, base_settings, database):
    """Make a node on this test's own database, without starting it."""
    nodes = []
    with ExitStack() as stack:

        def make(**changes):
            settings = merged(base_settings | {"database_url": database.url}, changes)
            node = Node(stack.enter_context(scratch_directory()), dns, settings)
            stack.callback(node.close)
            nodes.append(node)
            return node

        yield make
        for node in nodes:
            if node.running:
                node.kill()  # a drain would wait for whatever the test left hanging


@pytest.fixture
def start_node(new_node):
    def start(**changes):
        node = new_node(**changes)
        node.start()
        return node

    return start


@pytest.fixture
def domain():
    """A domain name that no other test uses."""
    return f"d{next(_numbers)}.example.org"


@pytest.fixture
def new_address():
    """Give a loopback address that no other test uses, with nothing listening on it."""

    def make():
        high, low = divmod(next(_numbers), 250)
        return f"127.0.{high + 1}.{low + 1}"

    return make


@pytest.fixture
def listen(smtp_port, new_address):
    """Start a receiver that DNS does not know of yet."""
    with ExitStack() as stack:

        def start(script=None, *, host=None, **options):
            receiver = Receiver(host or new_address(), smtp_port, script, **options)
            return stack.enter_context(receiver)

        yield start


@pytest.fixture
def mx(dns, domain, listen):
    """The only MX of `domain`, which accepts everything until its script is changed."""
    receiver = listen()
    dns.route(domain, receiver.host)
    return receiver


@pytest.fixture(scope="session")
def certificate():
    """From an authority that no node trusts, for a name that no MX has."""
    return trustme.CA().issue_cert("elsewhere.example.net")


@pytest.fixture(scope="session")
def tls(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate.configure_cert(context)
    return context


@pytest.fixture(scope="session")
def office(running_node):
    """A node for operators, with two pools, the guard, and webhooks to loopback."""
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
        yield lambda *answers, **options: stack.enter_context(Endpoint(*answers, **options))
