"""The pool and its connections: values, errors, cancellation and notifications."""

from datetime import UTC, datetime
from uuid import uuid4

import pytest
import trio
from structlog.testing import capture_logs

from rig.postgres import Proxy
from rig.waiting import TIMEOUT
from waybill_storage.db import connection
from waybill_storage.db.database import Arguments, open_database
from waybill_storage.db.errors import StorageError, Unavailable
from waybill_storage.db.notifications import Notifications

OTHERS = "from pg_stat_activity where datname = current_database() and pid <> pg_backend_pid()"


@pytest.fixture
async def pool(database):
    async with open_database(database.url) as opened:
        yield opened


async def until(probe):
    with trio.fail_after(TIMEOUT):
        while not probe():  # noqa: ASYNC110
            await trio.sleep(0.02)


async def test_values_come_back_as_they_went(pool):
    rows = [(uuid4(), "Größe '\\{,}", b"\0\xff" * 2_000_000, datetime.now(UTC)), (None,) * 4]
    bind = Arguments()
    sql = f"select * from {bind.rows(rows, 'uuid text bytea timestamptz')}"
    assert await pool.fetch(sql, *bind) == rows


@pytest.mark.parametrize(
    ("type", "value"),
    [
        ("text", "secret\0"),
        ("text", "secret\ud800"),
        ("integer", 2**31),
        ("uuid", "secret"),
        ("float8", 10**400),
    ],
)
async def test_a_bad_value_is_refused_for_good_and_not_quoted(pool, type, value):
    with pytest.raises(StorageError) as raised:
        await pool.fetch(f"select $1::{type}", value)
    assert not isinstance(raised.value, Unavailable)
    assert "secret" not in str(raised.value)


async def test_a_cancelled_statement_stops_and_its_transaction_rolls_back(pool, database):
    await pool.fetch("create table t (n integer)")

    async def write_and_hang():
        async with pool.transaction() as transaction:
            await transaction.fetch("insert into t values (1)")
            await transaction.fetch("select pg_sleep(600)", seconds=600)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(write_and_hang)
        await until(lambda: database.query(f"select {OTHERS} and wait_event = 'PgSleep'"))
        nursery.cancel_scope.cancel()
    await until(lambda: not database.query(f"select {OTHERS}"))
    assert await pool.value("select count(*) from t") == 0


async def test_no_statement_gets_the_answer_to_one_that_timed_out(pool):
    single = await pool.connect()
    with pytest.raises(Unavailable, match="did not answer"):
        await single.fetch("select 'late', pg_sleep(600)", seconds=0.05)
    with pytest.raises(Unavailable):
        await single.fetch("select 'next'")
    with pytest.raises(Unavailable):
        await single.script("select 'next'")


async def test_an_idle_connection_that_the_server_closed_is_replaced(pool, database):
    first = await pool.value("select pg_backend_pid()")
    database.query(f"select pg_terminate_backend(pid, 10000) {OTHERS}")
    assert await pool.value("select pg_backend_pid()") != first


async def test_a_statement_that_a_migration_changed_works_when_it_is_retried(pool, database):
    database.query("create table t as select 1 as a")
    assert await pool.fetch("select * from t") == [(1,)]
    database.query("alter table t add b integer")
    with pytest.raises(Unavailable):
        await pool.fetch("select * from t")
    assert await pool.fetch("select * from t") == [(1, None)]


async def test_prepared_statements_do_not_pile_up(pool):
    for number in range(2 * connection.MAX_PREPARED + 10):
        assert await pool.value(f"select {number} + $1", 1) == number + 1
    assert await pool.value("select count(*) from pg_prepared_statements") <= 200


async def test_subscribers_hear_everything_or_are_told_that_they_may_not_have(database):
    heard = []
    with Proxy(database) as proxy, capture_logs() as logs:
        async with open_database(proxy.url) as pool, trio.open_nursery() as nursery:
            notifications = Notifications(pool)
            notifications.subscribe("topic", lambda rest: rest == "1" and 1 / 0)
            notifications.subscribe("topic", heard.append)
            await nursery.start(notifications.run)
            database.query(
                "select pg_notify('waybill', 'topic ' || n) from generate_series(1, 500) n"
            )
            await until(lambda: len(heard) == 501)
            with proxy.outage():
                await until(lambda: not notifications.connected)
            await until(lambda: notifications.connected)
            database.query("notify waybill, 'topic again'")
            await until(lambda: len(heard) == 504)
            nursery.cancel_scope.cancel()
    assert heard == [None, *map(str, range(1, 501)), None, None, "again"]
    assert [log["event"] for log in logs if log["log_level"] == "error"] == ["notification.failed"]
