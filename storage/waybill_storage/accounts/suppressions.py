"""Suppressions. The ledger writes those that follow from a message's outcome."""

from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from waybill_storage.db.connection import Statements
from waybill_storage.db.database import Arguments, Database
from waybill_storage.ids import first_id_at, new_id, now, show_id
from waybill_storage.ledger import events
from waybill_storage.ledger.chain import AccountRef, NewEvent, new_event
from waybill_storage.ledger.entries import EVERY_STREAM, SuppressionReason

BATCH = 5000


class SuppressionRow(NamedTuple):
    """One address in a suppression list, as it is imported or exported."""

    address: str  # the comparison key
    stream: str
    reason: SuppressionReason
    created_at: datetime
    detail: str | None
    smtp_status: str | None


class Suppression(NamedTuple):
    address: str
    stream: str
    reason: SuppressionReason
    created_at: datetime
    detail: str | None
    smtp_status: str | None
    id: UUID
    message: UUID | None


class Merged(NamedTuple):
    added: int
    raised: int  # to a complaint
    present: int


COLUMNS = ", ".join(Suppression._fields)

_MERGE = """
    insert into suppressions as s
        (account, address, stream, reason, created_at, detail, smtp_status, id)
    select $1, * from unnest(
        $2::text[], $3::text[], $4::text[], $5::timestamptz[], $6::text[], $7::text[], $8::uuid[]
    )
    on conflict (account, address, stream) do update
    set reason = case excluded.reason when 'complaint' then excluded.reason else s.reason end,
        detail = case excluded.reason when 'complaint' then excluded.detail else s.detail end
"""


async def reason_for(database: Statements, account: int, address: str, stream: str) -> str | None:
    reason: str | None = await database.value(
        "select reason from suppression_of($1, $2, $3)", account, address, stream
    )
    return reason


async def among(
    database: Statements, addresses: Collection[tuple[int, str]]
) -> dict[tuple[int, str], str]:
    rows = await database.fetch(
        """
        select a.*, reason from unnest($1::integer[], $2::text[]) a (account, address),
                                suppression_of(a.account, a.address, '')
        """,
        *zip(*addresses, strict=True),
    )
    return {(account, address): reason for account, address, reason in rows}


async def of_address(database: Statements, account: int, address: str) -> list[Suppression]:
    rows = await database.fetch(
        f"select {COLUMNS} from suppressions where account = $1 and address = $2", account, address
    )
    return [Suppression(*row) for row in rows]


async def page(
    database: Statements,
    account: int,
    limit: int,
    before: UUID | None,
    *,
    search: str = "",
    address: str | None = None,
    reason: SuppressionReason | None = None,
    stream: str | None = None,
) -> list[Suppression]:
    bind = Arguments([account, limit, before or UUID(int=2**128 - 1), search])
    equal = {"address": address, "reason": reason, "stream": stream}
    tests = "".join(f" and {name} = {bind(v)}" for name, v in equal.items() if v is not None)
    rows = await database.fetch(
        f"""
        select {COLUMNS} from suppressions
        where account = $1 and id < $3 and strpos(address, $4) > 0 {tests}
        order by id desc limit $2
        """,
        *bind,
    )
    return [Suppression(*row) for row in rows]


async def add(
    database: Statements,
    account_ref: AccountRef,
    address: str,
    detail: str | None,
    stream: str = EVERY_STREAM,
) -> None:
    """Suppress an address, unless it is already."""
    row = Suppression(address, stream, "manual", now(), detail, None, new_id(), None)
    await events.record(
        database,
        [_event(account_ref, "suppression.created", row)],
        f"""
        insert into suppressions (account, {COLUMNS}) values ($1, $2, $3, $4, $5, $6, $7, $8, $9)
        on conflict do nothing
        """,
        account_ref.number,
        *row,
    )


async def remove(
    database: Database,
    account_ref: AccountRef,
    address: str,
    stream: str | None,
    *,
    by_operator: bool = False,
) -> tuple[list[Suppression], int]:
    """Remove an address's entries. Return them, and how many protect them all from removal.

    A complaint does, unless an operator removes it and its report was not authenticated.
    """
    async with database.transaction() as transaction:
        # Locked, so that none becomes a complaint between this look and the removal.
        rows = await transaction.fetch(
            f"""
            select {COLUMNS} from suppressions
            where account = $1 and address = $2 and ($3::text is null or stream = $3)
            order by stream for update
            """,
            account_ref.number,
            address,
            stream,
        )
        found = [Suppression(*row) for row in rows]
        complaints = [entry for entry in found if entry.reason == "complaint"]
        protected = len(complaints)
        if by_operator:
            protected -= await transaction.value(
                """
                select count(*) from unnest($2::uuid[]) m where (
                    select not bool_or(strpos(detail, '"authenticated":true') > 0) from events
                    where account = $1 and message = m and type = 'complained'
                )
                """,
                account_ref.number,
                [entry.message for entry in complaints],
            )
        if found and not protected:
            await _delete(transaction, account_ref, found)
    return found, protected


async def lift_bounces(database: Database, account_ref: AccountRef, ids: Sequence[UUID]) -> int:
    """Remove these entries, except any that has become a complaint. Return how many went."""
    async with database.transaction() as transaction:
        rows = await transaction.fetch(
            f"""
            select {COLUMNS} from suppressions
            where account = $1 and id = any ($2) and reason = 'hard_bounce'
            order by address, stream for update
            """,
            account_ref.number,
            ids,
        )
        if found := [Suppression(*row) for row in rows]:
            await _delete(transaction, account_ref, found)
    return len(found)


async def _delete(
    transaction: Statements, account_ref: AccountRef, found: list[Suppression]
) -> None:
    sql = (
        "select array(select id from suppressions where account = $1 and id = any ($2) and erased)"
    )
    erased = await transaction.value(sql, account_ref.number, [entry.id for entry in found])
    named = [entry._replace(address="") if entry.id in erased else entry for entry in found]
    await events.record(
        transaction,
        [_event(account_ref, "suppression.deleted", entry) for entry in named],
        "delete from suppressions where account = $1 and id = any ($2)",
        account_ref.number,
        [entry.id for entry in found],
    )


async def merge(
    database: Database,
    account_ref: AccountRef,
    suppression_rows: Sequence[SuppressionRow],
    *,
    dry_run: bool = False,
) -> Merged:
    """Add a whole list or none of it. Only a complaint changes an entry that is there."""
    changes: list[SuppressionRow] = []
    raised = 0
    # In the ledger's order, so that the two cannot deadlock.
    for batch in batches(sorted(suppression_rows)):
        held = await _reasons_held(database, account_ref.number, batch)
        for imported, reason in zip(batch, held, strict=True):
            if reason is None or imported.reason == "complaint" != reason:
                changes.append(imported)
                raised += reason is not None
    merged = Merged(len(changes) - raised, raised, len(suppression_rows) - len(changes))
    if changes and not dry_run:
        *earlier, last = batches(changes)
        async with database.transaction() as transaction:
            for batch in earlier:
                await transaction.fetch(_MERGE, account_ref.number, *_arrays(batch))
            # One event, and at the end: the account's mail waits while its chain is locked.
            event = new_event(account_ref, "suppression.imported", merged._asdict())
            await events.record(transaction, [event], _MERGE, account_ref.number, *_arrays(last))
    return merged


async def every(database: Statements, account: int) -> AsyncIterator[list[SuppressionRow]]:
    """The whole list in batches, by address. No transaction waits for a slow reader."""
    after = ("", "")
    while rows := await database.fetch(
        f"""
        select {", ".join(SuppressionRow._fields)} from suppressions
        where account = $1 and (address, stream) > ($2, $3) order by address, stream limit $4
        """,
        account,
        *after,
        BATCH,
    ):
        yield (batch := [SuppressionRow(*row) for row in rows])
        after = batch[-1].address, batch[-1].stream


async def _reasons_held(
    database: Statements, account: int, batch: Sequence[SuppressionRow]
) -> list[str | None]:
    reasons: list[str | None] = await database.value(
        """
        select array(
            select (select reason from suppressions s
                    where (s.account, s.address, s.stream) = ($1, l.address, l.stream))
            from unnest($2::text[], $3::text[]) with ordinality l (address, stream, place)
            order by place
        )
        """,
        account,
        [imported.address for imported in batch],
        [imported.stream for imported in batch],
    )
    return reasons


def batches(suppression_rows: Sequence[SuppressionRow]) -> Iterator[Sequence[SuppressionRow]]:
    return (
        suppression_rows[start : start + BATCH] for start in range(0, len(suppression_rows), BATCH)
    )


def _arrays(batch: Sequence[SuppressionRow]) -> list[Sequence[object]]:
    # Pages go by id, so an id carries the entry's own date and not the import's.
    ids = [UUID(int=first_id_at(row.created_at).int | new_id().int % 2**80) for row in batch]
    return [*zip(*batch, strict=True), ids]


def _event(account_ref: AccountRef, type: str, entry: Suppression) -> NewEvent:
    detail = {
        "suppressionId": show_id("sup", entry.id),
        "address": entry.address or None,
        "reason": entry.reason,
        "stream": entry.stream or None,
    }
    return new_event(account_ref, type, detail)
