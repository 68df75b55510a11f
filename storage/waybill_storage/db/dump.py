"""Copying all of Waybill's rows out of a database, and into an empty one.

A dump has only rows. The migrations rebuild the schema, so it loads into any version of PostgreSQL,
and needs no client program that is as new as the server.
"""

import re
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import NamedTuple

from waybill_storage.db import migrate
from waybill_storage.db.connection import Connection, Statements
from waybill_storage.db.database import SNAPSHOT, Database
from waybill_storage.db.errors import StorageError

_NO_TIME_LIMIT = (
    "set local idle_in_transaction_session_timeout = 0; set local statement_timeout = 0"
)
_NUMBERED = {"accounts": "number", "holds": "id"}


class Layout(NamedTuple):
    schema: int
    last_numbers: dict[str, int | None]  # a deleted account's number must not be given again

    @property
    def tables(self) -> list[str]:
        """In the order of their creation, so each comes after those that it refers to."""
        scripts = (sql for number, sql in migrate.migrations().items() if number <= self.schema)
        return [name for sql in scripts for name in re.findall(r"^create table (\w+)", sql, re.M)]


@asynccontextmanager
async def snapshot(database: Database) -> AsyncIterator[tuple[Connection, Layout]]:
    """Hold one view of the database, as it is. Nothing is migrated, and no writer waits."""
    async with database.transaction(SNAPSHOT) as connection:
        await connection.script(f"{_NO_TIME_LIMIT}; set local enable_seqscan = on")
        if not (schema := await _schema_of(connection)):
            raise StorageError("this database holds no Waybill data")
        _check_known(schema, "the database")
        last_numbers = {
            table: await connection.value(
                "select pg_sequence_last_value(pg_get_serial_sequence($1, $2))", table, column
            )
            for table, column in _NUMBERED.items()
        }
        layout = Layout(schema, last_numbers)
        await connection.script(f"lock table {', '.join(layout.tables)} in access share mode")
        yield connection, layout


def rows_of(connection: Connection, table: str) -> AsyncIterator[bytes]:
    return connection.copy_out(f"copy {table} to stdout (format binary)")


@asynccontextmanager
async def loading(database: Database, layout: Layout) -> AsyncIterator[Connection]:
    """Prepare an empty database for `load`. Leaving the block commits all of it, or nothing."""
    _check_known(layout.schema, "the backup")
    async with database.transaction() as connection:
        await connection.script(_NO_TIME_LIMIT)
        await migrate.take_turn(connection)
        await _check_empty(connection, layout)
        await migrate.apply_missing(connection, layout.schema)
        for table in layout.tables:  # a migration may have put in a first row
            await connection.script(
                f"alter table {table} disable trigger user; delete from {table}"
            )
        yield connection


async def load(connection: Connection, table: str, pieces: Iterable[bytes]) -> None:
    """Fill a table. Its plain indexes are built afterwards, which is much quicker."""
    indexes = await connection.fetch(
        """
        select indexrelid::regclass::text, pg_get_indexdef(indexrelid) from pg_index
        where indrelid = $1::text::regclass and not indisunique
        """,
        table,
    )
    for name, _ in indexes:
        await connection.script(f"drop index {name}")
    await connection.copy_in(f"copy {table} from stdin (format binary)", pieces)
    for sql in (*(definition for _, definition in indexes), f"analyze {table}"):
        await connection.script(sql, migrate.TIMEOUT_SECONDS)
    await connection.script(f"alter table {table} enable trigger user")


async def finish_loading(connection: Connection, layout: Layout) -> None:
    """Bring the loaded data up to today's schema. Call it inside `loading`."""
    for table, column in _NUMBERED.items():
        if last := layout.last_numbers.get(table):
            sql = "select setval(pg_get_serial_sequence($1, $2), $3)"
            await connection.fetch(sql, table, column, last)
    await migrate.apply_missing(connection)


async def _schema_of(database: Statements) -> int:
    if await database.value("select to_regclass('migrations') is null"):
        return 0
    schema: int = await database.value("select coalesce(max(number), 0) from migrations")
    return schema


def _check_known(schema: int, whose: str) -> None:
    if schema > max(migrate.migrations()):
        raise StorageError(f"{whose} has schema {schema}, of a later release; use that release")


async def _check_empty(connection: Connection, layout: Layout) -> None:
    advice = "Name an empty one in database_url, or move data_dir/postgres aside"
    schema = await _schema_of(connection)
    for table in {"accounts", "keyring", "operators"} & {*Layout(schema, {}).tables}:
        await connection.script(f"lock table {table}")
        if await connection.value(f"select exists (select from {table})"):
            raise StorageError(
                f"the database holds data, which a restore never overwrites. {advice}"
            )
    if schema > layout.schema:
        raise StorageError(f"the database is migrated past the backup's schema. {advice}")
