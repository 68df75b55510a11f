"""Plans are kept while tables grow, so the busy queries must have no bad one to choose."""

import pytest

from waybill_engine.delivery import ledger_entries
from waybill_storage.db.database import Arguments

ID = "'00000000-0000-0000-0000-000000000001'"
CHANGE = "uuid int uuid text text timestamptz uuid int smallint text float8 boolean"
KEYS = {
    "messages": f"id = {ID}",
    "statuses": f"id = {ID}",
    "queue": f"id = {ID}",
    "events": "seq = 1",
    "suppressions": "address = 'a@example.org' and stream in ('', 'news')",
    "idempotency_keys": "key = 'k'",
    "deliveries": f"id = {ID} and endpoint = {ID}",
}


async def test_a_new_database_finds_rows_by_their_keys(open_books):
    async with open_books() as books:
        await books.accept()
        strays = {}
        for table, key in KEYS.items():
            query = f"explain (format yaml) select * from {table} where account = 1 and {key}"
            if f"{table}_pkey" not in (plan := await books.database.value(query)):
                strays[table] = plan
        assert strays == {}


@pytest.mark.parametrize(
    "statement",
    [
        "select apply_usual_changes(array(select row(c.*)::status_change from {} c))",
        "select apply_change(row(c.*)::status_change) from {} c",
    ],
)
async def test_a_change_does_not_walk_its_nodes_claims(open_books, statement):
    """Beside a backlog claims look rare to the planner, and their index like the shortest way."""
    async with open_books() as books:
        ids = [await books.accept() for _ in range(5)]
        await books.database.fetch(
            """
            insert into queue (account, id, due_at, since, size, priority, domain)
            select $1, gen_random_uuid(), now() + '1 day', now(), 1, 0, 'dead.example'
            from generate_series(1, 50000)
            """,
            books.account_ref.number,
        )
        await books.database.fetch("analyze queue")
        node = await books.claim()
        attempts = [ledger_entries.AttemptId(books.account_ref, id, node, 1) for id in ids]
        changes = [ledger_entries.attempted(attempt, {}).changes[0] for attempt in attempts]
        scans = "select pg_stat_get_xact_numscans('queue_by_node'::regclass)"
        async with books.database.transaction() as transaction:
            before = await transaction.value(scans)
            bind = Arguments()
            await transaction.fetch(statement.format(bind.rows(changes, CHANGE)), *bind)
            assert await transaction.value(scans) == before
            assert await transaction.value("select count(*) from statuses where attempts = 1") == 5
