"""An account's limits on accepting mail. The ledger's statement is what spends them."""

from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple, TypedDict

from waybill_storage.db.connection import Statements
from waybill_storage.db.database import Database
from waybill_storage.ledger import events
from waybill_storage.ledger.chain import AccountRef, new_event
from waybill_storage.messages import rollups


class SendLimits(NamedTuple):
    rate: tuple[int, float] | None  # messages, in so many seconds
    daily: int | None
    sent_today: int  # counted only while there is a limit
    today: date


class SendLimitChanges(TypedDict, total=False):
    """None removes a limit. A limit that is not named stays as it is."""

    rate: tuple[int, float] | None
    daily: int | None


async def of(database: Statements, account: int) -> SendLimits:
    [(count, seconds, *rest)] = await database.fetch(
        """
        select rate_count, rate_seconds, daily_limit,
               case when counted_at >= current_date then sent_that_day else 0 end, current_date
        from (select) always left join allowances on account = $1
        """,
        account,
    )
    return SendLimits((count, seconds) if count else None, *rest)


async def accepted(database: Statements, account: int, first: date, last: date) -> int:
    """Count the messages accepted from the UTC day `first` to `last`, both included."""
    bounds = [datetime.combine(day, time(), UTC) for day in (first, last + timedelta(days=1))]
    [tally] = await rollups.tallies(database, account, bounds)
    return sum(tally)


async def change(database: Database, account_ref: AccountRef, wanted: SendLimitChanges) -> bool:
    """Change the limits. Return False, and record nothing, if they are the same as before."""
    account = account_ref.number
    async with database.transaction() as transaction:
        await transaction.fetch("select from accounts where number = $1 for no key update", account)
        old = await of(transaction, account)
        rate, daily = wanted.get("rate", old.rate), wanted.get("daily", old.daily)
        if (rate, daily) == (old.rate, old.daily):
            return False
        if rate is None and daily is None:  # without a row, accepting mail takes no lock
            await transaction.fetch("delete from allowances where account = $1", account)
        else:
            await transaction.fetch(
                """
                insert into allowances as a
                    (account, rate_count, rate_seconds, daily_limit, sent_that_day)
                values ($1, $2, $3, $4, $5)
                on conflict (account) do update
                set rate_count = $2, rate_seconds = $3, daily_limit = $4,
                    tokens = case when $6 then 'infinity' else a.tokens end
                """,
                account,
                *(rate or (None, None)),
                daily,
                await accepted(transaction, account, old.today, old.today),
                rate != old.rate,
            )
        # The chain's canonical JSON is kept free of fractions.
        shown = rate and {"messages": rate[0], "milliseconds": round(rate[1] * 1000)}
        event = new_event(account_ref, "account.limited", {"rate": shown, "daily": daily})
        await events.append(transaction, [event])
    return True
