"""Three nodes, their database, and the DNS server and receivers that they send through."""

import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from bench.faults.servers import Pair, running_pair
from rig.dns_stub import DnsStub
from rig.node import Account, Node
from rig.receiver import Receiver

LEASE = 2
DOMAINS = [f"d{number}.example.org" for number in range(1, 7)]


@dataclass
class Site:
    pair: Pair
    dns: DnsStub
    receivers: list[Receiver]
    nodes: list[Node]
    accounts: list[Account]
    exits: list[str] = field(default_factory=list)  # those that nobody asked for, or unclean

    def revive(self) -> None:
        for node in self.nodes:
            if not node.running:
                self.exits.append(f"status {node.process.returncode}: {node.log[-2000:]}")
                node.start()

    def restart(self, node: Node) -> None:
        if status := node.stop():
            self.exits.append(f"status {status} after SIGTERM: {node.log[-2000:]}")
        node.start()

    def busy_nodes(self) -> list[Node]:
        """Those that hold claims."""
        sql = "select name from nodes n where exists (select from queue where node = n.id)"
        pids = {int(name.rpartition("/")[2]) for (name,) in self.pair.database.query(sql)}
        return [node for node in self.nodes if node.process.pid in pids]


@contextmanager
def open_site(directory: Path) -> Iterator[Site]:
    with ExitStack() as stack:
        pair = stack.enter_context(running_pair(directory))
        dns = stack.enter_context(DnsStub())
        holder = stack.enter_context(socket.socket())
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
        receivers = []
        for number, domain in enumerate(DOMAINS, 1):
            receivers.append(stack.enter_context(Receiver(f"127.77.1.{number}", port)))
            dns.route(domain, receivers[-1].host, ttl=1)

        settings = {
            "secret": "a secret for the fault suite",
            "database_url": pair.url,
            "dns": {"timeout": "1s"},
            "tail": {"heartbeat": "1s", "max_per_account": 20},
            "delivery": {
                "port": port,
                "lease": f"{LEASE}s",
                "retry_schedule": ["1s"],
                "max_suspension": "1s",
            },
            "destinations": {"default": {"max_connections": 5}},
        }
        nodes = []
        for number in (1, 2, 3):
            # An address each, so that a dead node's port cannot pass to another program.
            listen = {"http": {"listen": f"127.77.0.{number}:0"}}
            nodes.append(node := Node(directory / f"node{number}", dns, settings | listen))
            stack.callback(_end, node)
        accounts = [nodes[0].create_account(name) for name in ("shop", "bank")]
        for node in nodes:
            node.launch()
        for node in nodes:
            node.wait_until_ready()
        for account in accounts:
            nodes[0].verify_domain(account, f"{account.name}.example.com")
        yield Site(pair, dns, receivers, nodes, accounts)


def _end(node: Node) -> None:
    if node.running:
        node.kill()
    node.close()
