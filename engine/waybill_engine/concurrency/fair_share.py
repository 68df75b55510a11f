"""Dividing a limited resource among accounts. It does no I/O and reads no clock."""

import heapq
from itertools import count
from typing import NamedTuple

TRANSACTIONAL = 0


class Share(NamedTuple):
    """Whose work something is. An account's bulk mail is counted apart from its urgent mail."""

    account: int
    priority: int = TRANSACTIONAL


class _Place(NamedTuple):
    load: int
    number: int  # among equals, the one that has waited longest goes first
    share: Share
    amount: int


class FairShare:
    """Counts what each share holds, and says which waiting share is next.

    The share that holds least is next, and bulk shares count double. One share alone may use all
    but the reserve. The reserve is for transactional shares that hold little, so that a password
    reset need not wait for anything to end. Half of it is also open to a share that holds nothing.

    It keeps no queue of work: its owner has one for each share, and says what the first item needs.
    """

    def __init__(self, capacity: int, reserve: int = 0) -> None:
        self.capacity = self.free = capacity
        self._reserve = reserve
        self._held: dict[Share, int] = {}
        self._places: dict[Share, _Place] = {}
        # Transactional shares and others. An entry counts only while it is also in `_places`.
        self._heaps: tuple[list[_Place], list[_Place]] = ([], [])
        self._numbers = count()

    def held_by(self, share: Share) -> int:
        return self._held.get(share, 0)

    def load_of(self, share: Share) -> int:
        return self.held_by(share) * (1 if share.priority == TRANSACTIONAL else 2)

    def may_take(self, share: Share, amount: int = 1) -> bool:
        """An amount larger than the whole capacity is allowed when nothing else is held."""
        held = self.held_by(share)
        if share.priority == TRANSACTIONAL and held + amount <= (self._reserve + 1) // 2:
            floor = 0
        else:
            floor = self._reserve if held else self._reserve // 2
        return self.free - amount >= floor or self.free == self.capacity

    def take(self, share: Share, amount: int = 1) -> None:
        self._change(share, amount)

    def give_back(self, share: Share, amount: int = 1) -> None:
        self._change(share, -amount)

    def wait(self, share: Share, amount: int = 1) -> None:
        """Put a share in line for `amount`. If it is in line already, it keeps its place."""
        place = self._places.get(share)
        if place is None or place.amount != amount:
            self._line_up(share, amount, place.number if place else next(self._numbers))

    def stop_waiting(self, share: Share) -> None:
        self._places.pop(share, None)

    def first_in_line(self) -> list[tuple[Share, int]]:
        """Return the first transactional share and the first other, the less loaded one first."""
        for heap in self._heaps:
            while heap and self._places.get(heap[0].share) is not heap[0]:
                heapq.heappop(heap)
        return [(p.share, p.amount) for p in sorted(heap[0] for heap in self._heaps if heap)]

    def next_turn(self) -> Share | None:
        """Take the next share out of the line, if what it waits for can be taken now."""
        if self._places:
            for share, amount in self.first_in_line():
                if self.may_take(share, amount):
                    del self._places[share]
                    return share
        return None

    def _change(self, share: Share, amount: int) -> None:
        self.free -= amount
        if held := self._held.pop(share, 0) + amount:
            self._held[share] = held
        if place := self._places.get(share):
            self._line_up(share, place.amount, place.number)

    def _line_up(self, share: Share, amount: int, number: int) -> None:
        self._places[share] = place = _Place(self.load_of(share) + amount, number, share, amount)
        heap = self._heaps[share.priority != TRANSACTIONAL]
        heapq.heappush(heap, place)
        if len(heap) > 2 * len(self._places) + 100:  # most entries are out of date
            heap[:] = sorted(each for each in heap if self._places.get(each.share) is each)
