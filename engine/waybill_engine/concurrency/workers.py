"""Sharing the processor among accounts: worker threads, and slices of the event loop's time."""

from collections.abc import Callable, Iterable
from time import perf_counter
from typing import TypeVar

import trio

from waybill_engine.concurrency.fair_share import TRANSACTIONAL, Share
from waybill_engine.concurrency.shared_budget import SharedBudget

T = TypeVar("T")

BULK = TRANSACTIONAL + 1
STRANGERS = Share(0, BULK)  # all who have no key
OPERATORS = Share(-1)  # requests that are about no single account
SLICE_SECONDS = 0.002

_threads = trio.lowlevel.RunVar[SharedBudget]("threads")
_slices = trio.lowlevel.RunVar[SharedBudget]("slices")


def share_of(account: int, *, bulk: bool) -> Share:
    return Share(account, BULK if bulk else TRANSACTIONAL)


def _places(variable: trio.lowlevel.RunVar[SharedBudget]) -> SharedBudget:
    """Return this loop's three places. A share gets one, and the last is not for bulk work.

    More would do no more work, because all Python code needs the one interpreter lock.
    """
    try:
        return variable.get()
    except LookupError:
        variable.set(places := SharedBudget(3, reserve=2))
        return places


async def in_thread(share: Share, work: Callable[[], T]) -> T:
    """Run `work` in a thread, when it is this share's turn.

    If the caller is cancelled, it waits for the thread, so what it has reserved stays counted.
    Long work must therefore call `trio.from_thread.check_cancelled` from time to time.
    """
    # An exception that passes through Trio's frames ends up in a reference cycle with them. The
    # input of each refused request would then stay in memory until the next collection.
    results: list[T] = []
    errors: list[Exception] = []

    def run() -> None:
        try:
            results.append(work())
        except Exception as error:
            errors.append(error)

    async with _places(_threads).holding(share):
        await trio.to_thread.run_sync(run)
    if errors:
        raise errors.pop()
    return results.pop()


class Turns:
    """Lets one task do many small things on the event loop without holding it.

    Work that ends within one slice never waits. After that, the tasks of a share take turns, so a
    round of the loop is no longer with a hundred of them than with one.
    """

    def __init__(self, share: Share) -> None:
        self._share = share
        self._began = perf_counter()

    def restart(self) -> None:
        """Begin a new slice, because the task has just waited for something else."""
        self._began = perf_counter()

    async def give_way(self) -> None:
        """Let other tasks run, if this one has used up its slice."""
        if perf_counter() - self._began > SLICE_SECONDS:
            async with _places(_slices).holding(self._share):
                await trio.lowlevel.checkpoint()
            self.restart()


async def in_turns(share: Share, work: Iterable[T]) -> list[T]:
    """Run through `work` on the event loop. Each item must take only a few milliseconds."""
    results, turns = [], Turns(share)
    for result in work:
        results.append(result)
        await turns.give_way()
    return results
