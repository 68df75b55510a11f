"""One account or stranger puts a node under pressure, and another account's mail is timed."""

import shutil
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import trio

from bench import child, http_load
from bench.neighbours.cases import CASES
from bench.neighbours.gauges import Gauges
from bench.neighbours.pressure import Case, Run
from bench.neighbours.site import STEADY, Site, open_site, running_cluster
from bench.neighbours.steady import SteadyMail
from bench.report import Row, progress
from bench.scenarios import positive

_LEAST_MESSAGES = 100
_GRACE_SECONDS = 5  # after the last send, for the timed mail to arrive and leave the queue


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--cases", nargs="+", choices=CASES, default=list(CASES), metavar="CASE", help="to run")
    add("--scale", type=_fraction, default=1.0, help="of every size, count and time")
    add("--seconds", type=positive, metavar="N", help="of pressure, in place of each case's own")


def _fraction(text: str) -> float:
    if not 0 < (value := float(text)) <= 1:
        raise ArgumentTypeError(f"{text!r} is not above 0 and at most 1")
    return value


def obstacle(options: Namespace) -> str | None:
    if any(CASES[name].descriptors for name in options.cases) and not shutil.which("prlimit"):
        return "the cases that limit descriptors need prlimit, from util-linux"
    return None


def run(options: Namespace) -> Iterator[Row]:
    child.raise_open_file_limit()
    with running_cluster() as cluster:
        for name in options.cases:
            progress(f"Case {name}")
            case = CASES[name]
            seconds = options.seconds or max(1, case.seconds * options.scale)
            with open_site(cluster, case.descriptors) as site:
                rows = _measure(case, Run(site, options.scale, seconds))
            yield from (replace(row, measure=f"{name}: {row.measure}") for row in rows)


def _measure(case: Case, run: Run) -> list[Row]:
    site = run.site
    press = case.prepare(run)
    mail = [
        SteadyMail(site, account, case.message_bytes, reconnect=case.reconnect)
        for account in ([site.b, site.a] if case.own_mail else [site.b])
    ]
    gauges = Gauges(site.node)

    def timed_press() -> list[Row]:
        began = time.monotonic()
        return [*press(), Row("pressure lasted", time.monotonic() - began, "s")]

    with ThreadPoolExecutor(1) as thread:
        pressure = thread.submit(timed_press)
        try:
            trio.run(_send_beside, pressure, run, mail, gauges)
        finally:
            run.stopped.set()
    return [*pressure.result(), *(row for each in mail for row in each.rows()), *gauges.rows()]


async def _send_beside(
    pressure: Future[list[Row]], run: Run, mail: list[SteadyMail], gauges: Gauges
) -> None:
    least = run.scaled(_LEAST_MESSAGES)

    def wanted(number: int) -> bool:
        return number < least or not pressure.done()

    async def watch_memory() -> None:
        while True:
            gauges.sample()
            await trio.sleep(0.05)

    async with http_load.tasks() as nursery:
        nursery.start_soon(watch_memory)
        for each in mail:
            nursery.start_soon(each.send, wanted)
        await _until(lambda: not any(wanted(each.started) for each in mail))
        with trio.move_on_after(_GRACE_SECONDS):
            await trio.sleep(0.1)  # a last message may be due already
            await _until(lambda: _settled(run.site, mail))
        nursery.cancel_scope.cancel()


async def _until(probe: Callable[[], bool]) -> None:
    while True:
        if await trio.to_thread.run_sync(probe):
            return
        await trio.sleep(0.1)


def _settled(site: Site, mail: list[SteadyMail]) -> bool:
    """A message that has arrived may arrive again, until it has left the queue."""
    queued = "select exists (select from queue where domain like $1)"
    arrived = all(each.all_arrived() for each in mail)
    return arrived and not site.database.value(queued, f"%.{STEADY}")
