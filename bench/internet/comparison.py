"""Waybill beside Postfix with OpenDKIM on any traffic: the options, the turns and the rows."""

import os
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

from bench import profiler, rsa_limit
from bench.internet import senders, trial
from bench.internet.traffic import Traffic
from bench.report import Row, Target, progress
from bench.scenarios import positive
from bench.systems import waybill
from rig import opendkim, unbound

_SYSTEMS = ("waybill", "postfix")
_LEAD = Target(">=", 2)


def add_options(parser: ArgumentParser, messages: int) -> None:
    option = parser.add_argument
    option("--messages", type=positive, default=messages, metavar="N", help="in each run")
    option("--runs", type=positive, default=3, metavar="N", help="for each median")
    option("--systems", nargs="+", choices=_SYSTEMS, default=_SYSTEMS, help="to measure")
    option("--way", choices=waybill.TITLES, default="smtp", help="by which Waybill takes mail")
    option("--workers", type=positive, default=2, metavar="N", help="of Waybill: one a core")
    option("--profile", type=Path, metavar="FILE", help=profiler.HELP)


def obstacle(options: Namespace) -> str | None:
    reasons = [
        unbound.why_unavailable(),
        "postfix" in options.systems and opendkim.why_unavailable(),
        options.profile and profiler.why_unavailable(),
    ]
    return next(filter(None, reasons), None)


def run(traffic: Traffic, options: Namespace) -> Iterator[Row]:
    titles = {"waybill": waybill.TITLES[options.way], "postfix": "Postfix with OpenDKIM"}
    starters: dict[str, senders.Starter] = {
        "waybill": partial(
            senders.running_waybill,
            way=options.way,
            workers=options.workers,
            profile=options.profile,
        ),
        "postfix": senders.running_postfix,
    }
    results: dict[str, list[trial.Result]] = defaultdict(list)
    limits, count = [], len(traffic.messages)
    # The systems take turns, so that a slow spell of the machine falls on both.
    for _ in range(options.runs):
        limits.append(rsa_limit.measure())
        for system in options.systems:
            results[system].append(result := trial.run(traffic, starters[system]))
            progress(f"{titles[system]}: {count / result.seconds:,.0f}/s")

    rates = {system: median(count / r.seconds for r in each) for system, each in results.items()}
    for system, rate in rates.items():
        yield Row(titles[system], rate, "messages/s")
    if len(rates) == len(_SYSTEMS):
        lead = rates["waybill"] / rates["postfix"]
        yield Row(f"{titles['waybill']} over {titles['postfix']}", lead, "×", _LEAD)
    if "waybill" in rates:
        yield rsa_limit.limit_row(median(limits))
        yield rsa_limit.share_row(titles["waybill"], rates["waybill"], median(limits))
    for system, each in results.items():
        for row in _details(traffic, each):
            yield replace(row, measure=f"{titles[system]}: {row.measure}")


def _details(traffic: Traffic, results: Sequence[trial.Result]) -> Iterator[Row]:
    """Medians of the runs, except that a peak is the highest of any run."""
    values: dict[tuple[str, str], list[float]] = defaultdict(list)
    for result in results:
        for row in _details_of_one(traffic, result):
            values[row.measure, row.unit].append(row.value)
    for (measure, unit), each in values.items():
        yield Row(measure, median(each), unit)
    for domain in traffic.providers:
        peak = max(result.tally.peak_connections[domain.name] for result in results)
        yield Row(f"peak at {domain.name}", peak, "connections")
    peak = max(max(result.tally.peak_connections.values()) for result in results)
    yield Row("peak at any domain", peak, "connections")


def _details_of_one(traffic: Traffic, result: trial.Result) -> Iterator[Row]:
    tally, core_seconds = result.tally, result.seconds * len(os.sched_getaffinity(0))
    for part, seconds in result.sender_cpu.items():
        yield Row(f"CPU a message, {part}", 1000 * seconds / len(traffic.messages), "ms")
    for part, seconds in result.bench_cpu.items():
        yield Row(f"{part}'s share of the cores", 100 * seconds / core_seconds, "%")
    yield Row("receiver's mean lateness", 1000 * tally.seconds_late / tally.flights, "ms")
    yield Row("opened", tally.connections, "connections")
    if traffic.tls:
        yield Row("TLS sessions resumed", 100 * tally.resumed / tally.handshakes, "%")
    for chunking, offer in ((True, "with"), (False, "without")):
        if (trips := tally.round_trips_a_message(chunking=chunking)) is not None:
            yield Row(f"a message on a reused connection, {offer} CHUNKING", trips, "round trips")
