"""Due lanes that wait for their domain's MX look-up, with a fair share of the look-ups for each."""

from collections import OrderedDict
from collections.abc import Callable

from waybill_engine.concurrency.fair_share import FairShare, Share
from waybill_engine.scheduler.lanes import share_of
from waybill_storage.queue.claims import Lane


class Lookups:
    def __init__(self, capacity: int) -> None:
        self.shares = FairShare(capacity, reserve=capacity // 10)
        self._waiting: dict[Share, OrderedDict[Lane, None]] = {}
        self._running: dict[str, tuple[Share, dict[Lane, None]]] = {}

    def has_waiting(self, share: Share) -> bool:
        return share in self._waiting

    def add(self, lane: Lane, *, first: bool = False) -> None:
        if running := self._running.get(lane.domain):
            running[1][lane] = None
            return
        lanes = self._waiting.setdefault(share := share_of(lane), OrderedDict())
        lanes[lane] = None
        if first:
            lanes.move_to_end(lane, last=False)
        self.shares.wait(share)

    def resume(self, share: Share) -> None:
        """Put a share in line again, after `start_next` passed over it."""
        if share in self._waiting:
            self.shares.wait(share)

    def start_next(self, has_room: Callable[[Share], bool]) -> str | None:
        """Return the next domain to look up. A share with no room to send waits for `resume`."""
        while share := self.shares.next_turn():
            if not has_room(share):
                continue
            lane, _ = self._waiting[share].popitem(last=False)
            if not self._waiting[share]:
                del self._waiting[share]
            self.resume(share)
            if lane.domain not in self._running:
                self.shares.take(share)
                self._running[lane.domain] = share, {lane: None}
                return lane.domain
            self._running[lane.domain][1][lane] = None
        return None

    def finish(self, domain: str) -> list[Lane]:
        share, lanes = self._running.pop(domain)
        self.shares.give_back(share)
        return list(lanes)
