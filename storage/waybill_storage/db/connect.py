"""Opening a connection to the primary server, among the addresses that `database_url` names."""

import math
from collections.abc import Mapping

import psycopg
import structlog
import trio
from psycopg import pq
from psycopg.abc import ConnDict
from psycopg.conninfo import (
    conninfo_attempts,
    make_conninfo,
)

from waybill_storage.db.connection import Connection, one_line
from waybill_storage.db.errors import StorageError, Unavailable
from waybill_storage.db.url import parse_url

log = structlog.get_logger()


class Connector:
    """Opens connections for all of a node's pools, and remembers which address works."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._parameters, self._url_settings, self.timeout = parse_url(url)
        self._failed_at: dict[str, float] = {}  # minus infinity for the last one that worked
        self._threads = trio.CapacityLimiter(4)  # so that other work cannot delay a reconnection

    async def connect(self, settings: Mapping[str, str]) -> Connection:
        """Try each address in turn, starting with the one that worked last.

        Every failure is `Unavailable`, because it says nothing against the caller's statement.
        """
        problems = []
        for address in sorted(await self._addresses(), key=self._rank):
            try:
                connection = await self._open(address, {**self._url_settings, **settings})
            except BaseException as error:
                # Also when cancelled, or a caller with a short deadline would never get further.
                self._failed_at[_name(address)] = trio.current_time()
                if not isinstance(error, Exception):
                    raise
                if not isinstance(error, StorageError):
                    log.exception("database.connect_failed")
                problems.append(one_line(error) or type(error).__name__)
            else:
                self._failed_at[_name(address)] = -math.inf
                return connection
        raise Unavailable("; ".join(problems))

    def _rank(self, address: ConnDict) -> float:
        return self._failed_at.get(_name(address), 0)

    async def _addresses(self) -> list[ConnDict]:
        """Resolve host names afresh, since a managed server fails over by changing DNS."""
        try:
            return await trio.to_thread.run_sync(
                conninfo_attempts, self._parameters, abandon_on_cancel=True, limiter=self._threads
            )
        except (psycopg.Error, UnicodeError) as error:
            raise Unavailable(one_line(error)) from None
        except Exception as error:  # such as no descriptor, memory or thread to be had
            log.exception("database.connect_failed")
            raise Unavailable(one_line(error) or type(error).__name__) from None

    async def _open(self, address: ConnDict, settings: Mapping[str, str]) -> Connection:
        libpq = pq.PGconn.connect_start(make_conninfo("", **address).encode())
        try:
            with trio.move_on_after(self.timeout):
                await _complete(libpq)
                connection = Connection(libpq)
                # Not as startup options, which PgBouncer refuses.
                await connection.fetch(
                    "select set_config(name, value, false) "
                    "from unnest($1::text[], $2::text[]) as setting (name, value)",
                    list(settings),
                    list(settings.values()),
                )
                return connection
            raise Unavailable(f"{_name(address)} did not answer within {self.timeout}s")
        except BaseException:
            libpq.finish()
            raise


async def _complete(libpq: pq.abc.PGconn) -> None:
    """Follow libpq's non-blocking handshake. The socket may change between its steps."""
    step: int = pq.PollingStatus.WRITING
    while step != pq.PollingStatus.OK:
        if libpq.status == pq.ConnStatus.BAD:
            raise Unavailable(one_line(libpq.error_message.decode(errors="replace")))
        if step == pq.PollingStatus.READING:
            await trio.lowlevel.wait_readable(libpq.socket)
        else:
            await trio.lowlevel.wait_writable(libpq.socket)
        step = libpq.connect_poll()
    libpq.nonblocking = 1


def _name(address: ConnDict) -> str:
    host = address.get("hostaddr") or address.get("host") or "the default host"
    return f"{host} port {address.get('port') or 5432}"
