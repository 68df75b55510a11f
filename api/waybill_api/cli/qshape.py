"""The queue as a table of destinations by message age, and the holds on it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import click

from waybill_api.cli.output import print_rows
from waybill_engine.admin.queue_control import selectors
from waybill_storage.accounts import accounts
from waybill_storage.db.database import Database
from waybill_storage.ids import show_optional_time, show_time
from waybill_storage.queue import backlog, holds
from waybill_storage.queue.backlog import AGE_MINUTES, DestinationState, QueueBucket
from waybill_storage.queue.holds import Hold
from waybill_storage.queue.selection import Selection

Json = dict[str, Any]

_BANDS = [*map(str, AGE_MINUTES), f"{AGE_MINUTES[-1]}+"]


async def shape(database: Database, selection: Selection, limit: int) -> Json:
    buckets = await backlog.buckets(database, selection)
    grouped: dict[str, list[QueueBucket]] = defaultdict(list)
    for bucket in buckets:
        grouped[bucket.destination].append(bucket)
    names = sorted(grouped, key=lambda name: (-sum(b.messages for b in grouped[name]), name))
    states = await backlog.destination_states(database, names[:limit])
    return {
        "total": _counts(buckets),
        "destinations": [_destination(name, grouped[name], states) for name in names[:limit]],
        "hasMore": len(names) > limit,
        "holds": await hold_rows(database, await holds.in_force(database)),
    }


async def hold_rows(database: Database, listed: Sequence[Hold]) -> list[Json]:
    names: dict[int | None, str] = {a.number: a.name for a in await accounts.every(database)}
    return [
        {"reason": reason, "account": names.get(selection.account)}
        | selectors(selection)
        | {"createdAt": show_time(created_at)}
        for reason, selection, created_at in listed
    ]


def print_shape(shape: Json) -> None:
    destinations = shape["destinations"]
    rows = [_row("TOTAL", shape["total"]), *(_row(d["destination"], d) for d in destinations)]
    print_rows(rows if destinations else [], as_json=False, empty="The queue is empty.")
    if shape["hasMore"]:
        click.echo("There are more destinations; raise --limit to see them.")
    if destinations:
        click.echo()
        rows = [_source_row(d["destination"], each) for d in destinations for each in d["sources"]]
        print_rows(rows, as_json=False, empty="")
    click.echo()
    print_holds(shape["holds"])


def print_holds(rows: Sequence[Json]) -> None:
    if rows:
        click.echo("Holds in force (* is any):")
    starred = [{name: value or "*" for name, value in row.items()} for row in rows]
    print_rows(starred, as_json=False, empty="No hold is in force.")


def _counts(buckets: Sequence[QueueBucket]) -> Json:
    bands: Counter[int] = Counter()
    for bucket in buckets:
        bands[bucket.band] += bucket.messages
    return {
        "messages": bands.total(),
        "ages": {name: bands[band] for band, name in enumerate(_BANDS, 1)},
        "scheduled": bands[0],
        "deferred": sum(bucket.deferred for bucket in buckets),
        "oldest": show_optional_time(min((b.since for b in buckets if b.band), default=None)),
    }


def _destination(
    name: str, buckets: list[QueueBucket], states: dict[tuple[str, str], DestinationState]
) -> Json:
    sources = []
    for source in sorted({bucket.source for bucket in buckets}):
        state = states.get((name, source), DestinationState())
        sources.append(
            {
                "source": source,
                "messages": sum(bucket.messages for bucket in buckets if bucket.source == source),
                "window": state.width,
                "maxWindow": state.max_width,
                "suspendedUntil": show_optional_time(state.suspended_until),
                "cause": state.cause,
                "lastError": state.last_error,
            }
        )
    largest_first = sorted(buckets, key=lambda bucket: -bucket.messages)
    domains = list(dict.fromkeys(domain for bucket in largest_first for domain in bucket.domains))
    return {"destination": name, "domains": domains[:3], **_counts(buckets), "sources": sources}


def _row(name: str, counts: Json) -> Json:
    return {
        "destination": name,
        "total": counts["messages"],
        **counts["ages"],
        "scheduled": counts["scheduled"],
        "deferred": counts["deferred"],
        "domains": counts.get("domains"),
    }


def _source_row(destination: str, source: Json) -> Json:
    until = source["suspendedUntil"]
    return {
        "destination": destination,
        "source": source["source"],
        "messages": source["messages"],
        "window": f"{source['window']}/{source['maxWindow']}" if source["window"] else None,
        "state": f"suspended until {until}: {source['cause']}" if until else source["cause"],
        "last error": source["lastError"],
    }
