"""Searching all accounts. Every index starts with the account, so each is searched in turn."""

from datetime import timedelta
from typing import NamedTuple
from uuid import UUID

from waybill_storage.accounts import accounts, suppressions
from waybill_storage.accounts.accounts import Account
from waybill_storage.accounts.suppressions import Suppression
from waybill_storage.db.connection import Statements
from waybill_storage.db.database import Arguments
from waybill_storage.ids import first_id_at, now, time_of
from waybill_storage.messages import messages
from waybill_storage.messages.messages import Message
from waybill_storage.messages.search import MAX_MATCHES, Wanted

_LAST_ID = UUID(int=2**128 - 1)
_SPANS = [timedelta(minutes=10 * 8**step) for step in range(8)]  # the last is forty years
_ENDS_IN = "right(address, length($3::text)) = $3"


class OwnedDomain(NamedTuple):
    account: Account
    id: UUID
    status: str


async def of_messages(
    database: Statements, wanted: Wanted | None, limit: int, before: UUID | None = None
) -> list[tuple[Account, Message]]:
    """Return the newest messages that match, or with None the newest of all."""
    if wanted and wanted.domain:
        return await _to_domain(database, wanted.domain, limit, before)
    bind = Arguments([limit, before or _LAST_ID])
    tests = ["true"]
    if wanted:
        pairs = [("address", wanted.address), ("id", wanted.id)]
        pairs += [("header_id", form) for form in set(wanted.header_ids)]
        tests = [f"{column} = {bind(value)}" for column, value in pairs if value]
    return await _newest(database, _probes(tests), bind)


def _probes(tests: list[str]) -> str:
    """Select each account's newest messages that pass a test. $1 is the limit, $2 the cursor."""
    probes = " union ".join(
        f"(select id from messages where account = a.number and id < $2 and {test} "
        "order by id desc limit $1)"
        for test in tests
    )
    return f"select a.number as account, found.id from accounts a, lateral ({probes}) found"


async def _newest(
    database: Statements, candidates: str, bind: Arguments
) -> list[tuple[Account, Message]]:
    rows = await database.fetch(
        f"""
        with newest as (select * from ({candidates}) candidates order by id desc limit $1)
        select (select ({accounts.COLUMNS}) from accounts a where a.number = account),
               {messages.COLUMNS}
        from newest join messages using (account, id) join statuses using (account, id)
        order by id desc
        """,
        *bind,
    )
    return [(Account(*row[0]), Message(*row[1:])) for row in rows]


async def _to_domain(
    database: Statements, domain: str, limit: int, before: UUID | None
) -> list[tuple[Account, Message]]:
    """No index has recipients' domains, because every send would pay for it.

    A common domain fills a page from the latest mail, and a rare one has few rows in the trigram
    index.
    """
    end, ending = min(time_of(before), now()) if before else now(), "@" + domain

    async def latest(span: timedelta) -> list[tuple[Account, Message]]:
        bind = Arguments([limit, before or _LAST_ID, ending, first_id_at(end - span)])
        return await _newest(database, _probes([f"id >= $4 and {_ENDS_IN}"]), bind)

    if len(found := await latest(_SPANS[0])) == limit:
        return found
    matches = await database.fetch(
        f"""
        with matches as materialized (
            select account, id, address from messages
            where searchable(recipient || ' ' || coalesce(subject, ''))
                  like '%' || searchable($3 || ' ') || '%'
        )
        select account, id from matches where id < $2 and {_ENDS_IN} limit $1
        """,
        MAX_MATCHES + 1,
        before or _LAST_ID,
        ending,
    )
    if len(matches) <= MAX_MATCHES:
        bind = Arguments([limit])
        listed = f"select * from {bind.rows(matches, 'integer uuid')} listed (account, id)"
        return await _newest(database, listed, bind) if matches else []
    for span in _SPANS[1:]:
        if len(found := await latest(span)) == limit:
            break
    return found


async def of_sending_domains(database: Statements, name: str) -> list[OwnedDomain]:
    rows = await database.fetch(
        f"""
        select (select ({accounts.COLUMNS}) from accounts a where a.number = account), id, status
        from domains where name = $1 order by id desc
        """,
        name,
    )
    return [OwnedDomain(Account(*account), id, status) for account, id, status in rows]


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
