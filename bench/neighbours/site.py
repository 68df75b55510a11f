"""A fresh node with two accounts, and the DNS server and receivers that it sends through."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench import wildcard_dns
from bench.faults.servers import Server
from bench.neighbours import receivers
from bench.neighbours.receivers import Receivers
from bench.wildcard_dns import WildcardDns, Zone
from rig.node import Account, Node, scratch_directory
from rig.postgres import Database, empty_database

FEEDBACK_ADDRESS = "feedback@mta.example.com"
STEADY = "steady.example"  # only the timed mail goes here
ZONES = {
    STEADY: Zone(receivers.WILLING),
    "fast.example": Zone(receivers.WILLING),
    "slow.example": Zone(receivers.WILLING, delay=1),
    "silent.example": Zone(receivers.WILLING, delay=None),
    "no-greeting.example": Zone(receivers.NO_GREETING),
    "no-reading.example": Zone(receivers.NO_READING),
}


@dataclass(frozen=True)
class Site:
    node: Node
    database: Database
    dns: WildcardDns
    receivers: Receivers
    a: Account  # applies the pressure
    b: Account


def draft(account: Account, to: object, **fields: object) -> dict[str, object]:
    return {"from": sender(account), "to": to, "subject": "Hello", "text": "Hello."} | fields


def sender(account: Account) -> str:
    return f"mail@{account.name}.example.com"


@contextmanager
def running_cluster() -> Iterator[Path]:
    """One PostgreSQL for all cases, on disk. Gives the directory of its socket."""
    with scratch_directory() as directory:
        server = Server(directory / "socket", directory / "disk" / "data")
        try:
            server.create()
            server.start()
            yield server.database.directory
        finally:
            server.stop()


@contextmanager
def open_site(cluster: Path, descriptors: int | None) -> Iterator[Site]:
    with ExitStack() as stack:
        directory = stack.enter_context(scratch_directory())
        database = stack.enter_context(empty_database(cluster))
        dns = stack.enter_context(wildcard_dns.running(ZONES))
        servers = stack.enter_context(receivers.running())
        listeners = {"submission": "127.0.0.1:0", "inbound": "127.0.0.1:0"}
        settings = {
            "secret": "a secret for the bench",
            "database_url": database.url,
            "delivery": {"port": servers.port},
            "smtp": listeners | {"feedback_address": FEEDBACK_ADDRESS},
        }
        node = Node(directory, dns, settings)
        stack.callback(node.discard)
        if descriptors:
            node.wrapper = ["prlimit", f"--nofile={descriptors}"]
        accounts = [node.create_account(name) for name in "ab"]
        node.start()
        for account in accounts:
            node.verify_domain(account, sender(account).partition("@")[2])
        yield Site(node, database, dns, servers, *accounts)
