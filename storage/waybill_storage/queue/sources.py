"""The state of source addresses across the cluster. The settings define the sources."""

from collections.abc import Sequence
from typing import NamedTuple

from waybill_storage.db.connection import Statements
from waybill_storage.ledger import events
from waybill_storage.ledger.chain import NewEvent


class SourceState(NamedTuple):
    disabled: bool = False
    sent_today: int = 0
    urgent_today: int = 0  # the transactional part of that


async def states(database: Statements) -> dict[str, SourceState]:
    rows = await database.fetch(
        """
        select name, disabled, sent * (day = current_date)::integer,
               sent_urgent * (day = current_date)::integer
        from sources
        """
    )
    return {name: SourceState(*state) for name, *state in rows}


async def set_disabled(
    database: Statements, name: str, disabled: bool, audit: Sequence[NewEvent]
) -> bool:
    """Disable or enable a source. Return False, and record nothing, if nothing changes."""
    # Apart from the update, because schedulers hear only of updates.
    await database.fetch("insert into sources (name) values ($1) on conflict do nothing", name)
    change = "update sources set disabled = $2 where name = $1 and disabled <> $2"
    return await events.record(database, audit, change, name, disabled)
