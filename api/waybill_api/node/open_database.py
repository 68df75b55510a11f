"""Opening the database that the settings name, for a node or for one command."""

from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass

from waybill_engine.config.load import BadSetting, data_directory
from waybill_engine.config.settings import Settings
from waybill_storage.db.database import Database, open_database
from waybill_storage.db.embedded import Cluster
from waybill_storage.db.errors import StorageError
from waybill_storage.db.migrate import migrate


@dataclass(frozen=True, slots=True, repr=False)
class DatabaseLocation:
    url: str
    embedded: Cluster | None = None
    allow_fsync_off: bool = False

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Database]:
        """Connect, and bring the schema up to date."""
        async with self.connect() as database:
            await migrate(database, allow_fsync_off=self.allow_fsync_off)
            yield database

    async def migrate(self) -> list[int]:
        """Bring the schema up to date, and return the numbers of the migrations applied."""
        async with self.connect() as database:
            return await migrate(database, allow_fsync_off=self.allow_fsync_off)

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Database]:
        """Connect, and leave the schema as it is."""
        async with AsyncExitStack() as stack:
            try:
                database = await stack.enter_async_context(open_database(self.url))
                (await database.connect()).close()
            except StorageError as error:
                raise BadSetting(f"database_url: cannot connect: {error}") from None
            yield database


@contextmanager
def locate_database(settings: Settings, *, create: bool = True) -> Iterator[DatabaseLocation]:
    """Without a `database_url`, the embedded cluster runs until the block ends."""
    if settings.database_url:
        url = settings.database_url.strip()
        yield DatabaseLocation(url, allow_fsync_off=settings.database_allow_fsync_off)
        return
    cluster = Cluster(data_directory(settings) / "postgres")
    with cluster.in_use(create=create):
        yield DatabaseLocation(cluster.url, cluster)
