"""Telling real keys from guesses, at a cost to the database that no number of guesses can raise."""

import math
from collections.abc import Sequence

import trio

from waybill_engine.concurrency.batcher import Batcher
from waybill_storage.accounts import api_keys
from waybill_storage.db.connection import Statements
from waybill_storage.db.errors import Unavailable

PAUSE_SECONDS = 0.02
QUERY_SECONDS = 10


class KeyFilter:
    """Asks about all waiting keys in one query, and pauses after a query that met a wrong key.

    Any task may call it. A query that has begun is not cancelled with its caller, because that
    would close the database connection: a client could then cause a new one with each guess, by
    leaving. So cancellation can take up to QUERY_SECONDS, for one caller at a time.
    """

    def __init__(self, database: Statements) -> None:
        self._database = database
        self._ask = Batcher(self._query)
        self._next_query = -math.inf

    async def exists(self, token: str) -> bool:
        await trio.lowlevel.checkpoint_if_cancelled()
        if (answer := await self._ask(api_keys.token_hash(token))) is None:
            raise Unavailable("keys cannot be looked up")
        return answer

    async def _query(self, hashes: list[bytes]) -> Sequence[bool | None]:
        """A failure gives None to every caller. If it were raised, each would retry in turn."""
        with trio.move_on_after(QUERY_SECONDS, shield=True):
            await trio.sleep_until(self._next_query)
            try:
                found = await api_keys.unrevoked(self._database, hashes)
            except Unavailable:
                return [None] * len(hashes)
            if not found.issuperset(hashes):
                self._next_query = trio.current_time() + PAUSE_SECONDS
            return [each in found for each in hashes]
        return [None] * len(hashes)
