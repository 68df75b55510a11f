"""Combine concurrent calls into one batch, to share the cost of a thread switch or a query."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import trio

from waybill_storage.pacing import Pace

Item = TypeVar("Item")
Output = TypeVar("Output")


@dataclass(slots=True)
class _SharedCall(Generic[Item, Output]):
    items: list[Item] = field(default_factory=list)
    results: Sequence[Output] | None = None
    finished: trio.Event = field(default_factory=trio.Event)


class Batcher(Generic[Item, Output]):
    """Collects the calls that arrive while `work` is busy, and runs them as the next batch.

    There is no background task: the first caller of a batch runs `work` for all of its callers.
    `work` must return one result for each item, in order. If the first caller fails or is
    cancelled, the others try again in a new batch, so `work` must be safe to repeat. If another
    caller is cancelled, its item is still processed and the result is dropped.
    """

    def __init__(
        self, work: Callable[[list[Item]], Awaitable[Sequence[Output]]], at_once: int = 1
    ) -> None:
        self._work = work
        self._pace = Pace()
        self._running = trio.Semaphore(at_once)
        self._next: _SharedCall[Item, Output] | None = None

    async def __call__(self, item: Item) -> Output:
        while batch := self._next:
            index = len(batch.items)
            batch.items.append(item)
            await batch.finished.wait()
            if batch.results is not None:  # None if the first caller failed or was cancelled
                return batch.results[index]
        self._next = batch = _SharedCall([item])
        try:
            async with self._running:
                await self._pace.wait()
                self._next = None
                self._pace.took(len(batch.items))
                batch.results = await self._work(batch.items)
            return batch.results[0]
        finally:
            if self._next is batch:
                self._next = None
            batch.finished.set()
