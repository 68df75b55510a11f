"""Messages a second, from the first submission to the last receipt."""

import statistics
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import dkim

from bench import VoidRun, network, workload
from bench.systems import Starter, System

CONNECTIONS = (20, 100)
TARGET_RATIO = 2

_SAMPLE_SIZE = 10


@dataclass(frozen=True)
class Run:
    system: str
    connections: int
    rate: float


def measure(
    systems: Mapping[str, Starter], messages: int, runs: int, widths: Sequence[int]
) -> Iterator[Run]:
    """The systems take turns, so that a slow spell of the machine falls on all of them."""
    for _ in range(runs):
        for connections in widths:
            for name, start in systems.items():
                yield Run(name, connections, _rate(start, connections, messages))


def medians(runs: Iterable[Run]) -> dict[str, dict[int, float]]:
    """The median rate, by system and number of connections."""
    rates: dict[str, dict[int, list[float]]] = {}
    for run in runs:
        rates.setdefault(run.system, {}).setdefault(run.connections, []).append(run.rate)
    return {
        system: {connections: statistics.median(each) for connections, each in widths.items()}
        for system, widths in rates.items()
    }


def _rate(start: Starter, connections: int, messages: int) -> float:
    with network.running() as net, start(net, connections) as system:
        submit = system.prepare(workload.spread(messages))
        began = time.perf_counter()
        submit()
        net.sink.await_count(messages)
        seconds = time.perf_counter() - began

        _check_work(system, net, messages)
    return messages / seconds


def _check_work(system: System, net: network.Network, messages: int) -> None:
    system.prepare({workload.SAMPLE_DOMAIN: _SAMPLE_SIZE})()
    net.sample_sink.await_count(_SAMPLE_SIZE)
    system.check(messages + _SAMPLE_SIZE)
    if (received := net.sink.count()) != messages:
        raise VoidRun(f"{messages} messages were submitted, and {received} received")

    def published(name: bytes, timeout: float) -> bytes | None:
        return net.dns.txt(name.decode())

    signed = sum(
        dkim.verify(message, dnsfunc=published, minkey=2048) for message in net.sample_sink.kept()
    )
    if signed != _SAMPLE_SIZE:
        raise VoidRun(f"{signed} of {_SAMPLE_SIZE} sampled messages have a valid signature")
