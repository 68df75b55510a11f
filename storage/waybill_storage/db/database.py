"""Pools of connections, and transactions."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager

import trio

from waybill_storage.db.connect import Connector
from waybill_storage.db.connection import STATEMENT_SECONDS, Connection, Row, Statements
from waybill_storage.db.errors import Unavailable

POOL_SIZE = 10
SNAPSHOT = "isolation level repeatable read, read only"

_SESSION_SETTINGS = {
    "synchronous_commit": "on",
    "default_transaction_isolation": "read committed",
    "timezone": "UTC",
    # A plan made while a table is tiny is still in use when the table is huge.
    "enable_seqscan": "off",
    "jit": "off",
    "max_parallel_workers_per_gather": "0",
    "work_mem": "64MB",
    # A frozen or vanished node must not keep its locks.
    "idle_in_transaction_session_timeout": "30s",
    # This is also how a cancelled statement ends: its connection is closed.
    "client_connection_check_interval": "2s",
}


class Arguments(list[object]):
    """The values of a statement that is built from parts. Calling it adds one, and names it."""

    def __call__(self, value: object) -> str:
        self.append(value)
        return f"${len(self)}"

    def rows(self, rows: Iterable[Sequence[object]], types: str) -> str:
        """Add rows as one array for each column, and return the `unnest` that reads them."""
        names = types.split()
        columns = list(zip(*rows, strict=True)) or [()] * len(names)
        arrays = (f"{self(column)}::{name}[]" for column, name in zip(columns, names, strict=True))
        return f"unnest({', '.join(arrays)})"


class Database(Statements):
    """A pool of connections, which any number of tasks may share.

    A connection that fails or is cancelled while it is in use is closed, and never used again.
    That also rolls back its transaction.
    """

    def __init__(self, connector: Connector, size: int, plan_cache_mode: str) -> None:
        self._connector = connector
        self._settings = _SESSION_SETTINGS | {"plan_cache_mode": plan_cache_mode}
        self._slots = trio.Semaphore(size)
        self._idle: list[Connection] = []
        self._reserved: list[Database] = []

    @property
    def url(self) -> str:
        """For another thread, which must open a pool of its own."""
        return self._connector.url

    def reserve(self, size: int = 1) -> "Database":
        """Make a separate pool, for work that must never wait behind API reads."""
        self._reserved.append(pool := Database(self._connector, size, plan_cache_mode="auto"))
        return pool

    async def connect(self) -> Connection:
        """Open a connection outside the pool. The caller must close it."""
        return await self._connector.connect(self._settings)

    async def fetch(self, sql: str, *args: object, seconds: float = STATEMENT_SECONDS) -> list[Row]:
        with trio.move_on_after(seconds + self._connector.timeout):
            async with self._borrow() as connection:
                return await connection.fetch(sql, *args, seconds=seconds)
        raise Unavailable("every database connection is busy")

    @asynccontextmanager
    async def transaction(self, mode: str = "") -> AsyncIterator[Connection]:
        async with self._borrow() as connection:
            await connection.script(f"begin {mode}")
            yield connection
            await connection.script("commit")

    def close(self) -> None:
        for pool in self._reserved:
            pool.close()
        self._close_idle()

    @asynccontextmanager
    async def _borrow(self) -> AsyncIterator[Connection]:
        async with self._slots:
            while self._idle and self._idle[-1].stale:
                self._idle.pop().close()
            connection = self._idle.pop() if self._idle else await self.connect()
            try:
                yield connection
            except BaseException as error:
                connection.close()
                if isinstance(error, Unavailable):
                    self._close_idle()  # whatever broke this one has probably broken them too
                raise
            self._idle.append(connection)

    def _close_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()


@asynccontextmanager
async def open_database(url: str) -> AsyncIterator[Database]:
    # Each read is planned afresh, because the best plan depends on how common its values are.
    database = Database(Connector(url), POOL_SIZE, plan_cache_mode="force_custom_plan")
    try:
        yield database
    finally:
        database.close()
