"""PostgreSQL for Trio. This is the one module that knows about asyncio and asyncpg."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import asyncpg
import structlog
import trio
import trio_asyncio
from asyncpg.connect_utils import SessionAttribute

log = structlog.get_logger()

T = TypeVar("T")
Row = asyncpg.Record

POOL_SIZE = 10
CONNECT_SECONDS = 5
STATEMENT_SECONDS = 30
SNAPSHOT = "isolation level repeatable read, read only"

_SESSION = {
    "application_name": "waybill",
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
    "client_connection_check_interval": "2s",
}

# SQLSTATE classes that say nothing against the statement: connection, read-only standby, login,
# missing database, deadlock, full disk, lock not available, shutdown and I/O.
_PASSING = ("08", "25006", "25P03", "28", "3D", "40", "53", "55", "57", "58")


class StorageError(Exception):
    """The database refused a statement, and would do so again."""


class Unavailable(StorageError):
    """The database is away or in trouble. The statement may have been committed."""


async def _call(function: Callable[[], Awaitable[T]], seconds: float) -> T:
    """Run one asyncpg call, and keep its errors on this side of the storage boundary."""
    try:
        with trio.fail_after(seconds):
            result: T = await trio_asyncio.aio_as_trio(function)()
            return result
    except trio.TooSlowError:
        raise Unavailable(f"the database did not answer within {seconds:g}s") from None
    except asyncpg.PostgresError as error:
        # Only the primary message is kept: the detail quotes the rows.
        kind = Unavailable if (error.sqlstate or "").startswith(_PASSING) else StorageError
        raise kind(error.args[0].partition("\n")[0]) from None
    except (ValueError, TypeError) as error:
        raise StorageError(f"the driver refused a value ({type(error).__name__})") from None
    except (OSError, asyncpg.InterfaceError, asyncpg.InternalClientError) as error:
        raise Unavailable(str(error) or type(error).__name__) from None


class Arguments(list[object]):
    """The values of a statement that is put together from parts."""

    def __call__(self, value: object) -> str:
        self.append(value)
        return f"${len(self)}"


class Statements:
    """What a pool and a single connection both offer."""

    async def fetch(self, sql: str, *args: object, seconds: float = STATEMENT_SECONDS) -> list[Row]:
        raise NotImplementedError

    async def row(self, sql: str, *args: object) -> Row | None:
        rows = await self.fetch(sql, *args)
        return rows[0] if rows else None

    async def value(self, sql: str, *args: object) -> Any:
        rows = await self.fetch(sql, *args)
        return rows[0][0] if rows else None


class Connection(Statements):
    def __init__(self, driver: "asyncpg.Connection[Row]") -> None:
        self._driver = driver

    @property
    def closed(self) -> bool:
        return self._driver.is_closed()

    def close(self) -> None:
        self._driver.terminate()

    async def fetch(self, sql: str, *args: object, seconds: float = STATEMENT_SECONDS) -> list[Row]:
        return await _call(lambda: self._driver.fetch(sql, *args), seconds)

    async def script(self, sql: str, seconds: float = STATEMENT_SECONDS) -> None:
        await _call(lambda: self._driver.execute(sql), seconds)

    async def listen(
        self, channel: str, heard: Callable[[str], None], lost: Callable[[], None]
    ) -> None:
        self._driver.add_termination_listener(lambda _: lost())
        await _call(
            lambda: self._driver.add_listener(channel, lambda *notice: heard(str(notice[-1]))),
            CONNECT_SECONDS,
        )


def _one_for_each_host(url: str) -> list[str]:
    """asyncpg gives all hosts one time-out together, so a silent one would hide the rest."""
    match = re.fullmatch(r"(\w+://(?:[^/?]*@)?)([^/?]*)(.*)", url)
    return [match[1] + host + match[3] for host in match[2].split(",")] if match else [url]


class Database(Statements):
    """A pool of connections. One that fails or is cancelled in use is never used again."""

    def __init__(self, url: str, size: int = POOL_SIZE, plans: str = "force_custom_plan") -> None:
        self._urls = _one_for_each_host(url)
        # The best plan for a read depends on how common the values are that it asks for.
        self._session = _SESSION | {"plan_cache_mode": plans}
        self._slots = trio.Semaphore(size)
        self._idle: list[Connection] = []
        self._reserved: list[Database] = []

    def reserve(self, size: int = 1) -> "Database":
        """A pool apart, for work that must never wait behind other people's reads."""
        self._reserved.append(pool := Database("", size, plans="auto"))
        pool._urls = self._urls
        return pool

    async def connect(self) -> Connection:
        """Open a connection outside the pool, for the caller to close."""
        for _ in self._urls[1:]:
            url = self._urls[0]
            try:
                return await self._connect(url)
            except Unavailable:
                self._urls.sort(key=url.__eq__)  # to the back, for every pool
        return await self._connect(self._urls[0])

    async def _connect(self, url: str) -> Connection:
        primary = SessionAttribute.read_write
        driver = await _call(
            lambda: asyncpg.connect(
                url, server_settings=self._session, target_session_attrs=primary
            ),
            CONNECT_SECONDS,
        )
        return Connection(driver)

    @asynccontextmanager
    async def _borrow(self) -> AsyncIterator[Connection]:
        async with self._slots:
            self._idle = [connection for connection in self._idle if not connection.closed]
            connection = self._idle.pop() if self._idle else await self.connect()
            try:
                yield connection
            except BaseException as error:
                connection.close()
                if isinstance(error, Unavailable):
                    self._close_idle()  # whatever broke this one has probably broken them too
                raise
            self._idle.append(connection)

    async def fetch(self, sql: str, *args: object, seconds: float = STATEMENT_SECONDS) -> list[Row]:
        with trio.move_on_after(seconds + CONNECT_SECONDS):
            async with self._borrow() as connection:
                return await connection.fetch(sql, *args, seconds=seconds)
        raise Unavailable("every database connection is busy")

    @asynccontextmanager
    async def transaction(self, mode: str = "") -> AsyncIterator[Connection]:
        async with self._borrow() as connection:
            await connection.script(f"begin {mode}")
            yield connection
            await connection.script("commit")

    def _close_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def close(self) -> None:
        for pool in [self, *self._reserved]:
            pool._close_idle()


def _stray_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    # asyncpg leaves unretrieved errors behind when a backend dies. By default trio-asyncio
    # would raise them out of the loop and take the node down.
    log.debug("database.stray_error", message=context.get("message"))


@asynccontextmanager
async def open_database(url: str) -> AsyncIterator[Database]:
    async with trio_asyncio.open_loop() as loop:
        loop.set_exception_handler(_stray_error)
        database = Database(url)
        try:
            yield database
        finally:
            database.close()
