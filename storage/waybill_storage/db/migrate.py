"""Bring the schema up to date from the numbered files in migrations/."""

from importlib.resources import files

import structlog

from waybill_storage.db.database import Database
from waybill_storage.db.embedded import MIN_VERSION
from waybill_storage.db.errors import StorageError

log = structlog.get_logger()

TIMEOUT_SECONDS = 24 * 3600  # an index over a large table takes as long as it takes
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
    """Apply what is missing, all or nothing. Nodes that start together take turns."""
    await _check_server(database, allow_fsync_off)
    async with database.transaction() as connection:
        await connection.script(
            f"""
            select pg_advisory_xact_lock({_LOCK});
            set local enable_seqscan = on;
            create table if not exists migrations (
                number integer primary key,
                applied_at timestamptz not null default now()
            )
            """,
            TIMEOUT_SECONDS,
        )
        applied = {number for (number,) in await connection.fetch("select number from migrations")}
        missing = {number: sql for number, sql in migrations().items() if number not in applied}
        if missing:
            await connection.fetch(_FIND_PG_TRGM)
        for number, sql in missing.items():
            await connection.script(sql, TIMEOUT_SECONDS)
            await connection.fetch("insert into migrations (number) values ($1)", number)
    if missing:
        log.debug("database.migrated", to=max(missing))
    return list(missing)


async def _check_server(database: Database, allow_fsync_off: bool) -> None:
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
