"""Waybill on its embedded database, fed in any of its three ways."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import trio

from bench import VoidRun, http_load, processes, profiler, workload
from bench.network import Network
from bench.systems import Setup, source
from rig.dns_stub import DnsStub
from rig.node import WAYBILL, Node, Settings, merged, scratch_directory
from rig.postgres import Database
from rig.waiting import wait_for

_BATCH_SIZE = 100
_HTTP_CONNECTIONS = {"batch": 8, "single": 100}
_EVENTS_PER_MESSAGE = 3  # accepted, attempted, delivered
_USUAL_SETUP = Setup()

Way = Literal["batch", "single", "smtp"]

TITLES: dict[Way, str] = {
    "batch": "Waybill, batch API",
    "single": "Waybill, a request each",
    "smtp": "Waybill, SMTP",
}


def draft(recipient: str, html: str = workload.HTML) -> dict[str, str]:
    return {
        "from": workload.FROM,
        "to": recipient,
        "subject": workload.SUBJECT,
        "text": workload.TEXT,
        "html": html,
    }


def single_sends(messages: int) -> list[bytes]:
    """Bodies for POST /v1/emails."""
    recipients = workload.recipients(workload.spread(messages))
    return [json.dumps(draft(recipient)).encode() for recipient in recipients]


@dataclass(frozen=True)
class Waybill:
    node: Node
    key: str
    way: Way
    setup: Setup

    def prepare(self, shares: workload.Shares) -> Callable[[], None]:
        if self.way == "smtp":
            port = re.findall(r"submission is on \S+:(\d+)", self.node.stdout)[0]
            return source.prepare(self.node.directory, int(port), shares, self.setup.html)
        recipients = workload.recipients(shares)
        return self.prepare_drafts([draft(to, self.setup.html) for to in recipients])

    def prepare_drafts(self, items: Sequence[object]) -> Callable[[], None]:
        """As `prepare`, for the two ways in by HTTP."""
        if self.way == "batch":
            starts = range(0, len(items), _BATCH_SIZE)
            items = [{"messages": items[start : start + _BATCH_SIZE]} for start in starts]
        bodies = [json.dumps(item).encode() for item in items]
        return lambda: self._submit(bodies)

    def _submit(self, bodies: list[bytes]) -> None:
        url = f"{self.node.url}/v1/emails{'/batch' if self.way == 'batch' else ''}"
        connections = _HTTP_CONNECTIONS[self.way]
        for reply in trio.run(http_load.post_all, url, self.key, bodies, connections):
            if json.loads(reply.expect(202, "a send")).get("rejected"):
                raise VoidRun(f"a batch was refused: {reply.body[:300]!r}")

    @property
    def database(self) -> Database:
        return Database(self.node.directory / "data" / "postgres", "postgres")

    @cached_property
    def _postmaster(self) -> int:
        return int(self.database.value("select pg_read_file('postmaster.pid')").split()[0])

    def cpu_seconds(self) -> dict[str, float]:
        return {
            "workers": processes.family_cpu_seconds(self.node.process.pid),
            "PostgreSQL": processes.family_cpu_seconds(self._postmaster),
        }

    def check(self, messages: int) -> None:
        # The last outcomes are committed a moment after the sink has counted their messages.
        wait_for(
            lambda: self._verified_events() >= messages * _EVENTS_PER_MESSAGE,
            "every delivery to be in the chain",
        )

    def _verified_events(self) -> int:
        chain = self.node.request("GET", "/v1/account/verify", self.key).raise_for_status().json()
        if not chain["intact"]:
            raise VoidRun(f"the chain is broken at {chain['brokenAt']}: {chain['problem']}")
        return int(chain["checked"])


def running(
    network: Network,
    setup: Setup = _USUAL_SETUP,
    profile: Path | None = None,
    *,
    way: Way = "batch",
    workers: int = 1,
    settings: Settings | None = None,
    program: Path = WAYBILL,
) -> AbstractContextManager[Waybill]:
    each = setup.connections // len(workload.DOMAINS)
    usual = {
        "delivery": {"port": network.sink.port},
        "destinations": {"default": {"max_connections": each}},
    }
    settings = merged(usual, settings or {})
    return serving(network.dns, settings, setup, profile, way=way, workers=workers, program=program)


@contextmanager
def serving(
    dns: DnsStub,
    settings: Settings,
    setup: Setup = _USUAL_SETUP,
    profile: Path | None = None,
    *,
    way: Way,
    workers: int,
    program: Path = WAYBILL,
) -> Iterator[Waybill]:
    """A node that is ready to take mail. `settings` must say where it delivers."""
    with scratch_directory() as directory, closing(Node(directory, dns, settings, program)) as node:
        account = node.create_account("bench")
        trusted = {"trusted_networks": ["127.0.0.1"], "trusted_key": account.key}
        node.configure({"smtp": {"submission": "127.0.0.1:0", **trusted}})
        node.start(*(["--workers", str(workers)] if workers > 1 else []))
        node.verify_domain(account, workload.SENDER_DOMAIN)
        try:
            with (
                profiler.recording(node.process.pid, profile, children=workers > 1)
                if profile
                else nullcontext()
            ):
                yield Waybill(node, account.key, way, setup)
        except Exception as error:
            error.add_note(f"The end of Waybill's log:\n{node.log[-3000:]}")
            raise
