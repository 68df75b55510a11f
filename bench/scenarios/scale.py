"""Throughput and memory at ten times the messages, and what one message costs."""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

from bench import network, processes
from bench.report import Row, Target, progress
from bench.scenarios import positive
from bench.scenarios.throughput import timed
from bench.systems import waybill
from waybill_engine.mail import dkim

_WARM_UP_MESSAGES = 200


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--messages", type=positive, default=20_000, metavar="N", help="at first")


def obstacle(options: Namespace) -> str | None:
    return None


class _Run(NamedTuple):
    rate: float
    peak: float
    used: list[float]  # for each message, as in `_used`


def run(options: Namespace) -> Iterator[Row]:
    few, many = options.messages, 10 * options.messages
    # The short runs lie on both sides of the long one, in case the machine's speed drifts.
    *short, long, last = [_run(messages) for messages in (few, few, many, few)]
    rate = median(run.rate for run in (*short, last))
    peak = median(run.peak for run in (*short, last))
    loop, node, postgres, disk = long.used
    yield Row(f"{few:,} messages", rate, "messages/s")
    yield Row(f"{few:,} messages, peak memory", peak, "MB")
    yield Row(f"{many:,} messages", long.rate, "messages/s")
    yield Row(f"{many:,} messages, peak memory", long.peak, "MB")
    yield Row("Throughput at ten times", long.rate / rate, "×", Target(">=", 0.85))
    yield Row("Memory at ten times", long.peak / peak, "×", Target("<=", 1.15))
    yield Row("One RSA signature, alone", _signature_seconds() * 1000, "ms")
    yield Row("CPU a message, signing threads", (node - loop) * 1000, "ms")
    yield Row("CPU a message, Trio's thread", loop * 1000, "ms")
    yield Row("CPU a message, PostgreSQL", postgres * 1000, "ms")
    yield Row("Disk a message, without the WAL", disk, "bytes")


def _run(messages: int) -> _Run:
    with network.running() as net, waybill.running(net) as system:
        timed(system, net, _WARM_UP_MESSAGES)
        before = _used(system)
        rate = timed(system, net, messages)
        used = [(b - a) / messages for a, b in zip(before, _used(system), strict=True)]
        peak = processes.peak_megabytes(system.node.process.pid)
        system.check(messages + _WARM_UP_MESSAGES)
    progress(f"{messages:,} messages: {rate:,.0f}/s")
    return _Run(rate, peak, used)


def _used(system: waybill.Waybill) -> tuple[float, float, float, float]:
    pid, database = system.node.process.pid, system.database
    return (
        processes.cpu_seconds(pid, main_thread=True),
        processes.cpu_seconds(pid),
        system.cpu_seconds()["PostgreSQL"],
        database.value("select pg_database_size(current_database())"),
    )


def _signature_seconds() -> float:
    unsigned, began = dkim.PendingSignature(dkim.new_key(), b"", b"header"), time.perf_counter()
    for _ in range(500):
        unsigned.sign()
    return (time.perf_counter() - began) / 500
