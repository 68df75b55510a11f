"""One PostgreSQL connection: libpq speaks the protocol, and Trio waits on its socket."""

import secrets
import select
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import msgspec
import psycopg
import trio
from psycopg import abc, pq
from psycopg.adapt import AdaptersMap, PyFormat, Transformer
from psycopg.pq.abc import PGconn, PGresult
from psycopg.types.json import set_json_loads

from waybill_storage.db.errors import LockConflict, StorageError, Unavailable

Row = tuple[Any, ...]

STATEMENT_SECONDS = 30
MAX_PREPARED = 200
COPY_BYTES = 256 << 10

# SQLSTATE classes for which the same statement may work later: connection, read-only standby,
# login, missing database, deadlock, full disk, lock not available, shutdown and I/O.
_TRANSIENT = ("08", "25006", "25P03", "28", "3D", "40", "53", "55", "57", "58")
_LOCK_CONFLICTS = ("40P01", "55P03")
_COPYING = (pq.ExecStatus.COPY_IN, pq.ExecStatus.COPY_OUT)
# Where PostgreSQL notices that a migration has changed the columns of a prepared statement.
_STALE_STATEMENT = b"RevalidateCachedQuery"

_ADAPTERS = AdaptersMap(psycopg.adapters)
set_json_loads(msgspec.json.decode, _ADAPTERS)


class Statements:
    """What a pool and a single connection both offer. SQL names its arguments $1, $2 and so on."""

    async def fetch(self, sql: str, *args: object, seconds: float = STATEMENT_SECONDS) -> list[Row]:
        raise NotImplementedError

    async def row(self, sql: str, *args: object) -> Row | None:
        rows = await self.fetch(sql, *args)
        return rows[0] if rows else None

    async def value(self, sql: str, *args: object) -> Any:
        rows = await self.fetch(sql, *args)
        return rows[0][0] if rows else None


class _Prepared(NamedTuple):
    name: bytes
    types: abc.Transformer  # encodes each argument as the type that the server inferred for it


class Connection(Statements):
    """A connection for one task at a time.

    A call that is cancelled or times out closes the connection, because the reply is still on its
    way. The server then abandons the statement, unless it has already committed it. So
    cancelling a write does not roll it back: only the ledger can tell whether one happened.
    """

    def __init__(self, libpq: PGconn) -> None:
        self._libpq = libpq
        self._prepared: dict[str, _Prepared] = {}

    @property
    def closed(self) -> bool:
        return self._libpq.status != pq.ConnStatus.OK

    @property
    def stale(self) -> bool:
        """Whether an idle connection has been closed. Only then does the server speak unasked."""
        if self.closed:
            return True
        poll = select.poll()
        poll.register(self._libpq.socket, select.POLLIN)
        return bool(poll.poll(0))

    def close(self) -> None:
        self._libpq.finish()

    async def fetch(self, sql: str, *args: object, seconds: float = STATEMENT_SECONDS) -> list[Row]:
        with trio.move_on_after(seconds) as timeout:
            name, types = self._prepared.get(sql) or await self._prepare(sql)
            values, binary = _encode(types, args), [pq.Format.BINARY] * len(args)
            result = await self._exchange(
                self._libpq.send_query_prepared, name, values, binary, pq.Format.BINARY
            )
        if timeout.cancelled_caught:
            raise _too_slow(seconds)
        try:
            types.set_pgresult(result)
            return types.load_rows(0, result.ntuples, tuple) if result.ntuples else []
        except psycopg.DataError as error:  # such as a time after the year 9999
            raise StorageError(f"a stored value cannot be read: {error}") from None
        finally:
            result.clear()

    async def script(self, sql: str, seconds: float = STATEMENT_SECONDS) -> None:
        """Run one or more statements that have no arguments."""
        with trio.move_on_after(seconds):
            await self._exchange(self._libpq.send_query, sql.encode())
            return
        raise _too_slow(seconds)

    async def copy_out(self, sql: str) -> AsyncIterator[bytes]:
        """Run a COPY TO STDOUT, with no limit on time. The caller must read it to its end."""
        await self.script(sql)
        piece = bytearray()
        with self._closed_on_error():
            while (row := self._libpq.get_copy_data(1))[0] >= 0:
                if not row[0]:
                    await self._receive()
                    continue
                piece += row[1]
                if len(piece) >= COPY_BYTES:
                    yield bytes(piece)
                    piece.clear()
        await self._exchange(self._libpq.flush)  # an error, too, ends the rows
        yield bytes(piece)

    async def copy_in(self, sql: str, pieces: Iterable[bytes]) -> None:
        """Run a COPY FROM STDIN, with no limit on time."""
        await self.script(sql)
        with self._closed_on_error():
            for piece in pieces:
                await trio.lowlevel.checkpoint()
                while not self._libpq.put_copy_data(piece):
                    await trio.lowlevel.wait_writable(self._libpq.socket)
                while self._libpq.flush():
                    await trio.lowlevel.wait_writable(self._libpq.socket)
        await self._exchange(self._libpq.put_copy_end)

    @contextmanager
    def _closed_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.close()
            if isinstance(error, psycopg.Error):
                raise Unavailable(one_line(error)) from None
            raise

    async def notifications(self) -> list[str]:
        """Wait for notifications on the channels that this connection listens to.

        Unlike the other calls, this one can be cancelled without harm to the connection.
        """
        await trio.lowlevel.checkpoint()
        try:
            while not (found := list(iter(self._libpq.notifies, None))):
                await trio.lowlevel.wait_readable(self._libpq.socket)
                self._libpq.consume_input()
        except psycopg.Error as error:
            raise Unavailable(one_line(error)) from None
        return [notification.extra.decode() for notification in found]

    async def _prepare(self, sql: str) -> _Prepared:
        if len(self._prepared) >= MAX_PREPARED:
            await self._exchange(self._libpq.send_query, b"deallocate all")
            self._prepared.clear()
        name = secrets.token_hex(8).encode()  # a pooler may keep an earlier client's statements
        await self._exchange(self._libpq.send_prepare, name, sql.encode())
        description = await self._exchange(self._libpq.send_describe_prepared, name)
        types = Transformer(_ADAPTERS)
        oids = [description.param_type(number) for number in range(description.nparams)]
        types.set_dumper_types(oids, pq.Format.BINARY)
        self._prepared[sql] = prepared = _Prepared(name, types)
        return prepared

    async def _exchange(self, send: Callable[..., object], *arguments: object) -> PGresult:
        """Send one request, and return its last result. An error is always the last."""
        await trio.lowlevel.checkpoint_if_cancelled()
        libpq, last = self._libpq, None
        try:
            send(*arguments)
            while libpq.flush():
                await trio.lowlevel.wait_writable(libpq.socket)
            while True:
                while libpq.is_busy():
                    await self._receive()
                if (result := libpq.get_result()) is None:
                    break
                last = result
                if result.status in _COPYING:
                    break
        except BaseException as error:
            self.close()
            if not isinstance(error, psycopg.Error):
                raise
            if last is None or last.status != pq.ExecStatus.FATAL_ERROR:  # or else that says why
                raise Unavailable(one_line(error)) from None
        assert last is not None
        if last.status == pq.ExecStatus.FATAL_ERROR:
            raise _error_from(last)
        return last

    async def _receive(self) -> None:
        await trio.lowlevel.wait_readable(self._libpq.socket)
        self._libpq.consume_input()


def _encode(types: abc.Transformer, args: Sequence[object]) -> Sequence[Any]:
    values = [list(value) if isinstance(value, tuple) else value for value in args]
    try:
        return types.dump_sequence(values, [PyFormat.BINARY] * len(values))
    except Exception as error:  # each type fails in its own way, in words that quote the value
        raise StorageError(f"the driver refused a value ({type(error).__name__})") from None


def _error_from(result: PGresult) -> StorageError:
    """Only the primary message is kept, because the detail quotes rows."""
    state = (result.error_field(pq.DiagnosticField.SQLSTATE) or b"08").decode()
    message = result.error_field(pq.DiagnosticField.MESSAGE_PRIMARY) or result.error_message
    stale = result.error_field(pq.DiagnosticField.SOURCE_FUNCTION) == _STALE_STATEMENT
    kind = Unavailable if stale or state.startswith(_TRANSIENT) else StorageError
    kind = LockConflict if state in _LOCK_CONFLICTS else kind
    return kind(message.decode(errors="replace").partition("\n")[0])


def one_line(error: object) -> str:
    return " ".join(str(error).split())


def _too_slow(seconds: float) -> Unavailable:
    return Unavailable(f"the database did not answer within {seconds:g}s")
