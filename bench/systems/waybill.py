"""Waybill on its embedded database, fed in any of its three ways."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import trio

from bench import VoidRun, http_load, profiler, workload
from bench.network import Network
from bench.systems import Setup, source
from rig.node import WAYBILL, Node, Settings, merged, scratch_directory
from rig.postgres import Database
from rig.waiting import wait_for

_BATCH_SIZE = 100
_HTTP_CONNECTIONS = {"batch": 8, "single": 100}
_EVENTS_PER_MESSAGE = 3  # accepted, attempted, delivered
_USUAL_SETUP = Setup()

Way = Literal["batch", "single", "smtp"]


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
        items: list[object] = [draft(to, self.setup.html) for to in workload.recipients(shares)]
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


@contextmanager
def running(
    network: Network,
    setup: Setup = _USUAL_SETUP,
    profile: Path | None = None,
    *,
    way: Way = "batch",
    workers: int = 1,
    settings: Settings | None = None,
    program: Path = WAYBILL,
) -> Iterator[Waybill]:
    each = setup.connections // len(workload.DOMAINS)
    usual = {
        "delivery": {"port": network.sink.port},
        "destinations": {"default": {"max_connections": each}},
    }
    with (
        scratch_directory() as directory,
        closing(Node(directory, network.dns, merged(usual, settings or {}), program)) as node,
    ):
        account = node.create_account("bench")
        trusted = {"trusted_networks": ["127.0.0.1"], "trusted_key": account.key}
        node.configure({"smtp": {"submission": "127.0.0.1:0", **trusted}})
        node.start(*(["--workers", str(workers)] if workers > 1 else []))
        node.verify_domain(account, workload.SENDER_DOMAIN)
        try:
            with profiler.recording(node.process.pid, profile) if profile else nullcontext():
                yield Waybill(node, account.key, way, setup)
        except Exception as error:
            error.add_note(f"The end of Waybill's log:\n{node.log[-3000:]}")
            raise
