"""The scheduler's two orderings: by due time, and by turn."""

import heapq
import math
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Iterator
from itertools import count
from typing import Generic, TypeVar

from waybill_engine.concurrency.fair_share import Share
from waybill_storage.queue.claims import Lane

T = TypeVar("T", bound=Hashable)


def share_of(lane: Lane) -> Share:
    return Share(lane.account, lane.priority)


class Timetable(Generic[T]):
    """Things that are not due yet, each at the earliest time that was given for it."""

    def __init__(self) -> None:
        self._times: dict[T, float] = {}
        self._heap: list[tuple[float, int, T]] = []
        self._numbers = count()

    def __len__(self) -> int:
        return len(self._times)

    @property
    def next_time(self) -> float:
        return self._heap[0][0] if self._heap else math.inf

    def add(self, item: T, time: float) -> None:
        if time < self._times.get(item, math.inf):
            self._times[item] = time
            heapq.heappush(self._heap, (time, next(self._numbers), item))
            self._compact()

    def discard(self, item: T) -> None:
        if self._times.pop(item, None) is not None:
            self._compact()

    def pop_due(self, now: float) -> Iterator[T]:
        while self.next_time <= now:
            time, _, item = heapq.heappop(self._heap)
            if self._times.get(item) == time:
                del self._times[item]
                yield item

    def _compact(self) -> None:
        if len(self._heap) > 2 * len(self._times) + 100:  # most entries are out of date
            self._heap = [entry for entry in self._heap if self._times.get(entry[2]) == entry[0]]
            heapq.heapify(self._heap)


class RoundRobin:
    """Due lanes of one priority. Accounts take turns, and so do the lanes of an account."""

    def __init__(self) -> None:
        self._accounts: OrderedDict[int, OrderedDict[Lane, None]] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._accounts)

    def __iter__(self) -> Iterator[Lane]:
        return (lane for lanes in self._accounts.values() for lane in lanes)

    @property
    def accounts(self) -> list[int]:
        return list(self._accounts)

    def add(self, lane: Lane) -> None:
        self._accounts.setdefault(lane.account, OrderedDict())[lane] = None

    def remove(self, lane: Lane) -> None:
        del self._accounts[lane.account][lane]
        if not self._accounts[lane.account]:
            del self._accounts[lane.account]

    def deal(self, places: int, take: Callable[[Lane], bool]) -> Counter[Lane]:
        """Share out `places` among the lanes in turn, skipping any that `take` refuses."""
        dealt: Counter[Lane] = Counter()
        passes = 0
        while places > 0 and passes < len(self._accounts):
            account, lanes = next(iter(self._accounts.items()))
            self._accounts.move_to_end(account)
            passes += 1
            for _ in range(len(lanes)):
                lanes.move_to_end(lane := next(iter(lanes)))
                if take(lane):
                    dealt[lane] += 1
                    places, passes = places - 1, 0
                    break
        return dealt
