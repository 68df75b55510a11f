"""Group commit: the one task that writes mail and its outcomes, while callers only wait."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple, NoReturn
from uuid import UUID

import msgspec
import structlog
import trio

from waybill_storage.db.database import Database
from waybill_storage.db.errors import StorageError, Unavailable
from waybill_storage.ids import new_id
from waybill_storage.ledger.entries import Entry
from waybill_storage.pacing import Pace

log = structlog.get_logger()

BATCH_BYTES = 4 << 20
BATCH_EVENTS = 2000
GATHER_ROUNDS = 3
MAX_PAUSE_SECONDS = 1.0

Refusals = dict[UUID, str]

_decode_refusals = msgspec.json.Decoder(Refusals).decode


class Ticket:
    """The future result of a submitted entry. Cancelling the wait does not stop the write."""

    __slots__ = ("_answer", "_done")

    def __init__(self) -> None:
        self._done = trio.Event()
        self._answer: Refusals | StorageError = {}

    @property
    def done(self) -> bool:
        return self._done.is_set()

    async def wait(self) -> None:
        await self._done.wait()

    async def committed(self) -> Refusals:
        """Wait for the commit, and learn which ids in its batch were refused, and why."""
        if not self.done:
            await self.wait()
        if isinstance(self._answer, StorageError):
            raise self._answer
        return self._answer

    def refused(self, id: UUID) -> bool:
        """Whether the row with this id is already known not to have been written."""
        return isinstance(self._answer, StorageError) or id in self._answer

    def _close(self, answer: Refusals | StorageError) -> None:
        self._answer = answer
        self._done.set()


class _Pending(NamedTuple):
    entry: Entry
    ticket: Ticket
    size: int


class LedgerStatistics(NamedTuple):
    batches: int
    waiting_bytes: int
    stalled: bool


class Ledger:
    """Commits entries in the order in which they were submitted.

    Any task may submit. Only the task of `run` writes, so a caller that is cancelled never
    interrupts a commit. While the database is unavailable, `run` retries the same batch for ever,
    and the database applies each batch number only once.

    If `run` is cancelled, waiting entries are lost. So a node calls `flush` first.
    """

    def __init__(self, database: Database, timed: Callable[[float], None] = lambda _: None) -> None:
        self._timed = timed
        self._database = database.reserve()
        self._writer = new_id()
        self._applied = 0
        self._pending: deque[_Pending] = deque()
        self._waiting_bytes = 0
        self._stalled = False
        self._work = trio.Event()

    def statistics(self) -> LedgerStatistics:
        return LedgerStatistics(self._applied, self._waiting_bytes, self._stalled)

    def submit(self, entry: Entry) -> Ticket:
        waiting = _Pending(entry, Ticket(), entry.size)
        self._pending.append(waiting)
        self._waiting_bytes += waiting.size
        self._work.set()
        return waiting.ticket

    async def write(self, entry: Entry) -> Refusals:
        return await self.submit(entry).committed()

    async def barrier(self) -> None:
        """Wait until all that was submitted so far is written."""
        if self._waiting_bytes:
            await self.write(Entry(events=()))

    async def flush(self) -> None:
        """Wait until everything is written, including entries that replace refused ones."""
        while self._waiting_bytes:
            await self.barrier()

    async def run(self) -> NoReturn:
        pace = Pace()
        while True:
            await self._work.wait()
            self._work = trio.Event()
            while self._pending:
                await pace.wait()
                await self._gather()
                pace.took(len(batch := self._next_batch()))
                await self._commit(batch)

    async def _gather(self) -> None:
        """Let tasks that are ready to run add their entries, since each commit has a fixed cost.

        A busy node writes fewer and larger batches this way, and an idle one loses no time.
        """
        for _ in range(GATHER_ROUNDS):
            await trio.lowlevel.checkpoint()

    def _next_batch(self) -> list[_Pending]:
        batch, size, events = [], 0, 0
        while self._pending and size < BATCH_BYTES and events < BATCH_EVENTS:
            batch.append(waiting := self._pending.popleft())
            size += waiting.size
            events += len(waiting.entry.events)
        return batch

    async def _commit(self, batch: list[_Pending]) -> None:
        answer: Refusals | StorageError
        try:
            answer = await self._write([waiting.entry for waiting in batch])
        except StorageError as error:
            if len(batch) > 1:  # find the bad entry, so that it fails alone
                await self._commit(batch[: len(batch) // 2])
                await self._commit(batch[len(batch) // 2 :])
                return
            log.error("ledger.entry_refused", error=str(error))
            answer = error
        for entry, ticket, size in batch:
            ticket._close(answer)
            self._waiting_bytes -= size
            if (
                entry.otherwise
                and ticket.refused(entry.changes[0].id)
                and (instead := entry.otherwise())
            ):
                self.submit(instead)

    async def _write(self, entries: list[Entry]) -> Refusals:
        """Send one batch, unchanged and under one number, until the database answers."""
        sql, arguments = statement(self._writer, self._applied + 1, entries)
        pause, began = 0.0, trio.current_time()
        try:
            while True:
                try:
                    answer = await self._database.value(sql, *arguments)
                except Unavailable as error:
                    if pause and not self._stalled:  # one cut connection is not yet an outage
                        self._stalled = True
                        log.warning("ledger.stalled", error=str(error))
                    await trio.sleep(pause)
                    pause = min(pause * 2 + 0.05, MAX_PAUSE_SECONDS)
                else:
                    self._applied += 1
                    self._timed(trio.current_time() - began)
                    return _decode_refusals(answer)
        finally:
            self._stalled = False


def statement(writer: UUID, number: int, entries: list[Entry]) -> tuple[str, list[object]]:
    """Build the call of `write_entries`, which takes each field of each kind of row as an array."""
    changes = [row for entry in entries for row in entry.changes]
    suppressions = [row for entry in entries for row in entry.suppressions]
    tables: dict[str, Sequence[Any]] = {
        "groups": [row for entry in entries for row in entry.groups],
        "messages": [row for entry in entries for row in entry.messages],
        # Every writer takes its locks in the same order.
        "changes": sorted(changes, key=lambda change: change.message.int),
        "suppressions": sorted(suppressions, key=attrgetter("account", "address", "stream")),
        "events": [row for entry in entries for row in entry.events],
    }
    arguments: dict[str, object] = {"writer": writer, "number": number}
    for table, rows in tables.items():
        if rows:
            names = [f"{table}_{field}" for field in rows[0]._fields]
            arguments.update(zip(names, zip(*rows, strict=True), strict=True))
    if messages := tables["messages"]:  # an SQL array cannot hold arrays of different lengths
        arguments["messages_tags"] = [msgspec.json.encode(row.tags).decode() for row in messages]
    return _call_with(tuple(arguments)), list(arguments.values())


@cache
def _call_with(names: tuple[str, ...]) -> str:
    named = (f"{name} => ${number}" for number, name in enumerate(names, 1))
    return f"select write_entries({', '.join(named)})"
