"""The timed mail: transactional messages at a steady rate, each to a domain never seen before."""

import itertools
import json
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress

import h11
import trio

from bench import VoidRun, http_load
from bench.neighbours.site import STEADY, Site, draft
from bench.report import Row, Target, percentile
from rig.node import Account

RATE = 20
_RETRY_SECONDS = 0.1
_LINE = "Your order has shipped, and it should be with you within three working days.\n"


class SteadyMail:
    def __init__(self, site: Site, account: Account, size: int, *, reconnect: bool) -> None:
        self._site = site
        self._account = account
        self._text = _LINE * (size // len(_LINE) + 1)
        self._reconnect = reconnect
        self._kept = http_load.Client(site.node.url, account.key)
        self._due: dict[str, float] = {}  # by domain

    async def send(self, wanted: Callable[[int], bool]) -> None:
        """Start message number n on schedule, for as long as `wanted(n)`."""
        with closing(self._kept):
            numbers = itertools.takewhile(wanted, itertools.count())
            await http_load.at_rate(RATE, numbers, self._send_one)

    @property
    def started(self) -> int:
        return len(self._due)

    async def _send_one(self, number: int, due: float) -> None:
        """Retry as an application would. The time still counts from `due`."""
        account = self._account
        domain = f"{account.name}{number}.{STEADY}"
        self._due[domain] = due
        message = draft(account, f"{account.name}@{domain}", text=self._text, idempotencyKey=domain)
        body = json.dumps(message).encode()
        while True:
            with suppress(OSError, trio.BrokenResourceError, h11.ProtocolError, VoidRun):
                if (await self._post(body)).status in (200, 202):
                    return
            await trio.sleep(_RETRY_SECONDS)

    async def _post(self, body: bytes) -> http_load.Reply:
        if not self._reconnect:
            return await self._kept.request("/v1/emails", body)
        with closing(http_load.Client(self._site.node.url, self._account.key)) as client:
            return await client.request("/v1/emails", body)

    def all_arrived(self) -> bool:
        return self._site.receivers.reached(self._account.name) >= len(self._due)

    def rows(self) -> Iterator[Row]:
        arrivals, now = self._site.receivers.arrivals(self._account.name), time.perf_counter()
        delays = [arrivals[to][0] - due for to, due in self._due.items() if to in arrivals]
        waits = [now - due for to, due in self._due.items() if to not in arrivals]
        # One message that never arrives misses the target, however many others were quick.
        p99 = max([percentile(delays + waits, 99), *waits])
        repeated = sum(len(copies) > 1 for copies in arrivals.values())
        who = self._account.name.upper()
        yield Row(f"{who}'s messages", len(self._due), "")
        yield Row(f"{who}'s send to arrival, p99", p99 * 1000, "ms", Target("<", 1000))
        yield Row(f"{who}'s never arrived", len(waits), "", Target("<=", 0))
        yield Row(f"{who}'s duplicates", repeated, "", Target("<=", 0))
