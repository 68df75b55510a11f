"""A year of mail spread over many accounts, with a backlog, for the operator's reads."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from bench import history
from bench.history import Manifest
from bench.report import progress
from rig.node import Node
from rig.postgres import Database
from rig.waiting import wait_for

ACCOUNTS = 1000
WAITING_SHARE = 20  # one message in this many is in the queue
EVERYONES_CUSTOMER = "olivia.smith0@inbox0.example"


def load(node: Node, database: Database, messages: int) -> Manifest:
    """Sizes follow a Zipf law. The manifest's key is an admin's."""
    until, key = datetime.now(UTC), node.create_operator("admin")
    whole = sum(1 / rank for rank in range(1, ACCOUNTS + 1))
    sizes = [int(messages / whole / rank) for rank in range(1, ACCOUNTS + 1)]
    sizes[0] += messages - sum(sizes)
    with history.loading(database) as (connection, rebuilds):
        connection.execute(Path(__file__).with_suffix(".sql").read_text("utf-8"))
        found = connection.execute("select pg_temp.store_accounts($1)", (ACCOUNTS,)).fetchall()
        for rank, ((number,), size) in enumerate(zip(found, sizes, strict=True), 1):
            if size:
                connection.execute(
                    "select pg_temp.store_messages($1, '{}', $2, 1, $3, $3, $4)",
                    (number, [f"tenant{number}.example.com"] * 3, size, until),
                )
            if rank.bit_count() == 1:
                progress(f"Loaded {sum(sizes[:rank]):,} of {messages:,} messages")
        connection.execute("select pg_temp.store_backlog($1)", (messages // WAITING_SHARE,))
        connection.execute("select pg_temp.store_actions($1)", (messages // 10,))
    with ThreadPoolExecutor() as threads:
        list(threads.map(partial(history.maintain, database), rebuilds))
    wait_for(lambda: not database.query("select from shifts limit 1"), "rollups", timeout=1200)
    history.maintain(database, "vacuum analyze", "checkpoint")
    return Manifest(key, found[0][0], [], until.isoformat())
