"""Accounts as an operator sees them, with their status, limits and retention."""

from typing import NamedTuple
from uuid import UUID

from waybill_storage.accounts import accounts, send_limits, status
from waybill_storage.accounts.accounts import Account
from waybill_storage.accounts.send_limits import SendLimits
from waybill_storage.accounts.status import StatusName
from waybill_storage.db.connection import Statements
from waybill_storage.db.database import Arguments
from waybill_storage.ledger.retention import OwnRetention


class AccountOverview(NamedTuple):
    account: Account
    status: StatusName
    held_streams: list[str]
    limits: SendLimits
    stream_limits: dict[str, SendLimits]
    retention: OwnRetention


async def of(database: Statements, account: Account) -> AccountOverview | None:
    return next(iter(await _select(database, Arguments([account.number]), "number = $1", 1)), None)


async def page(
    database: Statements,
    limit: int | None = None,
    before: UUID | None = None,
    *,
    search: str = "",
    having: StatusName | None = None,
) -> list[AccountOverview]:
    """Return accounts, newest first. The one that holds operators' webhooks is left out."""
    bind = Arguments()
    conditions = [f"name <> {bind(accounts.OPERATORS)}"]
    if before:
        conditions.append(f"id < {bind(before)}")
    if search:
        conditions.append(f"strpos(lower(name), lower({bind(search)})) > 0")
    if having:
        conditions.append(f"{status.NAME} = {bind(having)}")
    return await _select(database, bind, " and ".join(conditions), limit)


async def _select(
    database: Statements, bind: Arguments, condition: str, limit: int | None
) -> list[AccountOverview]:
    rows = await database.fetch(
        f"""
        select ({accounts.COLUMNS}), {status.NAME}, {status.HELD_STREAMS}, ({send_limits.COLUMNS}),
               array(
                   select (stream, {send_limits.COLUMNS}) from stream_allowances
                   where account = a.number and num_nonnulls(rate_count, daily_limit) > 0
                   order by stream
               ),
               (retain_bodies, retain_records)
        from (select * from accounts a where {condition} order by id desc limit {bind(limit)}) a
        left join allowances on account = a.number
        order by a.id desc
        """,
        *bind,
    )
    return [
        AccountOverview(
            Account(*account),
            name,
            held,
            SendLimits(*limits),
            {slug: SendLimits(*own) for slug, *own in by_stream},
            OwnRetention(*retention),
        )
        for account, name, held, limits, by_stream, retention in rows
    ]
