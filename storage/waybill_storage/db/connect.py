"""From `database_url` to an open connection to the primary server."""

import math
import os
import re
from collections.abc import Mapping
from urllib.parse import unquote

import psycopg
import trio
from psycopg import pq
from psycopg.abc import ConnDict
from psycopg.conninfo import (
    conninfo_attempts,
    conninfo_to_dict,
    make_conninfo,
    timeout_from_conninfo,
)

from waybill_storage.db.connection import Connection, one_line
from waybill_storage.db.errors import StorageError, Unavailable

CONNECT_SECONDS = 5  # for each address, unless the URL has a connect_timeout

_URL_WITH_QUERY = re.compile(r"(postgres(?:ql)?://(?:[^/@]*@)?[^?]*)\?(.*)", re.DOTALL)
_LIBPQ_KEYS = {option.keyword.decode() for option in pq.Conninfo.get_defaults()}
_LIBPQ_KEYS |= {"ssl", "requiressl"}  # two older spellings of sslmode


class Connector:
    """Opens connections for all of a node's pools, and remembers which address works."""

    def __init__(self, url: str) -> None:
        url, self._url_settings = _split_settings(url)
        try:
            self._parameters = conninfo_to_dict(url, target_session_attrs="read-write")
            if "connect_timeout" not in self._parameters and "PGCONNECT_TIMEOUT" not in os.environ:
                self._parameters["connect_timeout"] = CONNECT_SECONDS
            self.timeout = timeout_from_conninfo(self._parameters)
        except psycopg.Error as error:
            # What libpq quotes may be the password.
            cause = str(error).partition('"')[0].strip(" :\n")
            raise StorageError(
                f"libpq cannot read it ({cause} …). Write it as for psql, like "
                "postgresql://USER:PASSWORD@HOST/DATABASE, with % escapes for special characters"
            ) from None
        self._parameters |= {"client_encoding": "UTF8", "fallback_application_name": "waybill"}
        self._failed_at: dict[str, float] = {}  # minus infinity for the last one that worked
        self._threads = trio.CapacityLimiter(4)  # so that other work cannot delay a reconnection

    async def connect(self, settings: Mapping[str, str]) -> Connection:
        """Try each address in turn, starting with the one that worked last."""
        problems = []
        for address in sorted(await self._addresses(), key=self._rank):
            try:
                connection = await self._open(address, {**self._url_settings, **settings})
            except BaseException as error:
                # Also when cancelled, or a caller with a short deadline would never get further.
                self._failed_at[_name(address)] = trio.current_time()
                if not isinstance(error, Unavailable):
                    raise
                problems.append(str(error))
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


def _split_settings(url: str) -> tuple[str, dict[str, str]]:
    """Take out of a URL the parameters that libpq does not know, such as `search_path`.

    They are settings of the session. psql would refuse them, but `database_url` accepts them.
    """
    if not (match := _URL_WITH_QUERY.fullmatch(url)):
        return url, {}
    kept, settings = [], {}
    for pair in filter(None, match[2].split("&")):
        key, _, value = pair.partition("=")
        if key == "database":
            kept.append(f"dbname={value}")
        elif unquote(key) in _LIBPQ_KEYS:
            kept.append(pair)
        else:
            settings[unquote(key)] = unquote(value)
    return f"{match[1]}?{'&'.join(kept)}", settings
