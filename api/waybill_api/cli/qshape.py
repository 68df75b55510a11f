"""Printing the queue as a table of destinations by message age, with its senders and holds."""

from collections.abc import Sequence

import click
import msgspec

from waybill_api.cli.output import print_rows
from waybill_engine.admin.queue_shape import QueueCounts, QueueHold, QueueShape, QueueSource


def print_shape(shape: QueueShape) -> None:
    destinations = shape.destinations
    rows = [_row("TOTAL", shape.total), *(_row(d.destination, d, d.domains) for d in destinations)]
    print_rows(rows if destinations else [], as_json=False, empty="The queue is empty.")
    if shape.has_more:
        click.echo("There are more destinations; raise --limit to see them.")
    if destinations:
        sources = [_source_row(d.destination, each) for d in destinations for each in d.sources]
        for table in (sources, msgspec.to_builtins(shape.senders)):
            click.echo()
            print_rows(table, as_json=False, empty="")
    click.echo()
    print_holds(shape.holds)


def print_holds(holds: Sequence[QueueHold]) -> None:
    if holds:
        click.echo("Holds in force (* is any):")
    starred = [{k: value or "*" for k, value in row.items()} for row in msgspec.to_builtins(holds)]
    print_rows(starred, as_json=False, empty="No hold is in force.")


def _row(name: str, counts: QueueCounts, domains: list[str] | None = None) -> dict[str, object]:
    return {
        "destination": name,
        "total": counts.messages,
        **counts.ages,
        "scheduled": counts.scheduled,
        "deferred": counts.deferred,
        "domains": domains,
    }


def _source_row(destination: str, source: QueueSource) -> dict[str, object]:
    until = source.suspended_until
    return {
        "destination": destination,
        "source": source.source,
        "messages": source.messages,
        "window": f"{source.window}/{source.max_window}" if source.window else None,
        "state": f"suspended until {until}: {source.cause}" if until else source.cause,
        "last error": source.last_error,
    }
