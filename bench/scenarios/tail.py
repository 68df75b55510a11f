"""The time from a send to its `accepted` event on the live tail, at half of the peak load."""

import json
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import closing

import trio

from bench import VoidRun, http_load, network
from bench.http_load import Client, Exchange
from bench.report import Row, Target, percentile, progress
from bench.scenarios import positive
from bench.systems import Setup, waybill

_SETUP = Setup(connections=20)
_HTTP_CONNECTIONS = 32
_WARM_UP_MESSAGES = 100
_STRAGGLER_SECONDS = 30


def add_options(parser: ArgumentParser) -> None:
    option = parser.add_argument
    option("--peak-messages", type=positive, default=2_000, metavar="N", help="to find the peak")
    option("--seconds", type=positive, default=15, metavar="N", help="of steady load")
    option("--rate", type=positive, metavar="N", help="sends a second, in place of half the peak")


def obstacle(options: Namespace) -> str | None:
    return None


def run(options: Namespace) -> Iterator[Row]:
    with network.running() as net, waybill.running(net, _SETUP) as system:
        _flood(system, net, _WARM_UP_MESSAGES)
        peak, delivered = _flood(system, net, options.peak_messages)
        earlier = _WARM_UP_MESSAGES + options.peak_messages
        system.check(earlier)

        rate = options.rate or peak / 2
        progress(f"The peak is {peak:,.0f}/s; sending {rate:,.0f}/s for {options.seconds} s")
        bodies = waybill.single_sends(max(1, round(rate * options.seconds)))
        replies, delays = trio.run(steady_load, system, bodies, rate)
        net.sink.await_count(earlier + len(bodies))
        system.check(earlier + len(bodies))

    yield Row("Peak of single sends, to the last reply", peak, "messages/s")
    yield Row("Peak of single sends, to the last receipt", delivered, "messages/s")
    yield Row("Steady load", rate, "messages/s")
    yield Row("Send to reply, p50", percentile(replies, 50) * 1000, "ms")
    yield Row("Send to reply, p99", percentile(replies, 99) * 1000, "ms")
    yield Row("Send to tail event, p50", percentile(delays, 50) * 1000, "ms")
    yield Row("Send to tail event, p99", percentile(delays, 99) * 1000, "ms", Target("<", 100))


def _flood(system: waybill.Waybill, net: network.Network, messages: int) -> tuple[float, float]:
    """Messages accepted a second, and messages delivered a second."""
    bodies, before = waybill.single_sends(messages), net.sink.count()
    url = f"{system.node.url}/v1/emails"
    began = time.perf_counter()
    replies = trio.run(http_load.post_all, url, system.key, bodies, _HTTP_CONNECTIONS)
    accepted = time.perf_counter()
    for reply in replies:
        reply.expect(202, "a send")
    net.sink.await_count(before + messages)
    return messages / (accepted - began), messages / (time.perf_counter() - began)


async def steady_load(
    system: waybill.Waybill, bodies: list[bytes], rate: float
) -> tuple[list[float], list[float]]:
    """For each send, the seconds to its reply and the seconds to its event."""
    due_at: dict[str, float] = {}
    seen_at: dict[str, float] = {}
    replies: list[float] = []

    async def send(body: bytes, due: float) -> None:
        reply = await client.request("/v1/emails", body, due)
        due_at[json.loads(reply.expect(202, "a send"))["id"]] = due
        replies.append(reply.seconds)

    with closing(Client(system.node.url, system.key)) as client:
        tail = await client.connect()
        async with tail.stream, http_load.tasks() as nursery:
            await nursery.start(_follow, tail, seen_at, len(bodies))
            await http_load.at_rate(rate, bodies, send)
            nursery.cancel_scope.deadline = trio.current_time() + _STRAGGLER_SECONDS
    if missing := due_at.keys() - seen_at.keys():
        raise VoidRun(f"{len(missing)} of {len(bodies)} sends never showed on the tail")
    return replies, [seen_at[id] - due for id, due in due_at.items()]


async def _follow(
    tail: Exchange, seen_at: dict[str, float], expected: int, task_status: trio.TaskStatus[None]
) -> None:
    """Read the tail with no filter, so that it also carries every attempt and delivery."""
    if (status := await tail.ask("/v1/messages/tail?replay=0")) != 200:
        raise VoidRun(f"the tail got {status}")
    rest = b""
    while len(seen_at) < expected:
        if not (chunk := await tail.read()):
            raise VoidRun("the tail was closed")
        now = time.perf_counter()
        *frames, rest = (rest + chunk).split(b"\n\n")
        for frame in frames:
            fields = dict(line.partition(b": ")[::2] for line in frame.splitlines())
            if fields.get(b"event") == b"ready":
                task_status.started()
            elif fields.get(b"event") == b"message":
                event = json.loads(fields[b"data"])
                if event["type"] == "accepted":
                    seen_at[event["message"]["id"]] = now
