"""What earlier bounces say about an address, and about the suppressions that they caused."""

from collections.abc import AsyncIterator
from typing import NamedTuple
from uuid import UUID

import msgspec

from waybill_storage.db.connection import Statements
from waybill_storage.ledger.chain import Detail

MAX_HISTORY = 2000  # of one address's messages
BATCH = 1000


class AutomaticSuppression(NamedTuple):
    id: UUID
    address: str
    message: UUID
    bounce: Detail  # of its event; or what the suppression kept, if that event is gone


async def unexplained_days(database: Statements, account: int, address: str) -> int:
    """Count the UTC days before today on which mail to an address had an unexplained bounce.

    The count starts again after a delivery, and after a suppression that has since been lifted.
    """
    days: int = await database.value(
        f"""
        with recent as materialized (
            select s.id, s.status, s.suppressed, s.updated_at,
                   (s.updated_at at time zone 'UTC')::date as day
            from (
                select id from messages where account = $1 and address = $2
                order by id desc limit {MAX_HISTORY}
            ) m, lateral (select * from statuses where account = $1 and id = m.id limit 1) s
        )
        select count(distinct day) from recent r
        where status = 'bounced' and day < (now() at time zone 'UTC')::date
          and updated_at > (
              select coalesce(max(updated_at), '-infinity') from recent
              where status in ('delivered', 'complained') or suppressed
          )
          and (
              select bool_or(type = 'bounced' and strpos(detail, '"unexplained":true') > 0)
              from events where account = $1 and message = r.id
          )
        """,
        account,
        address,
    )
    return days


async def automatic_suppressions(
    database: Statements, account: int
) -> AsyncIterator[list[AutomaticSuppression]]:
    """Yield an account's suppressions that followed a bounce of its own, in batches."""
    after = UUID(int=0)
    while rows := await database.fetch(
        f"""
        select s.id, s.address, s.message, coalesce(
            (select (array_agg(detail order by seq) filter (where type = 'bounced'))[1]
             from events where account = $1 and message = s.message),
            json_build_object('response', s.detail, 'enhancedCode', s.smtp_status)::text
        )
        from suppressions s
        where account = $1 and reason = 'hard_bounce' and message is not null and id > $2
        order by id limit {BATCH}
        """,
        account,
        after,
    ):
        yield [
            AutomaticSuppression(id, address, message, msgspec.json.decode(detail))
            for id, address, message, detail in rows
        ]
        after = rows[-1][0]
