"""Suppressions. The ledger writes those that follow from a message's outcome."""

from waybill_storage.database import Statements


async def reason_for(database: Statements, account: int, address: str, stream: str) -> str | None:
    reason: str | None = await database.value(
        "select reason from suppression_of($1, $2, $3)", account, address, stream
    )
    return reason
