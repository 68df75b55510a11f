"""Three nodes, their database, and the DNS server, receivers and webhooks that they call."""

import socket
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from bench.faults.clock import Clock
from bench.faults.firewall import Firewall
from bench.faults.servers import NODES, Pair, running_pair
from bench.faults.webhooks import Webhook, running_webhook
from rig.certificates import issue
from rig.dns_stub import DnsStub
from rig.node import Account, Node, merged
from rig.receiver import EXTENSIONS, WITH_CHUNKING, Receiver

LEASE = 2
DOMAINS = [f"d{number}.example.org" for number in range(1, 7)]
TLS_DOMAINS = DOMAINS[::2]


@dataclass
class Site:
    pair: Pair
    dns: DnsStub
    receivers: list[Receiver]
    nodes: list[Node]
    accounts: list[Account]
    webhooks: dict[Account, Webhook]
    firewall: Firewall | None
    clock: Clock | None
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
def open_site(directory: Path, firewall: Firewall | None, faketime: Path | None) -> Iterator[Site]:
    with ExitStack() as stack:
        clock = stack.enter_context(closing(Clock(directory, faketime))) if faketime else None
        wrapper = clock.wrapper(threads=False) if clock else []
        pair = stack.enter_context(running_pair(directory, wrapper, tcp=firewall is not None))
        dns = stack.enter_context(DnsStub())
        holder = stack.enter_context(socket.socket())
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
        receivers = []
        for number, domain in enumerate(DOMAINS, 1):
            tls = issue(f"mx1.{domain}").served() if domain in TLS_DOMAINS else None
            extensions = WITH_CHUNKING if number % 3 == 0 else EXTENSIONS
            receiver = Receiver(f"127.77.1.{number}", port, extensions=extensions, tls=tls)
            receivers.append(stack.enter_context(receiver))
            dns.route(domain, receivers[-1].host, ttl=1)

        settings = {
            "secret": "a secret for the fault suite",
            "smtp": {"tls_cert": str(_write_certificate(directory))},
            "webhooks": {"allow_networks": ["127.0.0.0/8"], "retry_schedule": ["1s"] * 30},
            "dns": {"timeout": "1s"},
            "tail": {"heartbeat": "1s", "max_per_account": 20},
            "delivery": {
                "port": port,
                "lease": f"{LEASE}s",
                "retry_schedule": ["1s"],
                "max_suspension": "1s",
            },
            "destinations": {
                "default": {"max_connections": 5},
                **{domain: {"require_tls": True} for domain in TLS_DOMAINS},
            },
        }
        nodes = []
        for number in range(1, NODES + 1):
            # An address each, so that a dead node's port cannot pass to another program.
            listen = f"127.77.0.{number}:0"
            own = {
                "database_url": pair.url(number - 1),
                "http": {"listen": listen},
                "smtp": {"submission": listen},
            }
            nodes.append(node := Node(directory / f"node{number}", dns, merged(settings, own)))
            stack.callback(node.discard)
            node.wrapper = clock.wrapper(threads=True) if clock else []
        accounts = [nodes[0].create_account(name) for name in ("shop", "bank")]
        for node in nodes:
            node.launch()
        for node in nodes:
            node.wait_until_ready()
        webhooks = {account: stack.enter_context(running_webhook()) for account in accounts}
        for account, webhook in webhooks.items():
            endpoint = {"url": webhook.url}
            nodes[0].request("POST", "/v1/webhooks", account.key, json=endpoint).raise_for_status()
            nodes[0].verify_domain(account, f"{account.name}.example.com")
        yield Site(pair, dns, receivers, nodes, accounts, webhooks, firewall, clock)


def _write_certificate(directory: Path) -> Path:
    certificate, file = issue("mta.example.com"), directory / "submission.pem"
    key = certificate.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    file.write_bytes(key + certificate.pem)
    return file
