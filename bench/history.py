"""A node whose database holds a year of mail, loaded in bulk and kept for the next run."""

import json
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import psycopg

from bench import VoidRun, workload
from bench.network import Network
from bench.report import progress
from bench.systems import waybill
from rig.node import Account, Node
from rig.postgres import Database
from rig.sender import Sender
from rig.waiting import wait_for
from waybill_storage.ids import parse_id, show_id

_DOMAINS = (workload.SENDER_DOMAIN, "news.example.com", "outlet.example.com")
_STREAMS = ("newsletter", "alerts")
_CHUNK = 10_000
_MESSAGES_WITH_EVENTS = 200_000  # or up to twice that; the rest would only slow the loading

# How to drop, and how to restore, the indexes that are quicker built at the end.
_COSTLY_INDEXES = """
    select 'drop index ' || indexrelid::regclass, pg_get_indexdef(indexrelid)
    from pg_index where indrelid = 'messages'::regclass and not indisunique
    union all
    select 'alter table labels drop constraint ' || conname,
           format('alter table labels add constraint %s %s', conname, pg_get_constraintdef(oid))
    from pg_constraint where conrelid = 'labels'::regclass and contype = 'p'
"""


@dataclass(frozen=True)
class Manifest:
    """Written last, so it also says that the loading finished."""

    key: str
    account: int
    domains: list[str]  # ids, the busiest first
    until: str


@dataclass(frozen=True)
class History:
    node: Node
    database: Database
    manifest: Manifest

    def sample(self, count: int) -> list[str]:
        """Ids of loaded messages that have events, and are too old to have bodies."""
        rows = self.database.query(
            """
            select e.message from chain_heads h, generate_series(1, $2::integer * 2) n,
            lateral (select message, at from events
                     where account = h.account and seq = h.seq * n / ($2 * 2) offset 0) e
            where h.account = $1 and e.message is not null
              and e.at < $3::timestamptz - interval '32d'
            order by random() limit $2
            """,
            *(self.manifest.account, count, datetime.fromisoformat(self.manifest.until)),
        )
        return [show_id("msg", message) for (message,) in rows]


@contextmanager
def running(
    directory: Path,
    network: Network,
    messages: int,
    load: Callable[[Node, Database, int], Manifest],
) -> Iterator[History]:
    file = directory / "manifest.json"
    if directory.exists() and not file.exists():
        raise VoidRun(f"{directory} is not a finished load; remove it")
    with Node(directory, network.dns, {"delivery": {"port": network.sink.port}}) as node:
        database = Database(directory.absolute() / "data" / "postgres", "postgres")
        try:
            if not file.exists():
                file.write_text(json.dumps(asdict(load(node, database, messages))))
            yield History(node, database, Manifest(**json.loads(file.read_text())))
        except Exception as error:
            error.add_note(f"The end of Waybill's log:\n{node.log[-3000:]}")
            raise


def load_one_account(
    node: Node, database: Database, messages: int, with_events: int = _MESSAGES_WITH_EVENTS
) -> Manifest:
    until = datetime.now(UTC)
    account = node.create_account("bench")
    number = database.value("select number from accounts where name = $1", account.name)
    domains = [node.verify_domain(account, name)["id"] for name in _DOMAINS]
    sender = Sender(node, account)
    for slug in _STREAMS:
        sender.request("POST", "/v1/streams", json={"slug": slug, "name": slug}).raise_for_status()
    sent = sender.request("POST", "/v1/emails", json=waybill.draft(f"model@{workload.DOMAINS[0]}"))
    model = sender.after(sent.raise_for_status().json()["id"], "delivered")["id"]

    manifest = Manifest(account.key, number, domains, until.isoformat())
    _fill(database, account, manifest, model, messages, max(1, messages // with_events))
    wait_for(lambda: not database.query("select from shifts limit 1"), "rollups", timeout=600)
    signed = (
        "select (select last_seq from event_index where account = $1 and level = 0) >= seq"
        " from chain_heads where account = $1"
    )
    wait_for(lambda: database.value(signed, number), "the chain to be signed", timeout=600)
    # What autovacuum would have done in the course of the year.
    maintain(database, "vacuum analyze", "checkpoint")
    return manifest


@contextmanager
def loading(database: Database) -> Iterator[tuple[psycopg.Connection[Any], list[str]]]:
    """Give a connection that has history.sql, and the statements that rebuild what is dropped."""
    with database.connect() as connection:
        connection.execute(
            "set synchronous_commit = off; set work_mem = '128MB'; set jit = off;"
            "set check_function_bodies = off; select setseed(0);"
            + Path(__file__).with_suffix(".sql").read_text("utf-8")
        )
        rebuilds = []
        for drop, rebuild in connection.execute(_COSTLY_INDEXES).fetchall():
            connection.execute(drop)
            rebuilds.append(rebuild)
        yield connection, rebuilds


def _fill(
    database: Database, account: Account, manifest: Manifest, model: str, messages: int, stride: int
) -> None:
    domains = [parse_id("dom", id) for id in manifest.domains]
    until = datetime.fromisoformat(manifest.until)
    with loading(database) as (connection, rebuilds):
        for low in range(1, messages + 1, _CHUNK):
            high = min(low + _CHUNK - 1, messages)
            with connection.transaction():
                connection.execute(
                    "select pg_temp.store_messages($1, $2, $3, $4, $5, $6, $7)",
                    (manifest.account, domains, list(_DOMAINS), low, high, messages, until),
                )
                connection.execute(
                    "select pg_temp.store_events($1, $2, $3, $4)",
                    (manifest.account, account.id, parse_id("msg", model), stride),
                )
            if high % (10 * _CHUNK) == 0 or high == messages:
                progress(f"Loaded {high:,} of {messages:,} messages")
    with ThreadPoolExecutor() as threads:
        list(threads.map(partial(maintain, database), rebuilds))


def maintain(database: Database, *statements: str) -> None:
    """With no limit on time, unlike `Database.query`."""
    with database.connect() as connection:
        for statement in ("set maintenance_work_mem = '256MB'", *statements):
            connection.execute(statement)
