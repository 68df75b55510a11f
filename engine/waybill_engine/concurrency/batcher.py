"""Doing for many callers at once what has a high cost for each time that it is done."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import trio

Item = TypeVar("Item")
Output = TypeVar("Output")


@dataclass(slots=True)
class _Batch(Generic[Item, Output]):
    items: list[Item] = field(default_factory=list)
    results: Sequence[Output] | None = None
    over: trio.Event = field(default_factory=trio.Event)


class Batcher(Generic[Item, Output]):
    """Callers that come while the work is being done share its next round."""

    def __init__(
        self, work: Callable[[list[Item]], Awaitable[Sequence[Output]]], at_once: int = 1
    ) -> None:
        self._work = work
        self._turns = trio.Semaphore(at_once)
        self._next: _Batch[Item, Output] | None = None

    async def __call__(self, item: Item) -> Output:
        while round := self._next:
            place = len(round.items)
            round.items.append(item)
            await round.over.wait()
            if round.results is not None:  # or else its first caller failed, or was cancelled
                return round.results[place]
        self._next = round = _Batch([item])
        try:
            async with self._turns:
                self._next = None
                round.results = await self._work(round.items)
            return round.results[0]
        finally:
            if self._next is round:
                self._next = None
            round.over.set()
