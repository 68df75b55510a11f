"""Erasing one recipient from an account's record, or a whole account."""

import re
from collections.abc import AsyncIterator, Callable, Collection
from typing import NamedTuple
from uuid import UUID

from waybill_storage.db.connection import Statements
from waybill_storage.db.database import Arguments, Database
from waybill_storage.ledger import events
from waybill_storage.ledger.chain import AccountRef, Detail, new_event
from waybill_storage.ledger.events import Event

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


async def erase_some(
    database: Database,
    account_ref: AccountRef,
    address: str,
    by: Detail,
    mentions: Callable[[str], bool],
) -> tuple[int, int, set[str]]:
    """Erase one batch of settled messages.

    Return the numbers of messages and events erased, and the other texts that went with them.
    """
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
        texts = await _blank_mentions(transaction, account_ref.number, ids, address, mentions)
        sql = "update suppressions set erased = true where account = $1 and address = $2"
        await transaction.fetch(sql, account_ref.number, address)
        if ids or seqs:
            record = new_event(
                account_ref, "recipient.erased", by | {"messages": len(ids), "seqs": seqs}
            )
            bind = Arguments([account_ref.number, ids, seqs])
            event = f"({events.as_array(bind, [record])})[1]"
            await transaction.fetch(f"select erase($1, $2, $3, {event})", *bind)
    return len(ids), len(seqs), texts


async def _blank_mentions(
    transaction: Statements,
    account: int,
    ids: list[UUID],
    address: str,
    mentions: Callable[[str], bool],
) -> set[str]:
    """`erase` finds only the plain address, so put that in the place of its other spellings."""
    rows = await transaction.fetch(
        """
        select tags || header_id || sender from messages
        where account = $1 and id = any ($2)
        """,
        account,
        ids,
    )
    if found := [text for text in {text for (texts,) in rows for text in texts} if mentions(text)]:
        await transaction.fetch("select unlabel($1, $2)", account, ids)
        await transaction.fetch(
            """
            with counts as (
                delete from histograms where account = $1 and kind = 'tag' and name = any ($3)
            )
            update messages
            set tags = array(select tag from unnest(tags) tag where tag <> all ($3)),
                header_id = case when header_id = any ($3) then $4 else header_id end
            where account = $1 and id = any ($2)
            """,
            account,
            ids,
            found,
            address,
        )
    return set(found)


async def resample(database: Statements, traces: Collection[str]) -> None:
    """Renew the planner's statistics of each table whose sampled values hold one of these texts."""
    whole = sorted((trace.lower() for trace in traces), key=len)[:100]  # not as part of another
    rows = await database.fetch(
        """
        select distinct coalesce(i.indrelid, c.oid)::regclass::text
        from pg_stats s
        join pg_class c on (c.relname, c.relnamespace) = (s.tablename, s.schemaname::regnamespace)
        left join pg_index i on i.indexrelid = c.oid,
        lower(concat(most_common_vals, histogram_bounds, most_common_elems)) sampled
        where c.relnamespace = (select relnamespace from pg_class where oid = 'accounts'::regclass)
          and sampled ~ $1
        """,
        f"(?<![a-z0-9.])({'|'.join(map(re.escape, whole))})(?![a-z0-9]|[.][a-z0-9])",
    )
    for (table,) in rows:
        await database.fetch(f"analyze {table}", seconds=120)


class KeptErasure(NamedTuple):
    id: UUID
    account: int
    address_mac: bytes


async def keep(database: Statements, erasures: Collection[KeptErasure]) -> None:
    bind = Arguments()
    rows = bind.rows(erasures, "uuid integer bytea")
    await database.fetch(
        f"""
        with added as (insert into erasures select * from {rows} on conflict do nothing)
        select pg_notify('waybill', 'erasure') is null
        """,
        *bind,
    )


async def kept(database: Statements) -> list[KeptErasure]:
    rows = await database.fetch("select id, account, address_mac from erasures")
    return [KeptErasure(*row) for row in rows]


async def addresses(database: Statements, account: int) -> AsyncIterator[str]:
    """Yield every address that the account holds. One may come more than once."""
    for table in ("messages", "suppressions", "remnants"):
        sql = f"""
            select distinct address from {table} where account = $1 and address > $2
            order by 1 limit {ROWS}
        """
        after = ""
        while rows := await database.fetch(sql, account, after, seconds=120):
            for (after,) in rows:
                yield after
    sql = f"""
        select seq, detail::json ->> 'address' from events
        where account = $1 and type in ('suppression.created', 'suppression.deleted') and seq > $2
        order by seq limit {ROWS}
    """
    seq = 0
    while rows := await database.fetch(sql, account, seq, seconds=120):
        seq = rows[-1][0]
        for address in filter(None, (row[1] for row in rows)):
            yield address


async def messages_to(database: Statements, account: int, address: str) -> AsyncIterator[UUID]:
    sql = f"""
        select id from messages where account = $1 and address = $2 and id > $3
        order by 1 limit {ROWS}
    """
    after = UUID(int=0)
    while rows := await database.fetch(sql, account, address, after):
        for (after,) in rows:
            yield after


async def other_events_about(database: Statements, account: int, address: str) -> list[Event]:
    """Return the events that name an address, and belong to no stored message."""
    rows = await database.fetch(
        f"""
        select {events.COLUMNS} from events e
        where account = $1 and type in ('suppression.created', 'suppression.deleted')
          and strpos(detail, '"address":' || to_json($2::text)::text) > 0
        union all
        select {events.COLUMNS} from events e where account = $1
          and message = any (array(select id from remnants where account = $1 and address = $2))
        """,
        account,
        address,
    )
    return sorted(Event(*row) for row in rows)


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
