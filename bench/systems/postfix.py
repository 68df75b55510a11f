"""Debian's Postfix with OpenDKIM, fed by `smtp-source`."""

import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from bench import VoidRun, workload
from bench.network import Network
from rig import opendkim, postfix
from rig.waiting import wait_for

SMTP_SOURCE = "/usr/sbin/smtp-source"

_SESSIONS_PER_DOMAIN = 2


@dataclass(frozen=True)
class SigningPostfix:
    relay: postfix.Postfix

    def prepare(self, shares: workload.Shares) -> Callable[[], None]:
        # smtp-source can vary only the local part, so each domain has its own.
        commands = [self._source(domain, messages) for domain, messages in shares.items()]
        return lambda: _run_together(commands)

    def _source(self, domain: str, messages: int) -> list[str]:
        content = self.relay.directory / f"{domain}.eml"
        content.write_bytes(workload.composed(domain))
        return [
            *(SMTP_SOURCE, "-4", "-d", "-N", "-M", workload.SENDER_DOMAIN),
            *("-s", str(_SESSIONS_PER_DOMAIN), "-m", str(messages), "-F", str(content)),
            *("-f", workload.SENDER, "-t", f"reader@{domain}", f"127.0.0.1:{self.relay.port}"),
        ]

    def check(self, messages: int) -> None:
        wait_for(
            lambda: self.relay.log().count("status=sent") >= messages,
            "every delivery to be in Postfix's log",
        )


def _run_together(commands: list[list[str]]) -> None:
    with ExitStack() as stack:
        sources = []
        for command in commands:
            source = stack.enter_context(subprocess.Popen(command, stdin=subprocess.DEVNULL))
            stack.callback(source.kill)
            sources.append(source)
        if any(source.wait() for source in sources):
            raise VoidRun("smtp-source could not submit every message")


@contextmanager
def running(network: Network, connections: int) -> Iterator[SigningPostfix]:
    sample = network.sample_sink
    route = f"inline:{{{workload.SAMPLE_DOMAIN}=smtp:[{sample.host}]:{sample.port}}}"
    with (
        opendkim.signer(workload.SENDER_DOMAIN, network.dns) as milter,
        postfix.relay(
            network.sink.port,
            connections=connections,
            milter=milter,
            overrides={"transport_maps": route},
        ) as relay,
    ):
        yield SigningPostfix(relay)
