"""More than a node can take: a flood of batches, then many 10 MiB sends at once."""

import json
import os
from argparse import ArgumentParser, Namespace
from base64 import b64encode
from collections.abc import Iterator
from functools import partial

import trio

from bench import http_load, network, processes, workload
from bench.http_load import Reply
from bench.report import Row, Target
from bench.scenarios import positive
from bench.systems import waybill


def add_options(parser: ArgumentParser) -> None:
    option = parser.add_argument
    option("--batches", type=positive, default=200, metavar="N", help="of 100, all at once")
    option("--large", type=positive, default=100, metavar="N", help="10 MiB sends, all at once")


def obstacle(options: Namespace) -> str | None:
    return None


def run(options: Namespace) -> Iterator[Row]:
    batch = {"messages": [waybill.draft(to) for to in workload.recipients(workload.spread(100))]}
    file = {"filename": "scan.pdf", "content": b64encode(os.urandom(10 << 20)).decode()}
    large = waybill.draft(f"reader@{workload.DOMAINS[0]}") | {"attachments": [file]}
    floods = [
        ("Batches", "/v1/emails/batch", batch, options.batches),
        ("10 MiB sends", "/v1/emails", large, options.large),
    ]
    post_once = partial(http_load.post_all, retries=0)
    with network.running() as net, waybill.running(net) as system:
        acknowledged = 0
        for title, path, body, count in floods:
            bodies = [json.dumps(body).encode()] * count
            replies = trio.run(post_once, system.node.url + path, system.key, bodies, count)
            acknowledged += sum(map(_acknowledged, replies))
            net.sink.await_count(acknowledged)
            refused = sum(reply.status == 503 for reply in replies)
            yield Row(f"{title} accepted", count - refused, "requests")
            yield Row(f"{title} told to retry", refused, "requests", Target(">=", 1))
        system.check(acknowledged)
        peak = processes.peak_megabytes(system.node.process.pid)
        yield Row("Acknowledged, and received", acknowledged, "messages")
        yield Row("Peak memory", peak, "MB", Target("<", 1000))


def _acknowledged(reply: Reply) -> int:
    if reply.status == 503 and reply.retry_after:
        return 0
    return int(json.loads(reply.expect(202, "a send")).get("accepted", 1))
