"""The Internet of one run: DNS, a sink for the timed mail, and a sink for a sample of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from bench import sink, workload
from bench.sink import Sink
from rig.dns_stub import DnsStub
from rig.postfix import free_port


@dataclass(frozen=True)
class Network:
    dns: DnsStub
    sink: Sink
    sample_sink: Sink  # apart, because keeping mail on disk would slow the timed part
    tls: bool


@contextmanager
def running(tls_delay: float | None = None) -> Iterator[Network]:
    port = free_port()
    with (
        DnsStub() as dns,
        sink.running("127.0.0.1", port, tls_delay=tls_delay) as counting,
        sink.running("127.0.0.2", port, keep=True) as keeping,
    ):
        for domain in workload.DOMAINS:
            dns.route(domain, counting.host)
        dns.route(workload.SAMPLE_DOMAIN, keeping.host)
        yield Network(dns, counting, keeping, tls_delay is not None)
