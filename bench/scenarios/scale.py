"""Throughput and memory at ten times the messages, and what one message costs."""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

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


def run(options: Namespace) -> Iterator[Row]:
    rates, peaks = [], []
    for messages in (options.messages, 10 * options.messages):
        with network.running() as net, waybill.running(net) as system:
            timed(system, net, _WARM_UP_MESSAGES)
            before = _used(system)
            rates.append(timed(system, net, messages))
            loop, node, postgres, disk = (b - a for a, b in zip(before, _used(system), strict=True))
            peaks.append(processes.peak_megabytes(system.node.process.pid))
            system.check(messages + _WARM_UP_MESSAGES)
        progress(f"{messages:,} messages: {rates[-1]:,.0f}/s")
        yield Row(f"{messages:,} messages", rates[-1], "messages/s")
        yield Row(f"{messages:,} messages, peak memory", peaks[-1], "MB")
    yield Row("Throughput at ten times", rates[1] / rates[0], "×", Target(">=", 0.85))
    yield Row("Memory at ten times", peaks[1] / peaks[0], "×", Target("<=", 1.15))
    yield Row("One RSA signature, alone", _signature_seconds() * 1000, "ms")
    yield Row("CPU a message, signing threads", (node - loop) / messages * 1000, "ms")
    yield Row("CPU a message, Trio's thread", loop / messages * 1000, "ms")
    yield Row("CPU a message, PostgreSQL", postgres / messages * 1000, "ms")
    yield Row("Disk a message, without the WAL", disk / messages, "bytes")


def _used(system: waybill.Waybill) -> tuple[float, float, float, float]:
    pid, database = system.node.process.pid, system.database
    postmaster = int(database.value("select pg_read_file('postmaster.pid')").split()[0])
    return (
        processes.cpu_seconds(pid, main_thread=True),
        processes.cpu_seconds(pid),
        processes.family_cpu_seconds(postmaster),
        database.value("select pg_database_size(current_database())"),
    )


def _signature_seconds() -> float:
    unsigned, began = dkim.Unsigned(dkim.new_key(), b"", b"header"), time.perf_counter()
    for _ in range(500):
        unsigned.sign()
    return (time.perf_counter() - began) / 500
