"""The time from request to receiver under light load, and what an idle node uses."""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import closing

import trio

from bench import VoidRun, http_load, network, processes
from bench.report import Row, Target, percentile
from bench.scenarios import positive
from bench.scenarios.throughput import timed
from bench.systems import waybill

_WARM_UP_MESSAGES = 20
_SETTLE_SECONDS = 11  # until connections are closed and the last events are signed


def add_options(parser: ArgumentParser) -> None:
    option = parser.add_argument
    option("--samples", type=positive, default=100, metavar="N", help="sends, ten a second")
    option("--seconds", type=positive, default=30, metavar="N", help="of idleness")


def obstacle(options: Namespace) -> str | None:
    return None


def run(options: Namespace) -> Iterator[Row]:
    with network.running() as net, waybill.running(net) as system:
        timed(system, net, _WARM_UP_MESSAGES)
        delays = trio.run(_delays, system, net, options.samples)
        system.check(_WARM_UP_MESSAGES + options.samples)
        time.sleep(_SETTLE_SECONDS)
        before = processes.cpu_seconds(system.node.process.pid)
        time.sleep(options.seconds)
        used = processes.cpu_seconds(system.node.process.pid) - before
    yield Row("Request to receiver, p50", percentile(delays, 50) * 1000, "ms", Target("<", 25))
    yield Row("Request to receiver, p99", percentile(delays, 99) * 1000, "ms")
    yield Row("An idle node", 100 * used / options.seconds, "% of a core", Target("<", 1))


async def _delays(system: waybill.Waybill, net: network.Network, samples: int) -> list[float]:
    delays = []
    with closing(http_load.Client(system.node.url, system.key)) as client:
        for body in waybill.single_sends(samples):
            before, began = net.sink.count(), time.perf_counter()
            (await client.request("/v1/emails", body)).expect(202, "a send")
            while net.sink.count() == before:
                if time.perf_counter() - began > 30:
                    raise VoidRun("a message never arrived")
                await trio.sleep(0.001)
            delays.append(time.perf_counter() - began)
            await trio.sleep(0.1)
    return delays
