"""Bring the schema up to date from the numbered files in migrations/."""

import math
from importlib.resources import files

import structlog
import trio

from waybill_storage.db.connection import Connection
from waybill_storage.db.database import Database
from waybill_storage.db.embedded import MIN_VERSION
from waybill_storage.db.errors import LockConflict, StorageError

log = structlog.get_logger()

TIMEOUT_SECONDS = 24 * 3600  # an index over a large table takes as long as it takes
LOCK_SECONDS = 0.5  # less than PostgreSQL takes to look for a deadlock
TRIES = 120
_LOCK = int.from_bytes(b"waybill")
# Managed servers keep extensions in a schema of their own. It goes last in the search path, so
# that nothing of ours is created in it.
_FIND_PG_TRGM = """
    select set_config(
        'search_path', current_setting('search_path') || ', ' || extnamespace::regnamespace, true
    )
    from pg_extension where extname = 'pg_trgm'
"""


def migrations() -> dict[int, str]:
    scripts = (files("waybill_storage") / "migrations").iterdir()
    found = {int(script.name.partition("_")[0]): script.read_text("utf-8") for script in scripts}
    return dict(sorted(found.items()))


async def migrate(database: Database, *, allow_fsync_off: bool = False) -> list[int]:
    """Apply what is missing, all or nothing. Nodes that start together take turns.

    Running nodes lock tables in another order than a migration does. So a migration that cannot
    get a lock soon gives up all that it has, and starts again.
    """
    await check_server(database, allow_fsync_off)
    for _ in range(TRIES):
        try:
            async with database.transaction() as connection:
                await take_turn(connection)
                await connection.script(f"set local lock_timeout = '{LOCK_SECONDS}s'")
                applied = await apply_missing(connection)
        except LockConflict:
            await trio.sleep(LOCK_SECONDS)
        else:
            if applied:
                log.debug("database.migrated", to=max(applied))
            return applied
    raise StorageError("a long transaction, such as a backup, keeps the migration waiting")


async def take_turn(transaction: Connection) -> None:
    await transaction.script(f"select pg_advisory_xact_lock({_LOCK})", TIMEOUT_SECONDS)


async def apply_missing(transaction: Connection, up_to: float = math.inf) -> list[int]:
    await transaction.script(
        """
        set local enable_seqscan = on;
        create table if not exists migrations (
            number integer primary key,
            applied_at timestamptz not null default now()
        )
        """
    )
    applied = {number for (number,) in await transaction.fetch("select number from migrations")}
    missing = {n: sql for n, sql in migrations().items() if n not in applied and n <= up_to}
    if missing:
        await transaction.fetch(_FIND_PG_TRGM)
    for number, sql in missing.items():
        await transaction.script(sql, TIMEOUT_SECONDS)
        await transaction.fetch("insert into migrations (number) values ($1)", number)
    return list(missing)


async def check_server(database: Database, allow_fsync_off: bool) -> None:
    version, fsync, encoding = await database.value(
        """
        select (current_setting('server_version_num')::integer / 10000,
                current_setting('fsync'), current_setting('server_encoding'))
        """
    )
    if version < MIN_VERSION:
        raise StorageError(f"this is PostgreSQL {version}; {MIN_VERSION} or later is needed")
    if fsync != "on" and not allow_fsync_off:
        raise StorageError(
            "PostgreSQL has fsync off, so mail that we acknowledge could be lost. If it is a "
            "managed server whose storage is durable by other means, set database_allow_fsync_off"
        )
    if encoding != "UTF8":
        raise StorageError(f"the database's encoding is {encoding}; create it with UTF8")
