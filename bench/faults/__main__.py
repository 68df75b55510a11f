"""Apply faults to three nodes under load, then audit. The exit status is 1 if a check fails."""

import argparse
import gc
import itertools
import shutil
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from random import Random

from bench import report
from bench.faults.audit import audit
from bench.faults.clients import Clients
from bench.faults.clock import find_library
from bench.faults.faults import FAULTS, RESTARTS, plan
from bench.faults.firewall import Firewall, NoFirewall
from bench.faults.sabotage import SABOTAGE
from bench.faults.site import Site, open_site
from bench.report import Row, Target, progress
from rig.node import scratch_directory
from rig.waiting import TIMEOUT


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m bench.faults", description=__doc__)
    add = parser.add_argument
    add(
        "mode",
        nargs="?",
        choices=["faults", "rolling"],
        default="faults",
        help="rolling: only restarts by SIGTERM",
    )
    add("--seed", type=int, default=1, help="for the faults' order, victims and lengths")
    add("--faults", type=int, default=len(FAULTS), help="how many faults, or restarts")
    add("--messages", type=int, default=5000, help="at least; the load lasts as long as the faults")
    add("--rate", type=int, default=300, help="messages offered each second")
    add(
        "--only",
        action="append",
        choices=FAULTS,
        metavar="FAULT",
        help=f"take these in turn: {', '.join(FAULTS)}",
    )
    add(
        "--sabotage",
        action="append",
        choices=SABOTAGE,
        default=[],
        help="break an invariant before the audit",
    )
    add("--json", type=Path, metavar="FILE", help="also write the results here")
    add("--logs", type=Path, metavar="DIRECTORY", help="keep the nodes' and servers' logs here")
    options = parser.parse_args()
    if options.faults < 0 or options.messages < 1 or options.rate < 1:
        parser.error("--messages and --rate must be at least 1, and --faults at least 0")
    if options.only and options.mode == "rolling":
        parser.error("--only does not go with rolling")
    return options


def _count_down(site: Site, remaining: Callable[[], int]) -> bool:
    """Wait until nothing remains, for as long as there is progress."""
    least, deadline = float("inf"), 0.0
    while (left := remaining()) > 0:
        site.revive()
        if left < least:
            least, deadline = left, time.monotonic() + TIMEOUT
        elif time.monotonic() > deadline:
            return False
        time.sleep(0.1 if left < 1000 else 0.5)
    return True


def _await_load(site: Site, clients: Clients, messages: int) -> None:
    if not _count_down(site, lambda: messages - len(clients.acknowledged)):
        raise SystemExit(f"No message was accepted for {TIMEOUT:g} s. {clients.wrong_answers[-1:]}")


def _settle(site: Site) -> None:
    """Whatever is still queued after this, the audit finds."""
    _count_down(site, lambda: site.pair.database.value("select count(*) from queue"))
    site.revive()


def _wanted(name: str, options: argparse.Namespace) -> bool:
    return options.mode == "faults" and name in (options.only or FAULTS)


def _skip(name: str, reason: object, options: argparse.Namespace) -> None:
    if options.only:
        raise SystemExit(f'"{name}" cannot run here: {reason}.')
    progress(f'"{name}" is skipped: {reason}.')


def _firewall(options: argparse.Namespace) -> Firewall | None:
    if _wanted("network split", options):
        try:
            return Firewall()
        except NoFirewall as reason:
            _skip("network split", reason, options)
    return None


def _faketime(options: argparse.Namespace) -> Path | None:
    if not _wanted("clock jump", options):
        return None
    if not (library := find_library()):
        _skip("clock jump", "it needs the package libfaketime", options)
    return library


def _names(site: Site, options: argparse.Namespace) -> list[str]:
    if _wanted("disk full", options) and not site.pair.can_fill:
        _skip("disk full", "it needs the right to mount a tmpfs", options)
    if turns := RESTARTS if options.mode == "rolling" else options.only:
        return list(itertools.islice(itertools.cycle(turns), options.faults))
    needs = {
        "disk full": site.pair.can_fill,
        "network split": site.firewall,
        "clock jump": site.clock,
    }
    skipped = [name for name, present in needs.items() if not present]
    return plan(Random(options.seed), options.faults, skipped)


def _run(site: Site, options: argparse.Namespace) -> list[Row]:
    names, felt = _names(site, options), Counter[str]()
    clients, began = Clients(site, options.rate), time.monotonic()
    with clients.running():
        for number, name in enumerate(names, 1):
            # Spread over the load, and never before the nodes have come back from the last one.
            share = options.messages * number // (len(names) + 1)
            _await_load(site, clients, max(share, len(clients.acknowledged) + options.rate // 3))
            received = sum(len(receiver.mail) for receiver in site.receivers)
            progress(
                f"{time.monotonic() - began:4.0f} s, {len(clients.acknowledged):,} acknowledged, "
                f"{received:,} received; {number}: {name}"
            )
            gc.freeze()  # a collection over all the mail so far would stall the receivers
            site.revive()
            fault = (FAULTS | RESTARTS)[name]
            felt[name] += fault(site, clients, Random(f"{options.seed}/{number}"))
        _await_load(site, clients, options.messages)
        clients.finish_sending(TIMEOUT)
        _settle(site)
        for name in SABOTAGE:
            if name in options.sabotage:
                SABOTAGE[name](site, clients)
        _settle(site)
        seconds = time.monotonic() - began
        findings = audit(site, clients, rolling=options.mode == "rolling")
    return [
        Row("Faults", len(names), ""),
        *(Row(f"Felt, of {names.count(name)}: {name}", felt[name], "") for name in sorted(felt)),
        Row("Faults felt", felt.total(), "", Target(">=", min(1, len(names)))),
        Row("Until the queue was empty", seconds, "s"),
        *findings,
    ]


def _keep_logs(directory: Path, kept: Path) -> None:
    kept.mkdir(parents=True, exist_ok=True)
    for log in [*directory.glob("*/stderr"), *directory.glob("*/log")]:
        shutil.copy(log, kept / f"{log.parent.name}.log")


def main() -> int:
    options = _options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # leave no server or mount behind
    firewall, faketime = _firewall(options), _faketime(options)
    with scratch_directory() as directory:
        try:
            with open_site(directory, firewall, faketime) as site:
                rows = _run(site, options)
        finally:
            if options.logs:
                _keep_logs(directory, options.logs)
    report.show(options.mode, rows)
    if options.json:
        report.write(options.json, vars(options), rows)
    return int(any(row.met is False for row in rows))


if __name__ == "__main__":
    sys.exit(main())
