"""The bench's command line. Exits 1 if a target is missed, and 2 if nothing could be measured."""

import argparse
import signal
import sys
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.table import Table

from bench import VoidRun, profiler, sink, throughput, workload
from bench.systems import Starter, postfix, waybill
from rig import opendkim

_TITLES = {"waybill": "Waybill", "postfix": "Postfix with OpenDKIM"}


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above zero")
    return int(text)


def _connections(text: str) -> int:
    if _positive(text) % len(workload.DOMAINS):
        raise argparse.ArgumentTypeError(f"{len(workload.DOMAINS)} domains cannot share {text}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    scenarios = parser.add_subparsers(dest="scenario", required=True)
    option = scenarios.add_parser(
        "throughput",
        help="signed 10 KB messages a second, beside Postfix with OpenDKIM",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    ).add_argument
    option("--messages", type=_positive, default=20_000, metavar="N", help="in each run")
    option("--runs", type=_positive, default=3, metavar="N", help="for each median")
    option("--systems", nargs="+", choices=_TITLES, default=list(_TITLES), help="to measure")
    option(
        "--connections",
        nargs="+",
        type=_connections,
        default=throughput.CONNECTIONS,
        metavar="N",
        help="delivery connections in all; each system's best counts",
    )
    option(
        "--profile",
        type=Path,
        metavar="FILE",
        help="py-spy's record of Waybill's last run: .svg, .json (speedscope) or collapsed stacks",
    )
    return parser


def _obstacle(options: argparse.Namespace) -> str | None:
    if "postfix" in options.systems and (reason := opendkim.why_unavailable()):
        return f"{reason}; `--systems waybill` runs without a peer"
    if options.profile and (reason := profiler.why_unavailable()):
        return reason
    return sink.why_unavailable()


def _table(medians: dict[str, dict[int, float]], options: argparse.Namespace) -> Table:
    table = Table(
        "System",
        title=f"Messages/s: {options.messages:,} of 10 KB, median of {options.runs}",
    )
    for heading in (*(f"{n} connections" for n in next(iter(medians.values()))), "Best"):
        table.add_column(heading, justify="right")
    for system, rates in medians.items():
        figures = (*rates.values(), max(rates.values()))
        table.add_row(_TITLES[system], *(f"{rate:,.0f}" for rate in figures))
    return table


def _throughput(options: argparse.Namespace) -> int:
    starters: dict[str, Starter] = {
        "waybill": partial(waybill.running, profile=options.profile),
        "postfix": postfix.running,
    }
    systems = {name: starters[name] for name in options.systems}
    runs = []
    for run in throughput.measure(systems, options.messages, options.runs, options.connections):
        progress = f"{_TITLES[run.system]}, {run.connections} connections: {run.rate:,.0f}/s"
        print(progress, file=sys.stderr)
        runs.append(run)

    medians = throughput.medians(runs)
    Console().print(_table(medians, options))
    if medians.keys() != _TITLES.keys():
        return 0
    ratio = max(medians["waybill"].values()) / max(medians["postfix"].values())
    print(f"Waybill runs at {ratio:.2f}× its peer; the target is {throughput.TARGET_RATIO}×.")
    return 0 if ratio >= throughput.TARGET_RATIO else 1


def main() -> int:
    options = _parser().parse_args()
    if obstacle := _obstacle(options):
        print(f"bench: {obstacle}", file=sys.stderr)
        return 2
    # Unwind on SIGTERM as on Ctrl-C, so that every server is stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return _throughput(options)
    except (VoidRun, TimeoutError) as error:
        notes = getattr(error, "__notes__", ())
        print(f"bench: the run does not count: {error}", *notes, sep="\n", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
