"""A steady rate of sends to your own deployment, with the test key in WAYBILL_API_KEY."""

import json
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import closing

import trio

from bench import VoidRun, http_load, workload
from bench.report import Row, Target, percentile
from bench.scenarios import positive
from bench.systems import waybill


def add_options(parser: ArgumentParser) -> None:
    option = parser.add_argument
    option("url", help="such as http://127.0.0.1:8025")
    option("--rate", type=positive, default=50, metavar="N", help="sends a second")
    option("--seconds", type=positive, default=30, metavar="N", help="of load")


def obstacle(options: Namespace) -> str | None:
    if os.environ.get("WAYBILL_API_KEY", "").startswith("wb_test_"):
        return None
    return "set WAYBILL_API_KEY to a test account's key, whose mail goes only to the simulator"


def run(options: Namespace) -> Iterator[Row]:
    try:
        replies = trio.run(_send, options)
    except* OSError:
        raise VoidRun(f"{options.url} cannot be reached") from None
    accepted = [reply.seconds * 1000 for reply in replies if reply.status == 202]
    if not accepted:
        replies[0].expect(202, "every send")
    yield Row("Accepted", len(accepted), "requests")
    yield Row("Refused", len(replies) - len(accepted), "requests", Target("<=", 0))
    for percent in (50, 99):
        yield Row(f"Send to reply, p{percent}", percentile(accepted, percent), "ms")


async def _send(options: Namespace) -> list[http_load.Reply]:
    replies = []

    async def send(number: int, due: float) -> None:
        body = json.dumps(waybill.draft(f"{number}reader@{workload.DOMAINS[0]}")).encode()
        replies.append(await client.request("/v1/emails", body, due))

    with closing(http_load.Client(options.url, os.environ["WAYBILL_API_KEY"].strip())) as client:
        await http_load.at_rate(options.rate, range(options.rate * options.seconds), send)
    return replies
