"""The node's sessions, shared among accounts: who gets the next one, and who must give one up."""

import math
from collections import Counter, OrderedDict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from waybill_engine.concurrency.fair_share import FairShare, Share
from waybill_engine.scheduler.destination import Destination, Slot

MAX_RESERVE = 100
MAX_UNSERVED = 32  # destinations without a session, for each share, before its look-ups pause
MAX_UNSERVED_IN_ALL = 1000
LONG_TAIL = 16
MAX_IDLE_AFTER_ONE_MESSAGE = 64
CROWDED_STALL_SECONDS = 5.0


class Stall(NamedTuple):
    """A session that is getting nowhere, and that could stop without costing an attempt."""

    slot: Slot
    seconds: float
    greeted: bool
    bytes: int  # of the budget for large messages


class _Line(NamedTuple):
    """The destinations at which one share wants a session. Those that have none go first."""

    unserved: OrderedDict[Destination, None]
    served: OrderedDict[Destination, None]


class Slots:
    def __init__(self, capacity: int, keep_idle: float) -> None:
        self.shares = FairShare(capacity, reserve=min(capacity // 10, MAX_RESERVE))
        self.eased: set[Share] = set()  # shares whose line has grown shorter
        self._keep_idle = keep_idle
        self._lines: dict[Share, _Line] = {}
        self._waiting = self._unserved = self._leaving = 0
        # Each has the time at which it closes. A long tail's connections are seldom used again.
        self._idle_after_one: OrderedDict[Slot, float] = OrderedDict()
        self._idle_after_more: OrderedDict[Slot, float] = OrderedDict()

    @property
    def is_short(self) -> bool:
        """Whether some share waits, and not only for its turn."""
        return any(not self.shares.may_take(share) for share, _ in self.shares.first_in_line())

    def has_room(self, share: Share) -> bool:
        line = self._lines.get(share)
        limit = MAX_UNSERVED if self._unserved < MAX_UNSERVED_IN_ALL else 1
        return line is None or len(line.unserved) < limit

    def want(self, share: Share, destination: Destination) -> None:
        line = self._lines.setdefault(share, _Line(OrderedDict(), OrderedDict()))
        if destination in line.unserved or (destination.slots and destination in line.served):
            return
        self._waiting += destination not in line.served
        line.served.pop(destination, None)
        (line.served if destination.slots else line.unserved)[destination] = None
        self._unserved += not destination.slots
        self.shares.wait(share)

    def next_turn(self) -> tuple[Share, Destination] | None:
        if not (share := self.shares.next_turn()):
            return None
        line = self._lines[share]
        self._waiting -= 1
        self._unserved -= bool(line.unserved)
        destination, _ = (line.unserved or line.served).popitem(last=False)
        if any(line):
            self.shares.wait(share)
        else:
            del self._lines[share]
        self.eased.add(share)
        return share, destination

    def open(self, share: Share, destination: Destination) -> Slot:
        self.shares.take(share)
        destination.slots.add(slot := Slot(destination, share))
        return slot

    def charge(self, slot: Slot, share: Share) -> None:
        if share != slot.share:
            self.shares.give_back(slot.share)
            self.shares.take(share)
            slot.share = share

    def rest(self, slot: Slot, now: float) -> None:
        slot.destination.idle.append(slot)
        self._idle_like(slot)[slot] = now + self._keep_idle

    def wake(self, slot: Slot) -> None:
        if self._idle_like(slot).pop(slot, None) is not None:
            slot.destination.idle.remove(slot)

    def dismiss(self, slot: Slot) -> None:
        """Note that a session is closing. It keeps its slot until it has closed."""
        self.wake(slot)
        self._leaving += not slot.leaving
        slot.leaving = True

    def close(self, slot: Slot) -> None:
        self.dismiss(slot)
        self._leaving -= 1
        self.shares.give_back(slot.share)
        slot.destination.slots.remove(slot)
        slot.destination.move(slot, None)

    def is_long_tail(self, slot: Slot) -> bool:
        """Return whether so many sessions idle after one message that this one need not."""
        return slot.messages <= 1 and len(self._idle_after_one) >= LONG_TAIL

    def _idle_like(self, slot: Slot) -> OrderedDict[Slot, float]:
        return self._idle_after_one if slot.messages <= 1 else self._idle_after_more

    @property
    def next_expiry(self) -> float:
        tables = self._idle_after_one, self._idle_after_more
        return min(next(iter(table.values()), math.inf) for table in tables)

    def idle_to_close(self, now: float) -> Iterator[Slot]:
        """Yield the idle sessions that have waited long enough, or whose slots are needed."""
        for table in (self._idle_after_one, self._idle_after_more):
            while table:
                slot, closes_at = next(iter(table.items()))
                too_many = len(self._idle_after_one) > MAX_IDLE_AFTER_ONE_MESSAGE
                is_needed = self._leaving < self._waiting and self.is_short
                if not (closes_at <= now or too_many or is_needed):
                    break
                self.dismiss(slot)
                yield slot

    def is_owed_to_another(self, slot: Slot) -> bool:
        """Return whether a session should close between two messages, to make room."""
        if self._leaving >= self._waiting:
            return False
        for share, _ in self.shares.first_in_line():
            is_spare = (
                self._lines[share].unserved
                and slot.destination.active_sessions > 1
                and self.shares.load_of(slot.share) >= self.shares.load_of(share)
            )
            if not self.shares.may_take(share) and (
                is_spare or self._holds_more(slot.share, share)
            ):
                return True
        return False

    def take_back(self, stalls: Sequence[Stall]) -> Iterator[Slot]:
        """Yield the stalled sessions that must give way to waiting work.

        Those that stalled last go first, so that the others reach their answer or their timeout.
        """
        stalls = sorted(stalls, key=lambda stall: stall.seconds)
        taken: Counter[Share] = Counter()
        for share, _ in self.shares.first_in_line():
            if self.shares.may_take(share):
                continue
            line, given = self._lines[share], 0
            for slot in (stall.slot for stall in stalls if not stall.slot.leaving):
                if given >= len(line.unserved) + len(line.served):
                    break
                is_spare = given < len(line.unserved) and slot.destination.active_sessions > 1
                margin = taken[slot.share] + given
                if self._holds_more(slot.share, share, margin) or (
                    is_spare and slot.share == share
                ):
                    taken[slot.share] += 1
                    given += 1
                    self.dismiss(slot)
                    yield slot
        for slot in self._crowding_their_destination(stalls):
            self.dismiss(slot)
            yield slot

    def _holds_more(self, holder: Share, waiter: Share, margin: int = 0) -> bool:
        """The gap must be wide enough that a slot would not be taken straight back."""
        return self.shares.load_of(holder) > self.shares.load_of(waiter) + 2 * (margin + 1)

    def _crowding_their_destination(self, stalls: Sequence[Stall]) -> Iterator[Slot]:
        """Yield one session of each full destination at which another share has none."""
        seen = set()
        for slot, seconds, greeted, _ in stalls:
            destination = slot.destination
            if seconds < CROWDED_STALL_SECONDS or not greeted or destination in seen:
                continue
            seen.add(destination)
            sessions = Counter(each.share for each in destination.slots)
            if destination.active_sessions >= destination.health.width and any(
                sessions[slot.share] > 1 or waiter.priority < slot.share.priority
                for waiter in destination.waiting_shares() - sessions.keys()
            ):
                yield slot


def holding_needed_bytes(stalls: Sequence[Stall], memory: FairShare) -> Iterator[Slot]:
    """Yield stalled sessions whose large messages keep a smaller user of the budget waiting."""
    freed: Counter[Share] = Counter()
    holders = sorted((s for s in stalls if s.bytes), key=lambda stall: stall.seconds)
    for waiter, amount in memory.first_in_line():
        for slot, _, _, held in holders:
            if freed.total() >= amount:
                break
            remaining = memory.held_by(slot.share) - freed[slot.share]
            holds_more = remaining > memory.held_by(waiter) + amount
            if not slot.leaving and (held > 2 * amount if slot.share == waiter else holds_more):
                freed[slot.share] += held
                yield slot
