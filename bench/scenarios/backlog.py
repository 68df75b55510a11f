"""Throughput, memory and start-up with a million messages waiting for dead or throttled domains."""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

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


def obstacle(options: Namespace) -> str | None:
    return None


def run(options: Namespace) -> Iterator[Row]:
    settings = {"destinations": {domain: {"max_rate": "1/m"} for domain in _THROTTLED}}
    with network.running() as net, waybill.running(net, settings=settings) as system:
        for domain in _DEAD:
            net.dns.route(domain, _NOBODY)
        for domain in _THROTTLED:
            net.dns.route(domain, net.sample_sink.host)
        timed(system, net, _WARM_UP_MESSAGES)
        alone = timed(system, net, options.messages)
        system.check(_WARM_UP_MESSAGES + options.messages)
        progress(f"Queueing {options.backlog:,} messages")
        queue_newsletter(system, options.backlog, _DEAD + _THROTTLED)
        began = time.perf_counter()
        system.node.start()
        started = time.perf_counter() - began
        timed(system, net, _WARM_UP_MESSAGES)
        beside = timed(system, net, options.messages)
        system.check(2 * (_WARM_UP_MESSAGES + options.messages))
        peak = processes.peak_megabytes(system.node.process.pid)
        waiting = system.database.value("select count(*) from queue")
    yield Row("Still waiting at the end", waiting, "messages")
    yield Row("Other mail, before", alone, "messages/s")
    yield Row("Other mail, beside the backlog", beside, "messages/s")
    yield Row("Throughput kept", beside / alone, "×", Target(">=", 0.9))
    yield Row("Peak memory", peak, "MB", Target("<", 300))
    yield Row("Start, until ready", started, "s", Target("<", 5))
