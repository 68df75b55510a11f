"""What the cluster knows of its source addresses. The settings say what they are."""

from typing import NamedTuple

from waybill_storage.database import Statements


class SourceState(NamedTuple):
    disabled: bool = False
    sent_today: int = 0


async def states(database: Statements) -> dict[str, SourceState]:
    rows = await database.fetch(
        "select name, disabled, case when day = current_date then sent else 0 end from sources"
    )
    return {name: SourceState(*state) for name, *state in rows}
