"""How long a receipt takes on a long chain."""

import io
import json
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import trio

from bench import VoidRun, history, network
from bench.history import History
from bench.http_load import Client
from bench.report import Row, Target, percentile
from bench.scenarios import positive
from bench.systems import waybill
from rig.node import scratch_directory
from waybill_engine.proof import verify_file

_QUICK = Target("<", 100)


def add_options(parser: ArgumentParser) -> None:
    option = parser.add_argument
    option("--events", type=positive, default=3_000_000, metavar="N", help="in the chain")
    option("--requests", type=positive, default=200, metavar="N", help="for each kind of message")
    option("--data", type=Path, metavar="DIR", help="keep the loaded database here, for reuse")


def obstacle(options: Namespace) -> str | None:
    return None


def run(options: Namespace) -> Iterator[Row]:
    messages = options.events * 11 // 30  # nine in ten or more were delivered, with three events
    load = partial(history.load_one_account, with_events=messages)
    with scratch_directory() as scratch, network.running() as net:
        place = (options.data or scratch).absolute() / f"{options.events}-events"
        with history.running(place, net, messages, load) as stored:
            yield Row("chain", stored.database.value("select max(seq) from chain_heads"), "events")
            for name, times in trio.run(_time, stored, options.requests).items():
                yield Row(f"receipt of {name}, p50", percentile(times, 50), "ms")
                yield Row(f"receipt of {name}, p99", percentile(times, 99), "ms", _QUICK)


async def _time(stored: History, requests: int) -> dict[str, list[float]]:
    """A new message's receipt includes signing and indexing its events."""

    async def receipt(id: str) -> float:
        reply = await client.request(f"/v1/messages/{id}/receipt")
        result = verify_file.verify(io.StringIO(reply.expect(200, "a receipt").decode()))
        if not result.intact or result.message != id:
            raise VoidRun(f"the receipt of {id} does not verify: {result.problem}")
        return reply.seconds * 1000

    with closing(Client(stored.node.url, stored.manifest.key)) as client:
        old = [await receipt(id) for id in stored.sample(requests)]
        new = []
        for body in waybill.single_sends(requests):
            sent = (await client.request("/v1/emails", body)).expect(202, "a send")
            new.append(await receipt(json.loads(sent)["id"]))
    return {"an old message": old, "a new message": new}
