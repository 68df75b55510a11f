"""Opening the database that the settings name, for a node or for one command."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

from waybill_engine.config.load import BadSetting, data_directory
from waybill_engine.config.settings import Settings
from waybill_storage.db.database import Database, StorageError, open_database
from waybill_storage.db.embedded import Cluster
from waybill_storage.db.migrate import migrate


@dataclass(frozen=True, slots=True, repr=False)
class DatabaseLocation:
    url: str
    embedded: Cluster | None = None

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Database]:
        async with open_database(self.url) as database:
            try:
                (await database.connect()).close()
            except StorageError as error:
                raise BadSetting(f"database_url: cannot connect: {error}") from None
            await migrate(database)
            yield database


@contextmanager
def locate_database(settings: Settings) -> Iterator[DatabaseLocation]:
    """With no `database_url`, the embedded cluster runs for as long as this lasts."""
    if settings.database_url:
        yield DatabaseLocation(settings.database_url.strip())
        return
    cluster = Cluster(data_directory(settings) / "postgres")
    with cluster.in_use():
        yield DatabaseLocation(cluster.url, cluster)
