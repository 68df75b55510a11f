"""Debian's Postfix, with OpenDKIM or unsigned."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from bench import workload
from bench.network import Network
from bench.systems import Setup, source
from rig import opendkim, postfix
from rig.waiting import wait_for


@dataclass(frozen=True)
class Relay:
    relay: postfix.Postfix
    setup: Setup

    def prepare(self, shares: workload.Shares) -> Callable[[], None]:
        return source.prepare(self.relay.directory, self.relay.port, shares, self.setup.html)

    def check(self, messages: int) -> None:
        wait_for(
            lambda: self.relay.log().count("status=sent") >= messages,
            "every delivery to be in Postfix's log",
        )


@contextmanager
def running(network: Network, setup: Setup, *, signing: bool = True) -> Iterator[Relay]:
    sample = network.sample_sink
    overrides = {
        "transport_maps": f"inline:{{{workload.SAMPLE_DOMAIN}=smtp:[{sample.host}]:{sample.port}}}"
    }
    if network.tls:
        overrides |= {"smtp_tls_security_level": "may", "smtp_tls_connection_reuse": "yes"}
    with (
        opendkim.signer(workload.SENDER_DOMAIN, network.dns)
        if signing
        else nullcontext() as milter,
        postfix.relay(
            network.sink.port, connections=setup.connections, milter=milter, overrides=overrides
        ) as relay,
    ):
        yield Relay(relay, setup)
