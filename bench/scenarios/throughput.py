"""Signed 10 KB messages a second, first submission to last receipt, beside Postfix."""

import statistics
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import dkim

from bench import VoidRun, network, profiler, workload
from bench.report import Row, Target, progress
from bench.scenarios import positive
from bench.systems import Starter, System, postfix, waybill
from rig import opendkim

_TITLES = {"waybill": "Waybill", "postfix": "Postfix with OpenDKIM"}
_LEAD = Target(">=", 2)
_SAMPLE_SIZE = 10


def add_options(parser: ArgumentParser) -> None:
    option = parser.add_argument
    option("--messages", type=positive, default=20_000, metavar="N", help="in each run")
    option("--runs", type=positive, default=3, metavar="N", help="for each median")
    option("--systems", nargs="+", choices=_TITLES, default=list(_TITLES), help="to measure")
    option(
        "--connections",
        nargs="+",
        type=_connections,
        default=(20, 100),
        metavar="N",
        help="delivery connections in all; each system's best counts",
    )
    option(
        "--profile",
        type=Path,
        metavar="FILE",
        help="py-spy's record of Waybill's last run: .svg, .json (speedscope) or collapsed stacks",
    )


def _connections(text: str) -> int:
    if positive(text) % len(workload.DOMAINS):
        raise ArgumentTypeError(f"{len(workload.DOMAINS)} domains cannot share {text}")
    return int(text)


def obstacle(options: Namespace) -> str | None:
    if "postfix" in options.systems and (reason := opendkim.why_unavailable()):
        return f"{reason}; `--systems waybill` runs without a peer"
    return profiler.why_unavailable() if options.profile else None


def run(options: Namespace) -> Iterator[Row]:
    starters: dict[str, Starter] = {
        "waybill": partial(waybill.running, profile=options.profile),
        "postfix": postfix.running,
    }
    rates: dict[tuple[str, int], list[float]] = defaultdict(list)
    # The systems take turns, so that a slow spell of the machine falls on all of them.
    for _ in range(options.runs):
        for connections in options.connections:
            for system in options.systems:
                rate = _rate(starters[system], connections, options.messages)
                progress(f"{_TITLES[system]}, {connections} connections: {rate:,.0f}/s")
                rates[system, connections].append(rate)

    best: dict[str, float] = defaultdict(float)
    for (system, connections), each in rates.items():
        median = statistics.median(each)
        best[system] = max(best[system], median)
        measure = f"{_TITLES[system]}, {connections} connections, median of {len(each)}"
        yield Row(measure, median, "messages/s")
    if best.keys() == _TITLES.keys():
        yield Row("Waybill's best over its peer's", best["waybill"] / best["postfix"], "×", _LEAD)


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
