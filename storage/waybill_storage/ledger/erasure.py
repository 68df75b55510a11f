"""Erasing one recipient from an account's record, or a whole account."""

from uuid import UUID

from waybill_storage.db.connection import Statements
from waybill_storage.db.database import Arguments, Database
from waybill_storage.ledger import events
from waybill_storage.ledger.chain import AccountRef, new_event

MESSAGES = 200  # for each `recipient.erased` event
ROWS = 5000  # of a deleted account, for each statement

# These go first: nothing more is then accepted, sent or recorded, and events may be deleted.
_FIRST = ["keys", "queue", "endpoints", "chain_heads"]


async def unsettled(database: Statements, account: int, address: str) -> list[UUID]:
    rows = await database.fetch(
        """
        select id from messages m where account = $1 and address = $2
        and exists (select from queue where account = $1 and id = m.id)
        """,
        account,
        address,
    )
    return [row[0] for row in rows]


async def erase_some(database: Database, account_ref: AccountRef, address: str) -> tuple[int, int]:
    """Erase one batch of settled messages. Return the numbers of messages and events erased."""
    async with database.transaction() as transaction:
        # Neither pruning nor a fold of the statistics may carry the address elsewhere meanwhile.
        await transaction.fetch("select pg_advisory_xact_lock(hashtext('shifts'), 0)")
        # Locked before their events are read, so that no late outcome or report slips between.
        ids = await transaction.value(
            f"""
            select array(
                select id from messages m where account = $1 and address = $2
                and not exists (select from queue where account = $1 and id = m.id)
                order by id limit {MESSAGES} for update
            )
            """,
            account_ref.number,
            address,
        )
        seqs = await transaction.value(
            """
            with pruned as (delete from remnants where account = $1 and address = $3 returning id)
            select array(
                select seq from events
                where account = $1 and message = any ($2 || array(select id from pruned))
                  and detail is not null
                union
                select seq from events
                where account = $1 and type in ('suppression.created', 'suppression.deleted')
                  and strpos(detail, '"address":' || to_json($3::text)::text) > 0
                order by seq
            )
            """,
            account_ref.number,
            ids,
            address,
        )
        if ids or seqs:
            record = new_event(
                account_ref, "recipient.erased", {"messages": len(ids), "seqs": seqs}
            )
            bind = Arguments([account_ref.number, ids, seqs])
            event = f"({events.as_array(bind, [record])})[1]"
            await transaction.fetch(f"select erase($1, $2, $3, {event})", *bind)
    return len(ids), len(seqs)


async def empty_groups(database: Statements) -> None:
    await database.fetch("select empty_erased_groups()")


async def empty_account(database: Database, account: int) -> None:
    """Delete an account's rows from every table. Repeat until no node has added any more."""
    rows = await database.fetch(
        """
        select c.oid::regclass::text from pg_class c join pg_attribute a on a.attrelid = c.oid
        where c.relkind = 'r' and a.attname = 'account'
          and (c.relnamespace, c.relowner)
              = (select relnamespace, relowner from pg_class where oid = 'accounts'::regclass)
        """
    )
    tables = [*_FIRST, *sorted({row[0] for row in rows} - {*_FIRST})]
    while any([await _empty_table(database, table, account) for table in tables]):
        pass


async def _empty_table(database: Database, table: str, account: int) -> bool:
    sql = f"""
        with batch as (select ctid from {table} where account = $1 limit {ROWS}),
             gone as (delete from {table} where ctid = any (array(select ctid from batch)))
        select exists (select from batch)
    """
    held_any = False
    while await database.value(sql, account):
        held_any = True
    return held_any


async def remove_account(database: Statements, account: int) -> None:
    """Delete an emptied account, and tell the nodes, so that they stop checking its chain."""
    await database.fetch(
        """
        with gone as (delete from accounts where number = $1 returning number)
        select pg_notify('waybill', 'events ' || number) from gone
        """,
        account,
    )
