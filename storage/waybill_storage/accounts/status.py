"""Whether an account's mail may leave: suspension, the guard's hold, and resuming."""

from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from waybill_storage.db.connection import Statements
from waybill_storage.db.database import Database
from waybill_storage.ids import first_id_at
from waybill_storage.ledger import events
from waybill_storage.ledger.chain import AccountRef, Detail, new_event
from waybill_storage.messages import rollups
from waybill_storage.messages.rollups import Tally
from waybill_storage.queue import holds
from waybill_storage.queue.selection import Selection

StatusName = Literal["active", "suspended", "held"]

QUARTER = timedelta(minutes=15)  # the grain of the rollups


class AccountStatus(NamedTuple):
    status: StatusName
    resumed_at: datetime | None


async def of(database: Statements, account: int) -> AccountStatus:
    [row] = await database.fetch(
        """
        select case when suspended then 'suspended'
                    when exists (select from holds where reason = 'guard' and account = $1)
                    then 'held' else 'active' end,
               resumed_at
        from accounts where number = $1
        """,
        account,
    )
    return AccountStatus(*row)


async def suspend(database: Database, account_ref: AccountRef) -> bool:
    """Suspend an account. Return False, and record nothing, if it is suspended already."""
    audit = [new_event(account_ref, "account.suspended", {})]
    async with database.transaction() as transaction:
        sql = "update accounts set suspended = true where number = $1"
        await transaction.fetch(sql, account_ref.number)
        return await holds.place(transaction, "suspended", Selection(account_ref.number), audit)


async def resume(database: Database, account_ref: AccountRef) -> list[holds.Reason]:
    """Lift a suspension and the guard's hold, and return which were lifted. A pause stays."""
    account = account_ref.number
    reasons: list[holds.Reason] = ["suspended", "guard"]
    async with database.transaction() as transaction:
        await transaction.fetch("select from accounts where number = $1 for no key update", account)
        lifted = [r for r in reasons if await holds.lift(transaction, r, Selection(account), [])]
        if lifted:
            await events.record(
                transaction,
                [new_event(account_ref, "account.resumed", {"lifted": lifted})],
                "update accounts set suspended = false, resumed_at = now() where number = $1",
                account,
            )
    return lifted


async def hold(
    database: Database, account_ref: AccountRef, judged: AccountStatus, figures: Detail
) -> bool:
    """Place the guard's hold, unless it is in force or the account was resumed since `judged`."""
    return await events.record(
        database,
        [new_event(account_ref, "account.held", figures)],
        """
        insert into holds (reason, account)
        select 'guard', number from accounts
        where number = $1 and resumed_at is not distinct from $2 for share
        on conflict do nothing
        """,
        account_ref.number,
        judged.resumed_at,
    )


def quarter_of(moment: datetime) -> datetime:
    return moment - (moment - datetime.fromtimestamp(0, UTC)) % QUARTER


async def tallies_since(
    database: Statements, account: int, start: datetime, now: datetime
) -> list[Tally]:
    """Count the mail created since `start`.

    Whole quarters of an hour come from the rollups. Only the part before the first of them is
    counted message by message.
    """
    whole = start if start == quarter_of(start) else quarter_of(start) + QUARTER
    found = await rollups.tallies(database, account, [whole, max(whole, now) + QUARTER])
    if start < whole:
        rows = await database.fetch(
            """
            select case when status in ('queued', 'sending') then 'pending' else status end,
                   count(*)
            from statuses where account = $1 and id >= $2 and id < $3 group by 1
            """,
            account,
            first_id_at(start),
            first_id_at(whole),
        )
        found.append(Tally(**{row[0]: row[1] for row in rows}))
    return found
