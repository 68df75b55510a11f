"""Removing what has grown old."""

from datetime import datetime
from uuid import UUID

from waybill_storage.database import Database
from waybill_storage.ids import first_id_at

GROUPS = 500


async def remove_content(database: Database, before: datetime) -> None:
    """Of messages that settled before this time. A shared body goes with its last message."""
    accounts = await database.fetch(
        """
        with moved as (update content_horizon set at = greatest(at, $1))
        select number from accounts
        where exists (select from bodies where account = number and group_id < $2)
        """,
        before,
        first_id_at(before),
    )
    for (account,) in accounts:
        after: UUID | None = UUID(int=0)
        while after:
            after = await database.value(
                "select remove_content($1, $2, $3, $4, $5)",
                *(account, after, first_id_at(before), before, GROUPS),
            )
