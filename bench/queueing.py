"""Filling the queue by SQL, with copies of one message that was really accepted."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import trio

from bench import workload
from bench.systems import waybill
from waybill_storage.db import keyring
from waybill_storage.db.database import open_database
from waybill_storage.ids import new_id, parse_id
from waybill_storage.messages import messages

_AT_ONCE = 50_000
_WITH_CONTENT = 150_000  # the rest are due later than any that a run can send

# Each has its header sealed for its own id.
_COPY = """
    with copies as (
        select * from unnest($2::uuid[], $3::bytea[], $4::text[]) as c (id, sealed, domain)
    ), logged as (
        insert into messages (
            account, id, group_id, stream, sender, recipient, address, header_id, tags, metadata
        )
        select account, c.id, group_id, stream, sender, recipient, address, '', tags, metadata
        from messages m, copies c where m.account = $5 and m.id = $1
    ), headed as (
        insert into headers
        select account, group_id, c.id, smtputf8, eight_bit, c.sealed from headers h, copies c
        where h.account = $5 and h.group_id = $6 and h.id = $1 and c.sealed is not null
    ), begun as (
        insert into statuses (account, id, updated_at) select $5, id, now() from copies
    )
    insert into queue (account, id, due_at, since, size, priority, domain)
    select account, c.id, now(), now(), size, priority, c.domain
    from queue q, copies c where q.account = $5 and q.id = $1
"""


def queue_newsletter(system: waybill.Waybill, count: int, domains: Sequence[str]) -> None:
    """The node is stopped meanwhile, and left so."""
    node, tomorrow = system.node, (datetime.now(UTC) + timedelta(days=1)).isoformat()
    node.request("POST", "/v1/streams", system.key, json={"slug": "news", "name": "News"})
    draft = waybill.draft(f"a@{workload.DOMAINS[0]}") | {"stream": "news", "scheduledAt": tomorrow}
    sent = node.request("POST", "/v1/emails", system.key, json=draft).raise_for_status().json()
    secret = (node.directory / "data" / "secret").read_text().strip()
    node.kill()  # which, unlike a stop, leaves its database running
    trio.run(_copy, system.database.url, secret, sent["id"], count, domains)


async def _copy(url: str, secret: str, original: str, count: int, domains: Sequence[str]) -> None:
    async with open_database(url) as database:
        keys, id = await keyring.unlock(database, secret), parse_id("msg", original)
        account, group = await database.value(
            "select (account, group_id) from messages where id = $1", id
        )
        header = (await messages.sealed(database, account, id, group)).open(keys).header
        for start in range(0, count, _AT_ONCE):
            numbers = range(start, min(start + _AT_ONCE, count))
            ids = [new_id() for _ in numbers]
            sealed = [messages.seal_header(keys, id, header) for id in ids if start < _WITH_CONTENT]
            places = [domains[number % len(domains)] for number in numbers]
            await database.fetch(_COPY, id, ids, sealed, places, account, group, seconds=600)
        for tidying in ("truncate shifts", "update nodes set dead = true", "vacuum analyze queue"):
            await database.fetch(tidying, seconds=600)
