"""The size, memory and time that an incoming message may take, whether by DATA or by BDAT."""

import io

import trio

from waybill_engine.concurrency.memory_budget import MemoryBudget

SMALL_MESSAGE = 128 << 10  # this much of any message is read without reserving memory
MIN_BYTES_PER_SECOND = 5000


class IncomingMessage:
    """A message that has begun to arrive. Its session must call `drop` when it is done with it."""

    def __init__(self, max_bytes: int, memory: MemoryBudget, account: int) -> None:
        self.room = max_bytes  # 0 once it is dropped, and the rest of it is only skipped
        self.short_of_memory = False
        self._max_bytes = max_bytes
        self._memory = memory
        self._account = account
        self._size = self._reserved = 0
        self._began = trio.current_time()
        self._chunks = io.BytesIO()

    @property
    def due(self) -> float:
        """When the bytes so far would have arrived, at the slowest rate that is allowed."""
        return self._began + min(self._size, self._max_bytes) / MIN_BYTES_PER_SECOND

    def count(self, length: int) -> None:
        """Reserve memory for bytes that have arrived, or drop the message if there is none."""
        self._size += length
        if SMALL_MESSAGE < self._size <= self.room:
            if self._memory.try_take_for(self._account, length):
                self._reserved += length
            else:
                self.short_of_memory = True
                self.drop()

    def add(self, data: bytes) -> None:
        """Keep part of a BDAT chunk, unless that passes a limit."""
        self.count(len(data))
        if self._size <= self.room:
            self._chunks.write(data)
        else:
            self.drop()

    def joined_chunks(self) -> bytes:
        return self._chunks.getvalue()

    def drop(self) -> None:
        self.room = 0
        self._chunks.close()
        if self._reserved:
            self._memory.give_back_for(self._account, self._reserved)
            self._reserved = 0
