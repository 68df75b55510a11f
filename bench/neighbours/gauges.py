"""What the node used during a case: its memory, and the lag of its event loop."""

import math
from collections.abc import Iterator
from contextlib import suppress

import httpx
from prometheus_client.parser import text_string_to_metric_families

from bench import processes
from bench.report import Row, Target, progress
from rig.node import Node

_LAG_BUCKET = "waybill_event_loop_lag_seconds_bucket"


class Gauges:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._peak = 0.0
        self._lags_before = self._lags()

    def sample(self) -> None:
        """Call this often, because a process that has exited no longer tells its peak."""
        with suppress(OSError, IndexError):
            self._peak = max(self._peak, processes.peak_megabytes(self._node.process.pid))

    def rows(self) -> Iterator[Row]:
        self.sample()
        yield Row("peak memory", self._peak, "MB", Target("<", 500))
        if not self._node.running:
            progress(f"The node exited:\n{self._node.log[-2000:]}")
            yield Row("the node exited", 1, "", Target("<=", 0))
        elif self._lags_before and (after := self._lags()):
            counts = {bound: after[bound] - self._lags_before[bound] for bound in after}
            yield longest_lag(counts)

    def _lags(self) -> dict[float, float]:
        """The histogram's counts by upper bound. Empty if the node has none."""
        try:
            text = self._node.request("GET", "/metrics", timeout=5).raise_for_status().text
        except httpx.HTTPError as error:
            progress(f"The loop's lag is left out, because /metrics failed: {error!r}")
            return {}
        return {
            float(sample.labels["le"]): sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
            if sample.name == _LAG_BUCKET
        }


def longest_lag(counts: dict[float, float]) -> Row:
    """The counts are cumulative, so the first bucket that has them all holds the longest."""
    bound = min(bound for bound, count in counts.items() if count == counts[math.inf])
    if bound == math.inf:
        return Row("longest loop lag, over", max(counts.keys() - {bound}) * 1000, "ms")
    return Row("longest loop lag, at most", bound * 1000, "ms")
