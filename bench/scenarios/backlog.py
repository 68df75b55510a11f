"""Throughput, memory and start-up with a million messages waiting for dead or throttled domains."""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

from bench import network, processes
from bench.queueing import queue_newsletter
from bench.report import Row, Target, progress
from bench.scenarios import positive
from bench.scenarios.throughput import timed
from bench.systems import waybill

_DEAD = [f"dead{number}.example" for number in range(50)]
_THROTTLED = [f"throttled{number}.example" for number in range(50)]
_NOBODY = "127.0.0.3"
_WARM_UP_MESSAGES = 500


def add_options(parser: ArgumentParser) -> None:
    option = parser.add_argument
    option("--backlog", type=positive, default=1_000_000, metavar="N", help="waiting messages")
    option("--messages", type=positive, default=20_000, metavar="N", help="of other mail")
    option("--runs", type=positive, default=3, metavar="N", help="for each median")


def obstacle(options: Namespace) -> str | None:
    return None


def run(options: Namespace) -> Iterator[Row]:
    settings = {"destinations": {domain: {"max_rate": "1/m"} for domain in _THROTTLED}}
    with (
        network.running() as net,
        waybill.running(net, settings=settings) as clear,
        waybill.running(net, settings=settings) as burdened,
    ):
        for domain in _DEAD:
            net.dns.route(domain, _NOBODY)
        for domain in _THROTTLED:
            net.dns.route(domain, net.sample_sink.host)
        clear.node.stop()
        progress(f"Queueing {options.backlog:,} messages")
        queue_newsletter(burdened, options.backlog, _DEAD + _THROTTLED)
        # By turns, so that a slow spell of the machine falls on both.
        alone, beside = [], []
        for number in range(1, options.runs + 1):
            alone.append(_turn(clear, net, options.messages, number))
            beside.append(_turn(burdened, net, options.messages, number))
    without, with_it = (median(turn.rate for turn in turns) for turns in (alone, beside))
    yield Row("Still waiting at the end", beside[-1].waiting, "messages")
    yield Row("Other mail, without a backlog", without, "messages/s")
    yield Row("Other mail, beside the backlog", with_it, "messages/s")
    yield Row("Throughput kept", with_it / without, "×", Target(">=", 0.9))
    yield Row("Peak memory", max(turn.peak for turn in beside), "MB", Target("<", 300))
    yield Row("Slowest start", max(turn.start for turn in beside), "s", Target("<", 5))


class _Turn(NamedTuple):
    start: float
    rate: float
    peak: float
    waiting: int


def _turn(system: waybill.Waybill, net: network.Network, messages: int, number: int) -> _Turn:
    began = time.perf_counter()
    system.node.start()
    start = time.perf_counter() - began
    timed(system, net, _WARM_UP_MESSAGES)
    rate = timed(system, net, messages)
    system.check(number * (_WARM_UP_MESSAGES + messages))
    peak = processes.peak_megabytes(system.node.process.pid)
    waiting = system.database.value("select count(*) from queue")
    system.node.stop()
    progress(f"{waiting:,} waiting: {rate:,.0f}/s")
    return _Turn(start, rate, peak, waiting)
