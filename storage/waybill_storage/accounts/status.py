"""Whether an account's mail may leave: suspension, the guard's hold, and resuming."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from waybill_storage.db.connection import Statements
from waybill_storage.db.database import Database
from waybill_storage.ledger import events
from waybill_storage.ledger.chain import AccountRef, Detail, new_event
from waybill_storage.queue import holds
from waybill_storage.queue.selection import Selection

StatusName = Literal["active", "suspended", "held"]

# Both are expressions about `accounts a`.
NAME = """
    case when a.suspended then 'suspended'
         when exists (select from holds where reason = 'guard' and account = a.number) then 'held'
         else 'active' end
"""
HELD_STREAMS = """
    array(
        select slug from holds h
        join streams s on s.account = a.number and s.slug = coalesce(h.stream, s.slug)
        where h.reason = 'guard' and h.account = a.number group by 1 order by 1
    )
"""


class AccountStatus(NamedTuple):
    status: StatusName
    held_streams: list[str]
    resumed_at: datetime | None


async def of(database: Statements, account: int) -> AccountStatus:
    sql = f"select {NAME}, {HELD_STREAMS}, resumed_at from accounts a where number = $1"
    row = await database.row(sql, account)
    return AccountStatus(*row) if row else AccountStatus("suspended", [], None)  # just deleted


async def suspend(database: Database, account_ref: AccountRef) -> bool:
    """Suspend an account. Return False, and record nothing, if it is suspended already."""
    audit = [new_event(account_ref, "account.suspended", {})]
    async with database.transaction() as transaction:
        sql = "update accounts set suspended = true where number = $1"
        await transaction.fetch(sql, account_ref.number)
        return await holds.place(transaction, "suspended", Selection(account_ref.number), audit)


async def resume(
    database: Database,
    account_ref: AccountRef,
    reasons: Sequence[holds.Reason] = ("suspended", "guard"),
) -> list[holds.Reason]:
    """Lift a suspension and the guard's holds, and return which were lifted. A pause stays."""
    account = account_ref.number
    async with database.transaction() as transaction:
        await transaction.fetch("select from accounts where number = $1 for no key update", account)
        lifted = [
            reason for reason in reasons if await holds.lift_all(transaction, reason, account)
        ]
        if lifted:
            await events.record(
                transaction,
                [new_event(account_ref, "account.resumed", {"lifted": lifted})],
                "update accounts set suspended = suspended and not $2, resumed_at = now() "
                "where number = $1",
                account,
                "suspended" in lifted,
            )
    return lifted


async def hold(
    database: Database, account_ref: AccountRef, stream: str, judged: AccountStatus, figures: Detail
) -> bool:
    """Hold a stream, unless it is held already or the account was resumed since `judged`."""
    return await events.record(
        database,
        [new_event(account_ref, "account.held", {"stream": stream, **figures})],
        """
        insert into holds (reason, account, stream)
        select 'guard', number, $3 from accounts
        where number = $1 and resumed_at is not distinct from $2 for share
        on conflict do nothing
        """,
        account_ref.number,
        judged.resumed_at,
        stream,
    )
