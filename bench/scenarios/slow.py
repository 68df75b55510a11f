"""A slow Internet: thousands of TLS sessions open in one process, and the tail meanwhile."""

import signal
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

import trio

from bench import network, processes
from bench.report import Row, Target, percentile, progress
from bench.scenarios import positive
from bench.scenarios.tail import steady_load
from bench.systems import waybill
from rig.waiting import wait_for

_EACH = 5  # sessions for each domain
_DELAY_SECONDS = 2
_TAIL_RATE, _TAIL_MESSAGES = 20, 200


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--domains", type=positive, default=2000, metavar="N", help="with 5 each")


def obstacle(options: Namespace) -> str | None:
    return None


def run(options: Namespace) -> Iterator[Row]:
    sessions = options.domains * _EACH
    shares = {f"slow{number}.example": _EACH for number in range(options.domains)}
    settings = {"delivery": {"max_sessions": sessions + _TAIL_MESSAGES}}
    with network.running(_DELAY_SECONDS) as net, waybill.running(net, settings=settings) as system:
        for domain in shares:
            net.dns.route(domain, net.sink.host)
        began = time.perf_counter()
        system.prepare(shares)()
        progress(f"Waiting for {sessions:,} sessions to reach their final dot")
        wait_for(lambda: net.sink.count(b"held") >= sessions, "the sessions", 30 + sessions / 100)
        opened, held = time.perf_counter() - began, net.sink.count(b"held")
        _, delays = trio.run(steady_load, system, waybill.single_sends(_TAIL_MESSAGES), _TAIL_RATE)
        net.sink.process.send_signal(signal.SIGUSR1)
        net.sink.await_count(sessions + _TAIL_MESSAGES)
        system.check(sessions + _TAIL_MESSAGES)
        peak = processes.peak_megabytes(system.node.process.pid)
    yield Row("Sessions open at once", held, "sessions", Target(">=", 10_000))
    yield Row("Time to accept their mail and open them", opened, "s")
    yield Row("Peak memory", peak, "MB", Target("<", 1000))
    yield Row("Send to tail event, p99", percentile(delays, 99) * 1000, "ms", Target("<", 250))
