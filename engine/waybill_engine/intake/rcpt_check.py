"""Looking up suppressions at RCPT, with one query for all the sessions that are asking."""

from waybill_engine.concurrency.batcher import Batcher
from waybill_storage.accounts import suppressions
from waybill_storage.db.database import Database


class SuppressionCheck:
    def __init__(self, database: Database) -> None:
        self._database = database.reserve()
        self._ask = Batcher(self._look_up)

    async def reason_for(self, account: int, address: str) -> str | None:
        """Return why an address is suppressed in every stream, or None if it is not."""
        return await self._ask((account, address))

    async def _look_up(self, addresses: list[tuple[int, str]]) -> list[str | None]:
        found = await suppressions.among(self._database, addresses)
        return [found.get(address) for address in addresses]
