"""How fast the log, statistics and chain are read with a year of mail stored, at two sizes."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from itertools import cycle, islice, takewhile
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import trio

from bench import VoidRun, history, http_load, network, tenants
from bench.history import History
from bench.http_load import Client
from bench.report import Row, Target, percentile, progress
from bench.scenarios import positive
from bench.systems import waybill
from rig.node import scratch_directory
from rig.waiting import wait_for

_LOOKUP = Target("<", 50)
_SURVEY = Target("<", 300)
_GROWTH = Target("<=", 3)
_VERIFY = Target(">=", 100_000)
_UNSTALLED = Target("<", 100)

_FEWEST_REQUESTS = 3
_SENDS_A_SECOND = 50
_QUIET_SENDS = 100
_FEWEST_MESSAGES = 100_000  # below this, a rare value may well be on no message


@dataclass(frozen=True)
class Case:
    name: str
    target: Target
    paths: list[str]  # taken in turn
    right: Callable[[Any], object]  # a quick wrong answer must not count


def add_options(parser: ArgumentParser) -> None:
    option = parser.add_argument
    option(
        "--sizes",
        nargs="+",
        type=positive,
        default=(100_000, 1_000_000),
        metavar="N",
        help="messages stored; targets apply to the largest, and ratios to it over the smallest",
    )
    option("--requests", type=positive, default=40, metavar="N", help="for each p95")
    option("--seconds", type=positive, default=2, metavar="N", help="cuts a slow measure short")
    option("--only", default="", metavar="TEXT", help="just the measures with this in their name")
    option("--data", type=Path, metavar="DIR", help="keep the loaded databases here, for reuse")
    option("--load-only", action="store_true", help="fill --data, and measure nothing")


def obstacle(options: Namespace) -> str | None:
    return "--load-only needs --data" if options.load_only and not options.data else None


def run(options: Namespace) -> Iterator[Row]:
    sizes = sorted(set(options.sizes))
    smallest: dict[str, float] = {}
    with ExitStack() as stack:
        directory = options.data or stack.enter_context(scratch_directory())
        net = stack.enter_context(network.running())
        for size in sizes if "operator" not in options.only else ():
            place = directory.absolute() / str(size)
            with history.running(place, net, size, history.load_one_account) as stored:
                if options.load_only:
                    continue
                largest = size == sizes[-1]
                cases = [
                    c for c in _cases(stored, size, options.requests) if options.only in c.name
                ]
                if not cases and options.only not in "verify":
                    raise VoidRun(f"no measure has {options.only!r} in its name")
                for case in cases:
                    base = smallest.setdefault(case.name, p95 := _p95(stored, size, case, options))
                    if largest:
                        yield from _rows(case, sizes, base, p95)
                if largest and options.only in "verify":
                    yield from trio.run(_verify, stored)
        if "operator" in options.only or not options.only:
            size = sizes[-1]
            with history.running(
                directory.absolute() / f"{size}-tenants", net, size, tenants.load
            ) as stored:
                for case in () if options.load_only else _operator_cases(stored, size):
                    if options.only in case.name:
                        yield from _rows(case, [size], 0, _p95(stored, size, case, options))


def _p95(stored: History, size: int, case: Case, options: Namespace) -> float:
    times = trio.run(_time, stored, case, options.requests, options.seconds)
    p95 = percentile(times, 95) * 1000
    progress(f"{size:,}: {case.name}: {p95:,.1f} ms, of {len(times)} requests")
    return p95


def _operator_cases(stored: History, size: int) -> Iterator[Case]:
    busiest, waiting = "tenant 1", size // tenants.WAITING_SHARE
    rare, header_id = stored.database.value(
        "select (address, header_id) from messages where account = $1 order by id limit 1",
        stored.manifest.account,
    )
    lists: dict[str, tuple[str, dict[str, Any]]] = {
        "accounts, a page": ("accounts", {}),
        "accounts, all": ("accounts", {"limit": tenants.ACCOUNTS}),
        "accounts, by name": ("accounts", {"search": "tenant 99"}),
        "keys": ("keys", {}),
        "operators": ("operators", {}),
        "audit": ("audit", {}),
        "audit, content read": ("audit", {"content": "true"}),
        "destinations": ("destinations", {}),
        "sources": ("sources", {}),
        "nodes": ("nodes", {}),
        "latest messages": ("messages", {}),
        "search, an address of every account": ("messages", {"search": tenants.EVERYONES_CUSTOMER}),
        "search, another address": ("messages", {"search": rare}),
        "search, a Message-ID": ("messages", {"search": header_id}),
    }

    def case(name: str, route: str, query: dict[str, Any], right: Callable[[Any], object]) -> Case:
        return Case(f"operator: {name}", _SURVEY, [f"/v1/admin/{route}?{urlencode(query)}"], right)

    for name, (route, query) in lists.items():
        yield case(name, route, query, lambda page: page["data"])
    yield case(
        "search, absent", "messages", {"search": "no@a.example"}, lambda page: not page["data"]
    )
    yield case(
        f"queue of {waiting:,}",
        "queue",
        {},
        lambda shape: shape["total"]["messages"] == waiting and shape["senders"],
    )
    yield case("queue, one account", "queue", {"account": busiest}, lambda shape: shape["senders"])
    yield case(
        "queue, one stream", "queue", {"stream": "newsletter"}, lambda shape: shape["senders"]
    )


def _rows(case: Case, sizes: list[int], base: float, p95: float) -> Iterator[Row]:
    if len(sizes) > 1:
        yield Row(f"{case.name}, p95 at {sizes[0]:,}", base, "ms")
    yield Row(f"{case.name}, p95 at {sizes[-1]:,}", p95, "ms", case.target)
    if len(sizes) > 1:
        yield Row(f"{case.name}, growth", p95 / base, "×", _GROWTH)


def _cases(stored: History, size: int, requests: int) -> Iterator[Case]:
    old = stored.sample(requests + 1)
    for name, ids, has_body in (("aged out", old, False), ("10 KB", _send(stored, requests), True)):
        yield Case(
            f"one message, {name}",
            _LOOKUP,
            [f"/v1/messages/{id}" for id in ids],
            partial(_is_whole, has_body),
        )

    def listing(name: str, query: dict[str, Any]) -> Case:
        def right(page: Any) -> bool:
            if name.endswith("absent"):
                return not page["data"]
            unsure = name.endswith("together") or ("rare" in name and size < _FEWEST_MESSAGES)
            return bool(page["data"]) or unsure

        searching = "search" in query
        path = f"/v1/messages?{urlencode(query, doseq=True)}"
        kind, target = ("search", _SURVEY) if searching else ("list", _LOOKUP)
        return Case(f"{kind} {name}", target, [path], right)

    for name, query in _queries(stored, size, old[0]).items():
        yield listing(name, query)

    for zone in ("UTC", "America/New_York", "Asia/Kathmandu"):
        yield Case(
            f"statistics, 365 days, {zone}",
            _SURVEY,
            [f"/v1/stats/messages?days=365&tz={zone}"],
            partial(_counts_over, 0.9 * size, "data"),
        )
    for name, query_text, share in (("", "", 0.9), (", one stream", "&stream=newsletter", 0.2)):
        yield Case(
            f"analytics, 365 days{name}",
            _SURVEY,
            [f"/v1/analytics/delivery?days=365{query_text}"],
            partial(_counts_over, share * size, "providers"),
        )


def _is_whole(has_body: bool, message: Any) -> bool:
    return bool(message["recordIntact"]) and bool(message["content"]) == has_body


def _counts_over(least: float, rows: str, answer: Any) -> bool:
    return bool(sum(row["total"] for row in answer[rows]) > least)


def _queries(stored: History, size: int, cursor: str) -> dict[str, dict[str, Any]]:
    """Filters on the values that history.sql draws."""
    busy_domain, _, rare_domain = stored.manifest.domains
    until = datetime.fromisoformat(stored.manifest.until)
    week = {
        "from": (until - timedelta(days=300)).isoformat(),
        "until": (until - timedelta(days=293)).isoformat(),
    }
    oldest, subject = stored.database.value(
        "select (address, subject) from messages "
        "where account = $1 and 'order' = any (tags) order by id limit 1",
        stored.manifest.account,
    )
    regular = "olivia.smith0@inbox0.example"
    order = next(word for word in subject.split() if word.isdecimal())
    return {
        "unfiltered": {},
        "deep page of 100": {"before": cursor, "limit": 100},
        "one old week": week,
        "status, common": {"status": "delivered"},
        "status, 2%": {"status": "bounced"},
        "status, rare": {"status": "complained"},
        "status, absent": {"status": "sending"},
        "status, two": {"status": ["rejected", "complained"]},
        "to, common": {"to": regular},
        "to, rare": {"to": oldest},
        "to, absent": {"to": "nobody@inbox0.example"},
        "domain, common": {"domain": busy_domain},
        "domain, rare": {"domain": rare_domain},
        "stream, common": {"stream": "newsletter"},
        "stream, rare": {"stream": "alerts"},
        "tag, common": {"tag": "order"},
        "tag, rare": {"tag": "recall"},
        "tag, absent": {"tag": "unused"},
        "metadata, common": {"metadata": "plan:free"},
        "metadata, rare": {"metadata": f"order:{1_000_001 + size // 3}"},
        "metadata, absent": {"metadata": "plan:unused"},
        "two common tags": {"tag": ["order", "app"]},
        "two common tags, absent": {"tag": ["order", "shipping"]},
        "common tag, rare status": {"tag": "web", "status": "complained"},
        "rare tag, common status": {"tag": "recall", "status": "delivered"},
        "stream, tag and status": {"stream": "newsletter", "tag": "invoice", "status": "bounced"},
        "domain and status in a week": {"domain": busy_domain, "status": "bounced", **week},
        "to and status together": {"to": regular, "status": "bounced"},
        "two rare values together": {"stream": "alerts", "domain": rare_domain},
        "3 letters, common": {"search": "ord"},
        "3 letters, rare": {"search": "bat"},
        "3 letters, absent": {"search": "zqx"},
        "word, common": {"search": "Password"},
        "word, rare": {"search": "recall"},
        "part of an address, rare": {"search": oldest.partition("@")[0]},
        "order number, rare": {"search": order},
        "word, absent": {"search": "marmalade"},
        "common words, absent": {"search": "your order is confirmed"},
        "common word and status": {"search": "order", "status": "bounced"},
        "common word, rare status": {"search": "order", "status": "complained"},
        "common word, rare tag, absent": {"search": "order", "tag": "recall"},
        "common word, in an old week": {"search": "order", **week},
    }


def _send(stored: History, messages: int) -> list[str]:
    """Real mail, which unlike the loaded kind has a body. Returns once it is delivered."""
    url, bodies = f"{stored.node.url}/v1/emails", waybill.single_sends(messages)
    replies = trio.run(http_load.post_all, url, stored.manifest.key, bodies, 4)
    wait_for(lambda: not stored.database.query("select from queue limit 1"), "an empty queue")
    return [json.loads(reply.expect(202, "a send"))["id"] for reply in replies]


async def _time(stored: History, case: Case, requests: int, seconds: int) -> list[float]:
    """One request at a time, after one that warms the cache and is not counted."""
    times: list[float] = []
    with closing(Client(stored.node.url, stored.manifest.key)) as client:
        for path in islice(cycle(case.paths), requests + 1):
            reply = await client.request(path)
            if not case.right(json.loads(reply.expect(200, path))):
                raise VoidRun(f"{path} gave a wrong answer: {reply.body[-300:]!r}")
            times.append(reply.seconds)
            if len(times) > _FEWEST_REQUESTS and sum(times) > seconds:
                break
    return times[1:]


async def _verify(stored: History) -> list[Row]:
    """Verify the chain amid a light, steady load of sends."""
    bodies = waybill.single_sends(_QUIET_SENDS)
    verdicts: list[http_load.Reply] = []
    times: list[float] = []

    async def send(body: bytes, due: float) -> None:
        reply = await client.request("/v1/emails", body, due)
        reply.expect(202, "a send")
        times.append(reply.seconds * 1000)

    with closing(Client(stored.node.url, stored.manifest.key)) as client:
        await http_load.at_rate(_SENDS_A_SECOND, bodies, send)
        async with http_load.tasks() as nursery:
            meanwhile = takewhile(lambda _: not verdicts, cycle(bodies))
            nursery.start_soon(http_load.at_rate, _SENDS_A_SECOND, meanwhile, send)
            verdicts.append(reply := await client.request("/v1/account/verify"))

    chain = json.loads(reply.expect(200, "verify"))
    if not chain["intact"]:
        raise VoidRun(f"the chain is broken: {chain['problem']}")
    events, before, during = int(chain["checked"]), times[:_QUIET_SENDS], times[_QUIET_SENDS:]
    return [
        Row(f"verify, {events:,} events", events / reply.seconds, "events/s", _VERIFY),
        Row("send before verify, p50", percentile(before, 50), "ms"),
        Row("send before verify, p99", percentile(before, 99), "ms"),
        Row("send during verify, p50", percentile(during, 50), "ms"),
        Row("send during verify, p99", percentile(during, 99), "ms", _UNSTALLED),
    ]
