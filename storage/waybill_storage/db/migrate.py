"""Bring the schema up to date from the numbered files in migrations/."""

from importlib.resources import files

import structlog

from waybill_storage.db.database import Database, StorageError
from waybill_storage.db.embedded import MIN_VERSION

log = structlog.get_logger()

_SECONDS = 24 * 3600  # an index over a large table takes as long as it takes
_LOCK = int.from_bytes(b"waybill")


def migrations() -> dict[int, str]:
    scripts = (files("waybill_storage") / "migrations").iterdir()
    found = {int(script.name.partition("_")[0]): script.read_text("utf-8") for script in scripts}
    return dict(sorted(found.items()))


async def migrate(database: Database) -> list[int]:
    """Apply what is missing, all or nothing. Nodes that start together take turns."""
    await _check_server(database)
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
            _SECONDS,
        )
        applied = {row["number"] for row in await connection.fetch("select number from migrations")}
        missing = {number: sql for number, sql in migrations().items() if number not in applied}
        for number, sql in missing.items():
            await connection.script(sql, _SECONDS)
            await connection.fetch("insert into migrations (number) values ($1)", number)
    if missing:
        log.debug("database.migrated", to=max(missing))
    return list(missing)


async def _check_server(database: Database) -> None:
    version, fsync, encoding = await database.value(
        """
        select (current_setting('server_version_num')::integer / 10000,
                current_setting('fsync'), current_setting('server_encoding'))
        """
    )
    if version < MIN_VERSION:
        raise StorageError(f"this is PostgreSQL {version}; {MIN_VERSION} or later is needed")
    if fsync != "on":
        raise StorageError("PostgreSQL has fsync off, so mail that we acknowledge could be lost")
    if encoding != "UTF8":
        raise StorageError(f"the database's encoding is {encoding}; create it with UTF8")
