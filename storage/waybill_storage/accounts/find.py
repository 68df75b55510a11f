"""Searching all accounts. Every index starts with the account, so each is searched in turn."""

from uuid import UUID

from waybill_storage.accounts import accounts, suppressions
from waybill_storage.accounts.accounts import Account
from waybill_storage.accounts.suppressions import Suppression
from waybill_storage.db.connection import Statements
from waybill_storage.messages import messages
from waybill_storage.messages.messages import Message


async def of_messages(
    database: Statements, address: str | None, header_id: str, id: UUID | None, limit: int
) -> list[tuple[Account, Message]]:
    """The newest messages that have this recipient, this Message-ID or this id."""
    rows = await database.fetch(
        f"""
        with newest as (
            select a.number as account, found.id from accounts a, lateral (
                (select id from messages where account = a.number and address = $1
                 order by id desc limit $4)
                union select id from messages
                where account = a.number and header_id in ($2, lower($2))
                union select id from messages where account = a.number and id = $3
            ) found
            order by found.id desc limit $4
        )
        select (select ({accounts.COLUMNS}) from accounts a where a.number = account),
               {messages.COLUMNS}
        from newest join messages using (account, id) join statuses using (account, id)
        order by id desc
        """,
        address,
        header_id,
        id,
        limit,
    )
    return [(Account(*row[0]), Message(*row[1:])) for row in rows]


async def of_suppressions(
    database: Statements, addresses: list[str]
) -> list[tuple[Account, Suppression]]:
    rows = await database.fetch(
        f"""
        select ({accounts.COLUMNS}), s.* from accounts a, lateral (
            select {suppressions.COLUMNS} from suppressions
            where account = a.number and address = any ($1)
            offset 0  -- keeps the planner from joining against the whole table
        ) s
        order by s.id desc
        """,
        addresses,
    )
    return [(Account(*row[0]), Suppression(*row[1:])) for row in rows]
