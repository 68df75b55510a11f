"""Searching all accounts. Every index starts with the account, so each is searched in turn."""

from typing import NamedTuple
from uuid import UUID

from waybill_storage.accounts import accounts, suppressions
from waybill_storage.accounts.accounts import Account
from waybill_storage.accounts.suppressions import Suppression
from waybill_storage.db.connection import Statements
from waybill_storage.db.database import Arguments
from waybill_storage.messages import messages
from waybill_storage.messages.messages import Message


class Wanted(NamedTuple):
    """A message matches if it has this recipient, this Message-ID or this id."""

    address: str | None = None
    header_id: str | None = None
    id: UUID | None = None


async def of_messages(
    database: Statements, wanted: Wanted | None, limit: int, before: UUID | None = None
) -> list[tuple[Account, Message]]:
    """Return the newest messages that match, or with None the newest of all."""
    bind = Arguments([limit, before or UUID(int=2**128 - 1)])
    tests = ["true"]
    if wanted:
        forms = {wanted.header_id, wanted.header_id and wanted.header_id.lower()}
        pairs = [("address", wanted.address), ("id", wanted.id), *(("header_id", f) for f in forms)]
        tests = [f"{column} = {bind(value)}" for column, value in pairs if value]
    probes = " union ".join(
        f"(select id from messages where account = a.number and id < $2 and {test} "
        "order by id desc limit $1)"
        for test in tests
    )
    rows = await database.fetch(
        f"""
        with newest as (
            select a.number as account, found.id from accounts a, lateral ({probes}) found
            order by found.id desc limit $1
        )
        select (select ({accounts.COLUMNS}) from accounts a where a.number = account),
               {messages.COLUMNS}
        from newest join messages using (account, id) join statuses using (account, id)
        order by id desc
        """,
        *bind,
    )
    return [(Account(*row[0]), Message(*row[1:])) for row in rows]


async def accounts_of(database: Statements, ids: list[UUID]) -> dict[UUID, int]:
    """Return the account of each of these messages that exists."""
    rows = await database.fetch(
        """
        select m.id, a.number from accounts a, lateral (
            select id from statuses where account = a.number and id = any ($1) offset 0
        ) m
        """,
        ids,
    )
    return {row[0]: row[1] for row in rows}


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
