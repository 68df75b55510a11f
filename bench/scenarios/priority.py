"""How soon a transactional message leaves, behind a newsletter for the same destination."""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import trio

from bench import VoidRun, network, workload
from bench.report import Row, Target, percentile, progress
from bench.scenarios import positive
from bench.systems import waybill
from rig.node import Account
from rig.postgres import Database
from rig.sender import Sender
from waybill_storage import keyring, messages
from waybill_storage.database import open_database
from waybill_storage.ids import new_id, parse_id

_DELIVERY_CONNECTIONS = 100  # ten for each domain, as by default
_DOMAIN = workload.DOMAINS[0]
_WARM_UP_MESSAGES = 200
_SPARE_PER_SAMPLE = 250  # so that the backlog is still whole at the last sample

# Copies of the only message there is, each with its header sealed for its own id.
_COPY = """
    with copies as (
        select * from unnest($1::uuid[], $2::bytea[]) as c (id, sealed)
    ), logged as (
        insert into messages (
            account, id, group_id, stream, sender, recipient, address, header_id, tags, metadata
        )
        select account, c.id, group_id, stream, sender, recipient, address, c.id, tags, metadata
        from messages, copies c
    ), headed as (
        insert into headers
        select account, group_id, c.id, smtputf8, eight_bit, c.sealed from headers, copies c
    ), begun as (
        insert into statuses (account, id, updated_at)
        select account, c.id, now() from statuses, copies c
    )
    insert into queue (account, id, due_at, since, size, priority, domain)
    select account, c.id, now(), now(), size, priority, domain from queue, copies c
"""


def add_options(parser: ArgumentParser) -> None:
    option = parser.add_argument
    option("--backlog", type=positive, default=100_000, metavar="N", help="newsletter messages")
    option("--samples", type=positive, default=20, metavar="N", help="transactional messages")


def obstacle(options: Namespace) -> str | None:
    return None


def run(options: Namespace) -> Iterator[Row]:
    with network.running() as net, waybill.running(net, _DELIVERY_CONNECTIONS) as system:
        data = system.node.directory / "data"
        database = Database(data / "postgres", "postgres")
        sender = Sender(system.node, Account("", "bench", system.key))
        count = options.backlog + _WARM_UP_MESSAGES + options.samples * _SPARE_PER_SAMPLE
        progress(f"Queueing {count:,} newsletter messages")
        _schedule_newsletter(sender)
        trio.run(_copy, database.url, (data / "secret").read_text().strip(), count)
        database.query("notify waybill, 'review'")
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


def _schedule_newsletter(sender: Sender) -> None:
    sender.request("POST", "/v1/streams", json={"slug": "news", "name": "News"}).raise_for_status()
    tomorrow = (datetime.now(UTC) + timedelta(days=1)).isoformat()
    draft = waybill.draft(f"reader@{_DOMAIN}") | {"stream": "news", "scheduledAt": tomorrow}
    sender.request("POST", "/v1/emails", json=draft).raise_for_status()


async def _copy(url: str, secret: str, count: int) -> None:
    async with open_database(url) as database:
        keys = await keyring.unlock(database, secret)
        ((account, id, group),) = await database.fetch("select account, id, group_id from messages")
        header = (await messages.sealed(database, account, id, group)).open(keys).header
        ids = [new_id() for _ in range(count)]
        sealed = [messages.seal_header(keys, id, header) for id in ids]
        await database.fetch(_COPY, ids, sealed, seconds=600)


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
