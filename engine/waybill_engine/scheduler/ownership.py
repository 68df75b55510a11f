"""Which node looks at a lane first, so that a domain is looked up once and not on every node.

This is only a preference. The destination's lease decides who may send.
"""

from collections import OrderedDict
from collections.abc import Collection
from uuid import UUID
from zlib import crc32

from waybill_storage.queue.claims import Lane

MAX_EXCEPTIONS = 10_000


class Ownership:
    def __init__(self) -> None:
        self._place, self._nodes = 0, 1
        self._exceptions: OrderedDict[tuple[str, str], tuple[bool, float]] = OrderedDict()

    def set_nodes(self, this_node: UUID, nodes: Collection[UUID]) -> None:
        ordered = sorted({this_node, *nodes})
        self._place, self._nodes = ordered.index(this_node), len(ordered)
        self._exceptions.clear()

    def hashes_here(self, lane: Lane) -> bool:
        return self._nodes == 1 or crc32(lane.domain.encode()) % self._nodes == self._place

    def is_ours(self, lane: Lane, now: float) -> bool:
        ours, until = self._exceptions.get((lane.domain, lane.source), (False, now))
        return ours if now < until else self.hashes_here(lane)

    def override(self, lane: Lane, *, ours: bool, until: float) -> None:
        """Remember that a domain belongs with whichever node holds its destination."""
        self._exceptions[key := (lane.domain, lane.source)] = ours, until
        self._exceptions.move_to_end(key)
        if len(self._exceptions) > MAX_EXCEPTIONS:
            self._exceptions.popitem(last=False)
