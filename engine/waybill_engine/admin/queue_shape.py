"""The queue's shape: its destinations by message age, who fills it, and the holds on it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Annotated, Any

from msgspec import Meta, Struct

from waybill_storage.accounts import accounts
from waybill_storage.db.database import Database
from waybill_storage.ids import show_id, show_optional_id, show_optional_time, show_time
from waybill_storage.queue import backlog, holds
from waybill_storage.queue.backlog import (
    AGE_MINUTES,
    DestinationState,
    QueueBucket,
    QueueShare,
    SourceStop,
)
from waybill_storage.queue.holds import Hold, Reason
from waybill_storage.queue.selection import Selection

_BANDS = [*map(str, AGE_MINUTES), f"{AGE_MINUTES[-1]}+"]
_STOPPED: dict[SourceStop, str] = {
    "disabled": "is disabled, so its mail waits until its pool has a source that is not",
    "capped": "has reached its daily cap, and goes on at midnight UTC",
    "warming": "has reached today's warm-up cap there, and goes on at midnight UTC",
}


class QueueCounts(Struct, rename="camel"):
    messages: int
    ages: dict[str, int]
    scheduled: int
    deferred: int
    oldest: str | None


class QueueSender(Struct, rename="camel"):
    account: str
    account_id: str
    stream: str
    messages: int
    oldest: str | None


class QueueSource(Struct, rename="camel"):
    source: str
    messages: int
    window: int | None
    max_window: int | None
    suspended_until: str | None
    cause: str | None
    last_error: str | None


class QueueDestination(QueueCounts):
    destination: str
    domains: list[str]
    sources: list[QueueSource]
    senders: list[QueueSender]
    reasons: Annotated[list[str], Meta(description="Why its mail waits, in sentences")]
    next_retry_at: str | None


class QueueSelection(Struct, rename="camel"):
    account: str | None
    stream: str | None
    key_id: str | None
    tag: str | None
    destination: str | None


class QueueHold(Struct, rename="camel"):
    reason: Reason
    account: str | None
    stream: str | None
    key_id: str | None
    tag: str | None
    destination: str | None
    created_at: str


class QueueShape(Struct, rename="camel"):
    total: QueueCounts
    destinations: list[QueueDestination]
    has_more: bool
    senders: list[QueueSender]
    holds: list[QueueHold]
    selection: Annotated[QueueSelection, Meta(description="The selectors, spelt as in a hold")]


async def shape(database: Database, selection: Selection, limit: int) -> QueueShape:
    """Describe the `limit` largest destinations, and as many of the largest senders."""
    buckets = await backlog.buckets(database, selection)
    grouped: dict[str, list[QueueBucket]] = defaultdict(list)
    for bucket in buckets:
        grouped[bucket.destination].append(bucket)
    names = sorted(grouped, key=lambda name: (-sum(b.messages for b in grouped[name]), name))[
        :limit
    ]
    states = await backlog.destination_states(database, names)
    pairs = {(name, bucket.source) for name in names for bucket in grouped[name]}
    stops = await backlog.stopped_sources(database, pairs)
    senders: dict[str | None, list[QueueSender]] = defaultdict(list)
    for share in await backlog.largest_shares(database, selection, names, limit):
        senders[share.destination].append(_sender(share))
    account = await accounts.by_number(database, selection.account) if selection.account else None
    return QueueShape(
        total=QueueCounts(**_counts(buckets)),
        destinations=[
            _destination(name, grouped[name], states, stops, senders[name]) for name in names
        ],
        has_more=len(grouped) > limit,
        senders=senders[None],
        holds=await described(database, await holds.in_force(database)),
        selection=QueueSelection(**_selectors(selection, account.name if account else None)),
    )


async def described(database: Database, listed: Sequence[Hold]) -> list[QueueHold]:
    owners = await accounts.every(database) if listed else []
    names: dict[int | None, str] = {account.number: account.name for account in owners}
    return [
        QueueHold(
            **_selectors(selection, names.get(selection.account)),
            reason=reason,
            created_at=show_time(created_at),
        )
        for reason, selection, created_at in listed
    ]


def _selectors(selection: Selection, account_name: str | None) -> dict[str, str | None]:
    return {
        "account": account_name,
        "stream": selection.stream,
        "key_id": show_optional_id("key", selection.key_id),
        "tag": selection.tag,
        "destination": selection.destination,
    }


def _counts(buckets: Sequence[QueueBucket]) -> dict[str, Any]:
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


def _sender(share: QueueShare) -> QueueSender:
    account_id, oldest = show_id("acc", share.account_id), show_optional_time(share.since)
    return QueueSender(share.account_name, account_id, share.stream, share.messages, oldest)


def _destination(
    name: str,
    buckets: list[QueueBucket],
    states: dict[tuple[str, str], DestinationState],
    stops: dict[tuple[str, str], SourceStop],
    senders: list[QueueSender],
) -> QueueDestination:
    sources = []
    for source in sorted({bucket.source for bucket in buckets}):
        state = states.get((name, source), DestinationState())
        sources.append(
            QueueSource(
                source=source,
                messages=sum(bucket.messages for bucket in buckets if bucket.source == source),
                window=state.width,
                max_window=state.max_width,
                suspended_until=show_optional_time(state.suspended_until),
                cause=state.cause,
                last_error=state.last_error,
            )
        )
    largest_first = sorted(buckets, key=lambda bucket: -bucket.messages)
    domains = list(dict.fromkeys(domain for bucket in largest_first for domain in bucket.domains))
    retries = [bucket.next_retry for bucket in buckets if bucket.next_retry]
    return QueueDestination(
        **_counts(buckets),
        destination=name,
        domains=domains[:3],
        sources=sources,
        senders=senders,
        reasons=_reasons(buckets, [(each, stops.get((name, each.source))) for each in sources]),
        next_retry_at=show_optional_time(min(retries, default=None)),
    )


def _reasons(
    buckets: Sequence[QueueBucket], sources: Sequence[tuple[QueueSource, SourceStop | None]]
) -> list[str]:
    reasons = []
    for source, stop in sources:
        if stop:
            reasons.append(f"The source {source.source} {_STOPPED[stop]}.")
        elif source.suspended_until:
            reasons.append(f"The source {source.source} is suspended there because {source.cause}.")
        elif source.cause:
            reasons.append(f"The source {source.source} is slowed there: {source.cause}.")
    postponed = sorted({bucket.postponed for bucket in buckets if bucket.postponed})
    reasons += [f"Some mail waits for {reason}." for reason in postponed]
    amounts = {
        "Paused or held": sum(bucket.held for bucket in buckets),
        "Waiting for a retry": sum(bucket.deferred for bucket in buckets),
        "Scheduled for later": sum(bucket.messages for bucket in buckets if not bucket.band),
    }
    amounts["Due"] = sum(b.messages for b in buckets) - sum(amounts.values())
    return reasons + [f"{what}: {amount:,}." for what, amount in amounts.items() if amount > 0]
