"""How soon a transactional message leaves, behind a newsletter for the same destination."""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from datetime import UTC, datetime

from bench import VoidRun, network, workload
from bench.queueing import queue_newsletter
from bench.report import Row, Target, percentile, progress
from bench.scenarios import positive
from bench.systems import Setup, waybill
from rig.node import Account
from rig.postgres import Database
from rig.sender import Sender
from waybill_storage.ids import parse_id

_SETUP = Setup(connections=100)  # ten for each domain, as by default
_DOMAIN = workload.DOMAINS[0]
_WARM_UP_MESSAGES = 200
_SPARE_PER_SAMPLE = 250  # so that the backlog is still whole at the last sample


def add_options(parser: ArgumentParser) -> None:
    option = parser.add_argument
    option("--backlog", type=positive, default=100_000, metavar="N", help="newsletter messages")
    option("--samples", type=positive, default=20, metavar="N", help="transactional messages")


def obstacle(options: Namespace) -> str | None:
    return None


def run(options: Namespace) -> Iterator[Row]:
    with network.running() as net, waybill.running(net, _SETUP) as system:
        database = system.database
        sender = Sender(system.node, Account("", "bench", system.key))
        count = options.backlog + _WARM_UP_MESSAGES + options.samples * _SPARE_PER_SAMPLE
        progress(f"Queueing {count:,} newsletter messages")
        queue_newsletter(system, count, [_DOMAIN])
        system.node.start()
        net.sink.await_count(_WARM_UP_MESSAGES)

        began, before = time.perf_counter(), net.sink.count()
        delays = [_delay(sender, database) for _ in range(options.samples)]
        rate = (net.sink.count() - before) / (time.perf_counter() - began)
        left = database.value("select count(*) from queue where due_at <= now()")
        if left < options.backlog:
            raise VoidRun(f"only {left} newsletter messages were left at the last sample")

    yield Row("Newsletter still queued at the end", left, "messages")
    yield Row("Deliveries meanwhile", rate, "messages/s")
    yield Row("Send to delivery, p50", percentile(delays, 50) * 1000, "ms")
    yield Row("Send to delivery, slowest", max(delays) * 1000, "ms", Target("<", 1000))


def _delay(sender: Sender, database: Database) -> float:
    """Seconds from the start of the request to the sink's reply to the final dot."""
    began = datetime.now(UTC)
    reply = sender.request("POST", "/v1/emails", json=waybill.draft(f"buyer@{_DOMAIN}"))
    id = reply.raise_for_status().json()["id"]
    if (status := sender.settled(id)["status"]) != "delivered":
        raise VoidRun(f"a transactional message ended as {status}")
    sql = "select delivered_at from statuses where id = $1"
    delivered: datetime = database.value(sql, parse_id("msg", id))
    return (delivered - began).total_seconds()
