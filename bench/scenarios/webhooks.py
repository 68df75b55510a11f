"""What one endpoint for `delivered` costs in throughput, and its backlog at half of the peak."""

import json
import statistics
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import h11
import trio

from bench import VoidRun, http_load, network, workload
from bench.report import Row, Target, progress
from bench.scenarios import positive
from bench.sink import Sink
from bench.systems import Setup
from bench.systems.waybill import Waybill, running

_SETUP = Setup(connections=20)
_WARM_UP_MESSAGES = 300
_BATCH_SIZE = 100
_SAMPLE_SECONDS = 0.05
_STRAGGLER_SECONDS = 30
_BOUNDED = Target("<", 1)


def add_options(parser: ArgumentParser) -> None:
    option = parser.add_argument
    option("--messages", type=positive, default=1_500, metavar="N", help="in each flood")
    option("--runs", type=positive, default=3, metavar="N", help="for each median")
    option("--seconds", type=positive, default=15, metavar="N", help="of steady load")


def obstacle(options: Namespace) -> str | None:
    return None


def run(options: Namespace) -> Iterator[Row]:
    settings = {"webhooks": {"allow_networks": ["127.0.0.1/32"]}}
    with network.running() as net, running(net, _SETUP, settings=settings) as system:
        yield from trio.run(_measure, system, net.sink, options)


class _Receiver:
    """Answers 204, and counts each message once however often it is told of it."""

    def __init__(self) -> None:
        self.messages: set[str] = set()

    async def serve(self, stream: trio.SocketStream) -> None:
        http, body = h11.Connection(h11.SERVER), bytearray()
        with suppress(trio.BrokenResourceError, h11.RemoteProtocolError):
            while not isinstance(event := http.next_event(), h11.ConnectionClosed):
                if event is h11.NEED_DATA:
                    http.receive_data(await stream.receive_some())
                elif isinstance(event, h11.Data):
                    body += event.data
                elif isinstance(event, h11.EndOfMessage):
                    self.messages.add(json.loads(body)["data"]["message"]["id"])
                    body.clear()
                    reply = (h11.Response(status_code=204, headers=[]), h11.EndOfMessage())
                    await stream.send_all(b"".join(http.send(part) or b"" for part in reply))
                    http.start_next_cycle()

    async def await_count(self, expected: int) -> None:
        deadline = trio.current_time() + _STRAGGLER_SECONDS
        while len(self.messages) < expected and trio.current_time() < deadline:  # noqa: ASYNC110
            await trio.sleep(0.01)
        if len(self.messages) != expected:
            raise VoidRun(f"{expected} messages had webhooks for {len(self.messages)}")


@dataclass
class _Trial:
    system: Waybill
    sink: Sink
    receiver: _Receiver
    url: str

    @contextmanager
    def subscribed(self) -> Iterator[None]:
        node, key = self.system.node, self.system.key
        self.receiver.messages.clear()
        wanted = {"url": self.url, "eventTypes": ["delivered"]}
        endpoint = node.request("POST", "/v1/webhooks", key, json=wanted).raise_for_status().json()
        yield
        node.request("DELETE", f"/v1/webhooks/{endpoint['id']}", key).raise_for_status()

    async def settle(self) -> None:
        """Outcomes that are committed late must not reach the next endpoint."""
        await trio.to_thread.run_sync(self.system.check, self.sink.count())

    async def flood(self, messages: int, webhooks: int = 0) -> float:
        """Messages a second, to the last receipt or the last webhook, whichever is later."""
        submit, before = self.system.prepare(workload.spread(messages)), self.sink.count()
        began = time.perf_counter()
        await trio.to_thread.run_sync(submit)
        await trio.to_thread.run_sync(self.sink.await_count, before + messages)
        if webhooks:
            await self.receiver.await_count(webhooks)
        rate = messages / (time.perf_counter() - began)
        await self.settle()
        return rate

    async def hold(self, rate: float, seconds: int) -> tuple[float, list[int]]:
        """The rate at which mail was really delivered, and samples of the backlog."""
        batches, before = max(2, round(rate * seconds / _BATCH_SIZE)), self.sink.count()
        submit = self.system.prepare(workload.spread(_BATCH_SIZE))
        backlog: list[int] = []

        async def send(submit: Callable[[], None], due: float) -> None:
            await trio.to_thread.run_sync(submit)

        async def sample() -> None:
            while True:
                backlog.append(self.sink.count() - before - len(self.receiver.messages))
                await trio.sleep(_SAMPLE_SECONDS)

        messages, began = batches * _BATCH_SIZE, time.perf_counter()
        async with http_load.tasks() as nursery:
            nursery.start_soon(sample)
            await http_load.at_rate(rate / _BATCH_SIZE, [submit] * batches, send)
            await trio.to_thread.run_sync(self.sink.await_count, before + messages)
            nursery.cancel_scope.cancel()
        achieved = messages / (time.perf_counter() - began)
        await self.receiver.await_count(messages)
        await self.settle()
        return achieved, backlog


async def _measure(system: Waybill, sink: Sink, options: Namespace) -> list[Row]:
    receiver, without, with_one = _Receiver(), [], []
    listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
    url = f"http://127.0.0.1:{listeners[0].socket.getsockname()[1]}/"
    trial = _Trial(system, sink, receiver, url)
    async with http_load.tasks() as nursery:
        await nursery.start(trio.serve_listeners, receiver.serve, listeners)
        await trial.flood(_WARM_UP_MESSAGES)
        # They take turns, so that a slow spell of the machine falls on both.
        for _ in range(options.runs):
            without.append(await trial.flood(options.messages))
            with trial.subscribed():
                with_one.append(await trial.flood(options.messages, webhooks=options.messages))
            progress(f"{without[-1]:,.0f}/s without an endpoint, {with_one[-1]:,.0f}/s with one")
        peak, hooked = statistics.median(without), statistics.median(with_one)
        with trial.subscribed():
            achieved, backlog = await trial.hold(peak / 2, options.seconds)
        nursery.cancel_scope.cancel()

    thirds = [backlog[len(backlog) * n // 3 : len(backlog) * (n + 1) // 3] for n in range(3)]
    return [
        Row(f"No endpoint, median of {options.runs}", peak, "messages/s"),
        Row(f"One endpoint, to the last webhook, median of {options.runs}", hooked, "messages/s"),
        Row("With one endpoint over without", hooked / peak, "×"),
        Row("Steady load, offered", peak / 2, "messages/s"),
        Row("Steady load, delivered", achieved, "messages/s"),
        *(
            Row(f"Largest backlog, {name} third", max(samples, default=0), "webhooks")
            for name, samples in zip(("first", "second", "last"), thirds, strict=True)
        ),
        Row("Largest backlog, in seconds of load", max(backlog) / achieved, "s", _BOUNDED),
    ]
