"""One timed run of one sender, on an Internet that is made anew for it."""

import os
import time
from dataclasses import dataclass

from bench import processes
from bench.internet import message, names, receiver
from bench.internet.senders import Starter
from bench.internet.tally import Tally
from bench.internet.traffic import Traffic


@dataclass(frozen=True)
class Result:
    seconds: float  # from the first submission to the last receipt
    sender_cpu: dict[str, float]  # seconds, by part
    bench_cpu: dict[str, float]
    tally: Tally


def run(traffic: Traffic, start: Starter) -> Result:
    """Raise VoidRun if the work was not all done, or a limit was broken."""
    message.warm_up()
    with (
        names.running(traffic) as dns,
        receiver.running(traffic) as servers,
        start(traffic, dns, servers.port) as sender,
    ):

        def bench_cpu_seconds() -> dict[str, float]:
            pids = {"receiver": servers.pid, "unbound": dns.resolver.pid, "client": os.getpid()}
            return {part: processes.cpu_seconds(pid) for part, pid in pids.items()}

        with (
            processes.spending(sender.cpu_seconds) as sender_cpu,
            processes.spending(bench_cpu_seconds) as bench_cpu,
        ):
            began = time.monotonic()
            sender.submit()
            seconds = servers.await_count(len(traffic.messages)) - began
        sender.check(len(traffic.messages))
        tally = servers.tally()
        tally.check(traffic, dns.txt)
        if sender.limits_open_connections:
            tally.check_connections()
    return Result(seconds, sender_cpu, bench_cpu, tally)
