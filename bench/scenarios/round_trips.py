"""Round trips for each message on a reused connection, with and without CHUNKING."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from functools import partial

from bench import VoidRun
from bench.internet import senders, traffic, trial
from bench.report import Row, Target
from bench.scenarios import positive
from rig import unbound

_TARGET = Target("<=", 1.3)


def add_options(parser: ArgumentParser) -> None:
    option = parser.add_argument
    option("--messages", type=positive, default=1000, metavar="N", help="to each of two servers")


def obstacle(options: Namespace) -> str | None:
    return unbound.why_unavailable()


def run(options: Namespace) -> Iterator[Row]:
    # Batches fill the queue faster than it drains, so a connection always has a next message.
    start = partial(senders.running_waybill, way="batch", workers=1)
    tally = trial.run(traffic.two_providers(options.messages), start).tally
    for chunking, offer in ((True, "PIPELINING and CHUNKING"), (False, "PIPELINING alone")):
        if (trips := tally.round_trips_a_message(chunking=chunking)) is None:
            raise VoidRun(f"no connection was reused at the server with {offer}")
        yield Row(f"A message on a reused connection, with {offer}", trips, "round trips", _TARGET)
