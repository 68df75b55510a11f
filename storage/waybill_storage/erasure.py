"""Erasing one recipient from an account's record."""

from uuid import UUID

from waybill_storage.chain import Tenant, new_event
from waybill_storage.database import Database, Statements

MESSAGES = 200  # for each `recipient.erased` event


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


async def erase_some(database: Database, tenant: Tenant, address: str) -> tuple[int, int]:
    """Erase settled messages, and tell how many, and how many details."""
    async with database.transaction() as transaction:
        # Locked before their events are read, so that no late outcome or report slips between.
        ids = await transaction.value(
            f"""
            select array(
                select id from messages m where account = $1 and address = $2
                and not exists (select from queue where account = $1 and id = m.id)
                order by id limit {MESSAGES} for update
            )
            """,
            tenant.number,
            address,
        )
        seqs = await transaction.value(
            """
            select array(
                select seq from events
                where account = $1 and message = any ($2) and detail is not null
                union
                select seq from events
                where account = $1 and type in ('suppression.created', 'suppression.deleted')
                  and strpos(detail, '"address":' || to_json($3::text)::text) > 0
                order by seq
            )
            """,
            *(tenant.number, ids, address),
        )
        if ids or seqs:
            record = new_event(tenant, "recipient.erased", {"messages": len(ids), "seqs": seqs})
            await transaction.fetch(
                "select erase($1, $2, $3, $4)", tenant.number, ids, seqs, record
            )
    return len(ids), len(seqs)


async def empty_groups(database: Statements) -> None:
    await database.fetch("select empty_erased_groups()")
