"""Looking up suppressions at RCPT, with one query for all the sessions that are asking."""

from dataclasses import dataclass, field

import trio

from waybill_storage import suppressions
from waybill_storage.database import Database


@dataclass(slots=True)
class _Round:
    asked: set[tuple[int, str]] = field(default_factory=set)
    found: dict[tuple[int, str], str] | None = None


class Screen:
    def __init__(self, database: Database) -> None:
        self._database = database.reserve()
        self._next = _Round()
        self._asking: trio.Event | None = None

    async def reason_for(self, account: int, address: str) -> str | None:
        """Why an address is suppressed in every stream, if it is."""
        round = self._next
        round.asked.add((account, address))
        while round.found is None:
            if self._asking:
                await self._asking.wait()
                continue
            self._asking = trio.Event()
            if self._next is round:
                self._next = _Round()
            try:
                round.found = await suppressions.among(self._database, round.asked)
            finally:
                self._asking.set()
                self._asking = None
        return round.found.get((account, address))
