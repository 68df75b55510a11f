"""Pausing, resuming, flushing and cancelling queued mail, with an audit event for each."""

from typing import NamedTuple

import trio

from waybill_engine.delivery import ledger_entries
from waybill_storage.accounts import accounts
from waybill_storage.db.database import Database
from waybill_storage.db.errors import Unavailable
from waybill_storage.ids import show_optional_id
from waybill_storage.ledger import events
from waybill_storage.ledger.chain import Detail, NewEvent, new_event
from waybill_storage.ledger.writer import Ledger
from waybill_storage.queue import backlog, holds
from waybill_storage.queue.holds import Hold
from waybill_storage.queue.selection import Selection

COMMIT_SECONDS = 60

_CANCELED = {"reason": "canceled", "error": "The operator canceled this message"}


class CancelCounts(NamedTuple):
    canceled: int
    missed: int  # messages that were being sent, or had finished


async def pause(database: Database, selection: Selection) -> tuple[bool, int]:
    """Pause delivery of matching mail, both queued and future.

    Return whether the pause is new, and how many queued messages match.
    """
    counts = await backlog.by_account(database, selection)
    audit = await _audit(database, "queue.paused", selection, counts, lasting=True)
    return await holds.place(database, "paused", selection, audit), sum(counts.values())


async def resume(database: Database, selection: Selection, *, exact: bool = False) -> list[Hold]:
    """Lift every pause that lies within the selection, or only the one that is `exact`ly it.

    Restored mail may have been sent already, so only a selection that names it releases it.
    """
    if selection.restored:
        return await _release_restored(database, selection)
    lifted = []
    for hold in await holds.in_force(database):
        is_meant = selection == hold.selection if exact else selection.covers(hold.selection)
        if hold.reason == "paused" and is_meant:
            counts = await backlog.by_account(database, hold.selection)
            audit = await _audit(database, "queue.resumed", hold.selection, counts, lasting=True)
            async with database.transaction() as transaction:
                if await holds.lift(transaction, hold.reason, hold.selection, audit):
                    lifted.append(hold)
    return lifted


async def _release_restored(database: Database, selection: Selection) -> list[Hold]:
    counts = await _begin(database, "queue.resumed", selection)
    released = [
        hold._replace(selection=selection._replace(account=hold.selection.account))
        for hold in await holds.in_force(database)
        if hold.reason == "restored" and hold.selection.account in counts
    ]
    await holds.release_restored(database, selection)
    await holds.drop_empty_restores(database)
    return released


async def flush(database: Database, selection: Selection) -> int:
    """Make deferred mail due now, and count it."""
    flushed = 0
    for account in await _begin(database, "queue.flushed", selection):
        async for ids in backlog.batches(database, account, selection):
            flushed += await backlog.make_due(database, account, ids)
    await backlog.announce_flush(database, selection)
    return flushed


async def cancel(database: Database, ledger: Ledger, selection: Selection) -> CancelCounts:
    counts = await _begin(database, "queue.canceled", selection)
    account_refs = {account.number: account.ref for account in await accounts.every(database)}
    found = canceled = 0
    for account in counts:
        async for ids in backlog.batches(database, account, selection):
            batch = [
                ledger_entries.withdrawn(account_refs[account], id, "rejected", _CANCELED)
                for id in ids
            ]
            tickets = [ledger.submit(entry) for entry in batch]
            with trio.move_on_after(COMMIT_SECONDS) as timeout:
                for entry, ticket in zip(batch, tickets, strict=True):
                    canceled += entry.changes[0].id not in await ticket.committed()
            if timeout.cancelled_caught:
                raise Unavailable("the commit is taking too long; run the command again")
            found += len(ids)
    await holds.drop_empty_restores(database)
    found = found if selection.messages is None else len(selection.messages)
    return CancelCounts(canceled, found - canceled)


def selectors(selection: Selection) -> Detail:
    more = {"stream": selection.stream, "restored": selection.restored}
    return {name: value for name, value in more.items() if value} | {
        "keyId": show_optional_id("key", selection.key_id),
        "tag": selection.tag,
        "destination": selection.destination,
    }


async def _begin(database: Database, type: str, selection: Selection) -> dict[int, int]:
    """Record the action before it starts, so that it is on record even if it is cut short.

    Return the number of matching messages for each account.
    """
    counts = await backlog.by_account(database, selection)
    await events.append(database, await _audit(database, type, selection, counts))
    return counts


async def _audit(
    database: Database,
    type: str,
    selection: Selection,
    counts: dict[int, int],
    *,
    lasting: bool = False,
) -> list[NewEvent]:
    """Return an audit event for each account that the action affects.

    A `lasting` action also affects accounts that have no matching mail yet. They are not told the
    tag or destination, which may be another account's secret.
    """
    audit = []
    one = selection.account and await accounts.by_number(database, selection.account)
    for account in [one] if one else await accounts.every(database):
        detail: Detail = {"messages": counts.get(account.number, 0)}
        if account.number in counts or account.number == selection.account:
            audit.append(new_event(account.ref, type, detail | selectors(selection)))
        elif lasting and selection.account is None:
            audit.append(new_event(account.ref, type, detail))
    return audit
