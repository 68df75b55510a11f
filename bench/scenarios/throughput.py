"""Signed messages a second, first submission to last receipt, beside Postfix and Haraka."""

import statistics
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import dkim

from bench import VoidRun, network, processes, profiler, rsa_limit, workload
from bench.report import Row, Target, progress
from bench.scenarios import positive
from bench.systems import Setup, Starter, System, haraka, postfix, waybill
from rig import opendkim, release

_WAYS = tuple(waybill.TITLES)
_TITLES = {
    **waybill.TITLES,
    "postfix": "Postfix with OpenDKIM",
    "unsigned": "Postfix unsigned",
    "haraka": "Haraka with DKIM",
}
_LEADS = {
    ("batch", "postfix"): 4,
    ("batch", "unsigned"): 1,
    ("single", "postfix"): 3,
    ("smtp", "postfix"): 2.5,
    ("smtp", "haraka"): 1,
}
_LEADS_ON_OTHER_WORK = {("batch", "postfix"): 1, ("batch", "haraka"): 1}
_SAMPLE_SIZE = 10


def add_options(parser: ArgumentParser) -> None:
    option = parser.add_argument
    option("--messages", type=positive, default=20_000, metavar="N", help="in each run")
    option("--runs", type=positive, default=3, metavar="N", help="for each median")
    option("--systems", nargs="+", choices=_TITLES, help="to measure, if not all that are here")
    option("--workers", type=positive, default=2, metavar="N", help="of Waybill: one a core")
    option("--against", metavar="COMMIT", help="also measure this release, by the same ways in")
    option("--large", action="store_true", help="100 KB messages in place of 10 KB")
    option("--tls", action="store_true", help="STARTTLS to the receiver")
    option(
        "--connections",
        nargs="+",
        type=_connections,
        default=(20, 100),
        metavar="N",
        help="delivery connections in all; each system's best counts",
    )
    option("--profile", type=Path, metavar="FILE", help=profiler.HELP)


def _connections(text: str) -> int:
    if positive(text) % len(workload.DOMAINS):
        raise ArgumentTypeError(f"{len(workload.DOMAINS)} domains cannot share {text}")
    return int(text)


def _missing(system: str) -> str | None:
    if system == "haraka":
        return haraka.why_unavailable()
    return opendkim.why_unavailable() if system in ("postfix", "unsigned") else None


def obstacle(options: Namespace) -> str | None:
    reasons = [
        *map(_missing, options.systems or ()),
        options.profile and profiler.why_unavailable(),
    ]
    return next(filter(None, reasons), None) or _why_no_release(options)


def _why_no_release(options: Namespace) -> str | None:
    if options.against is None:
        return None
    if not set(options.systems or _WAYS) & set(_WAYS):
        return f"--against needs one of {', '.join(_WAYS)} among --systems"
    try:
        release.build(release.find(options.against))
    except release.BuildFailed as error:
        return str(error)
    return None


def run(options: Namespace) -> Iterator[Row]:
    ours = partial(waybill.running, profile=options.profile, workers=options.workers)
    starters: dict[str, Starter] = {
        **{way: partial(ours, way=way) for way in _WAYS},
        "postfix": postfix.running,
        "unsigned": partial(postfix.running, signing=False),
        "haraka": haraka.running,
    }
    systems = list(options.systems or (system for system in _TITLES if not _missing(system)))
    titles = dict(_TITLES)
    leads = dict(_LEADS_ON_OTHER_WORK if options.large or options.tls else _LEADS)
    if options.against:
        built = release.build(release.find(options.against))
        progress(f"{options.against} runs on {built.python.resolve()}")
        theirs = partial(waybill.running, workers=options.workers, program=built.program)
        for way in _WAYS:
            if way in systems:
                released = f"released {way}"
                starters[released] = partial(theirs, way=way)
                titles[released] = _TITLES[way].replace("Waybill", f"Waybill {options.against}")
                leads[way, released] = 1
                systems.insert(systems.index(way) + 1, released)
    rates: dict[tuple[str, int], list[float]] = defaultdict(list)
    spent: dict[tuple[str, int], list[dict[str, float]]] = defaultdict(list)
    limits = []
    # The systems take turns, so that a slow spell of the machine falls on all of them.
    for _ in range(options.runs):
        for connections in options.connections:
            limits.append(rsa_limit.measure())
            setup = Setup(connections, workload.LARGE_HTML if options.large else workload.HTML)
            for system in systems:
                with (
                    network.running(0 if options.tls else None) as net,
                    starters[system](net, setup) as started,
                ):
                    meter = started.cpu_seconds if isinstance(started, waybill.Waybill) else dict
                    with processes.spending(meter) as cpu:
                        rate = timed(started, net, options.messages)
                    _check_work(started, net, options.messages, signs=system != "unsigned")
                progress(f"{titles[system]}, {connections} connections: {rate:,.0f}/s")
                rates[system, connections].append(rate)
                spent[system, connections].append(cpu)

    best: dict[str, float] = defaultdict(float)
    for (system, connections), each in rates.items():
        best[system] = max(best[system], median := statistics.median(each))
        yield Row(f"{titles[system]}, {connections} connections", median, "messages/s")
    for (way, peer), lead in leads.items():
        if way in best and peer in best:
            ratio = best[way] / best[peer]
            yield Row(f"{titles[way]} over {titles[peer]}", ratio, "×", Target(">=", lead))
    yield rsa_limit.limit_row(limit := statistics.median(limits))
    for way in _WAYS:
        if way in best:
            yield rsa_limit.share_row(titles[way], best[way], limit)
    for (system, connections), runs in spent.items():
        for part in runs[0]:
            each = 1000 * statistics.median(cpu[part] for cpu in runs) / options.messages
            title = f"{titles[system]}, {connections} connections"
            yield Row(f"{title}: CPU a message, {part}", each, "ms")


def timed(system: System, net: network.Network, messages: int) -> float:
    submit, before = system.prepare(workload.spread(messages)), net.sink.count()
    began = time.perf_counter()
    submit()
    net.sink.await_count(before + messages)
    return messages / (time.perf_counter() - began)


def _check_work(system: System, net: network.Network, messages: int, *, signs: bool) -> None:
    system.prepare({workload.SAMPLE_DOMAIN: _SAMPLE_SIZE})()
    net.sample_sink.await_count(_SAMPLE_SIZE)
    system.check(messages + _SAMPLE_SIZE)
    if (received := net.sink.count()) != messages:
        raise VoidRun(f"{messages} messages were submitted, and {received} received")

    def published(name: bytes, timeout: float) -> bytes | None:
        return net.dns.txt(name.decode())

    signed = sum(
        dkim.verify(message, dnsfunc=published, minkey=2048) for message in net.sample_sink.kept()
    )
    if signs and signed != _SAMPLE_SIZE:
        raise VoidRun(f"{signed} of {_SAMPLE_SIZE} sampled messages have a valid signature")
