"""One Waybill process on its embedded database, fed through the batch API."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import trio

from bench import VoidRun, http_load, profiler, workload
from bench.network import Network
from rig.node import Node, scratch_directory
from rig.waiting import wait_for

_BATCH_SIZE = 100
_HTTP_CONNECTIONS = 4
_EVENTS_PER_MESSAGE = 3  # accepted, attempted, delivered


def draft(recipient: str) -> dict[str, str]:
    return {
        "from": workload.FROM,
        "to": recipient,
        "subject": workload.SUBJECT,
        "text": workload.TEXT,
        "html": workload.HTML,
    }


def single_sends(messages: int) -> list[bytes]:
    """Bodies for POST /v1/emails."""
    recipients = workload.recipients(workload.spread(messages))
    return [json.dumps(draft(recipient)).encode() for recipient in recipients]


@dataclass(frozen=True)
class Waybill:
    node: Node
    key: str

    def prepare(self, shares: workload.Shares) -> Callable[[], None]:
        messages = [draft(recipient) for recipient in workload.recipients(shares)]
        bodies = [
            json.dumps({"messages": messages[start : start + _BATCH_SIZE]}).encode()
            for start in range(0, len(messages), _BATCH_SIZE)
        ]
        return lambda: self._submit(bodies)

    def _submit(self, bodies: list[bytes]) -> None:
        url = f"{self.node.url}/v1/emails/batch"
        for reply in trio.run(http_load.post_all, url, self.key, bodies, _HTTP_CONNECTIONS):
            if reply.status != 202 or json.loads(reply.body)["rejected"]:
                raise VoidRun(f"a batch was refused: {reply.status} {reply.body[:300]!r}")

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
def running(network: Network, connections: int, profile: Path | None = None) -> Iterator[Waybill]:
    settings = {
        "delivery": {"port": network.sink.port},
        "destinations": {"default": {"max_connections": connections // len(workload.DOMAINS)}},
    }
    with scratch_directory() as directory, Node(directory, network.dns, settings) as node:
        account = node.create_account("bench")
        node.verify_domain(account, workload.SENDER_DOMAIN)
        try:
            with profiler.recording(node.process.pid, profile) if profile else nullcontext():
                yield Waybill(node, account.key)
        except Exception as error:
            error.add_note(f"The end of Waybill's log:\n{node.log[-3000:]}")
            raise
