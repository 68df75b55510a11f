"""The bench's command line. Exits 1 if a target is missed, and 2 if nothing could be measured."""

import argparse
import signal
import sys
from pathlib import Path

from bench import VoidRun, chart, report, sink
from bench.scenarios import (
    Scenario,
    backlog,
    clients,
    console,
    domains,
    light,
    load,
    neighbours,
    overload,
    parsers,
    priority,
    reads,
    realistic,
    receipts,
    round_trips,
    scale,
    slow,
    tail,
    throughput,
    webhooks,
)

_SCENARIOS: dict[str, Scenario] = {
    "throughput": throughput,
    "realistic": realistic,
    "domains": domains,
    "round-trips": round_trips,
    "tail": tail,
    "reads": reads,
    "console": console,
    "receipts": receipts,
    "priority": priority,
    "slow": slow,
    "backlog": backlog,
    "scale": scale,
    "light": light,
    "overload": overload,
    "neighbours": neighbours,
    "parsers": parsers,
    "load": load,
    "webhooks": webhooks,
    "clients": clients,
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    commands = parser.add_subparsers(dest="scenario", required=True)
    for name, scenario in _SCENARIOS.items():
        command = commands.add_parser(
            name,
            help=scenario.__doc__,
            description=scenario.__doc__,
            formatter_class=argparse.ArgumentDefaultsHelpFormatter,
        )
        scenario.add_options(command)
        command.add_argument("--json", type=_new_file, metavar="FILE", help="for the results")
        command.add_argument("--chart", type=_new_file, metavar="FILE", help="for them in SVG")
    return parser


def _new_file(text: str) -> Path:
    if (file := Path(text)).is_dir() or not file.parent.is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} is not a file in a directory that exists")
    return file


def main() -> int:
    options = _parser().parse_args()
    scenario = _SCENARIOS[options.scenario]
    needs_sink = scenario not in (domains, load, neighbours, parsers, realistic, round_trips)
    if obstacle := scenario.obstacle(options) or (needs_sink and sink.why_unavailable()):
        print(f"bench: {obstacle}", file=sys.stderr)
        return 2
    # Unwind on SIGTERM as on Ctrl-C, so that every server is stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        rows = list(scenario.run(options))
    except (VoidRun, TimeoutError) as error:
        notes = getattr(error, "__notes__", ())
        print(f"bench: the run does not count: {error}", *notes, sep="\n", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    if rows:
        report.show(options.scenario, rows)
    if options.json:
        report.write(options.json, vars(options), rows)
    if options.chart:
        chart.write(options.chart, rows)
    return 1 if any(row.met is False for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
