"""How each parser's CPU time and memory grow with its worst input. It starts no server."""

import gc
import signal
import time
import tracemalloc
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import suppress

from bench.report import Row, Target, progress
from bench.scenarios import positive
from bench.worst_inputs import SHAPES, Shape
from waybill_engine.errors import Refusal

GROWTH = Target("<=", 12)
LONGEST_STEP = Target("<=", 50)
# Below these, a ratio measures the timer and the allocator.
_LEAST_SECONDS = 0.001
_LEAST_BYTES = 64 << 10


def add_options(parser: ArgumentParser) -> None:
    option = parser.add_argument
    option("--only", default="", metavar="TEXT", help="the inputs whose names hold this")
    option("--runs", type=positive, default=3, metavar="N", help="of which the quickest counts")


def obstacle(options: Namespace) -> str | None:
    found = any(options.only in shape.name for shape in SHAPES)
    return None if found else f"no input has {options.only!r} in its name"


def run(options: Namespace) -> Iterator[Row]:
    gc.freeze()  # as a node does, so that a collection does not walk through all imported code
    for shape in SHAPES:
        if options.only not in shape.name:
            continue
        progress(shape.name)
        small, large = shape.make(shape.size // 10), shape.make(shape.size)
        runs = [(_time(shape, small), _time(shape, large)) for _ in range(options.runs)]
        base = max(min(seconds for (seconds, _), _ in runs), _LEAST_SECONDS)
        seconds = min(seconds for _, (seconds, _) in runs)
        step = min(step for _, (_, step) in runs)
        memory = _peak(shape, large) / max(_peak(shape, small), _LEAST_BYTES)
        yield Row(f"{shape.name}: time", seconds / base, "times", GROWTH)
        yield Row(f"{shape.name}: memory", memory, "times", GROWTH)
        yield Row(f"{shape.name}: longest step", step * 1000, "ms", LONGEST_STEP)


def _parse(shape: Shape, data: bytes) -> None:
    with suppress(Refusal):
        shape.parse(data)


def _time(shape: Shape, data: bytes) -> tuple[float, float]:
    """Return the CPU time, and the longest part of it in which no other thread could have run.

    Python handles a signal wherever it could hand over the interpreter lock. A pattern also handles
    signals, although it keeps the lock, so a slow pattern shows only in the total.
    """
    longest = 0.0
    gc.collect()
    began = last = time.thread_time()

    def tick(_: int, frame: object) -> None:
        nonlocal longest, last
        now = time.thread_time()
        longest, last = max(longest, now - last), now

    before = signal.signal(signal.SIGALRM, tick)
    signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
    try:
        _parse(shape, data)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    tick(0, None)
    return last - began, longest


def _peak(shape: Shape, data: bytes) -> int:
    tracemalloc.start()
    try:
        _parse(shape, data)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
