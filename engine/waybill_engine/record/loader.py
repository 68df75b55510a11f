"""Loading and decrypting stored messages, within a limit on memory."""

from collections.abc import Callable
from typing import TypeVar
from uuid import UUID

import trio

from waybill_engine.concurrency.memory_budget import MemoryBudget
from waybill_engine.record.waybill import Waybill, check_waybill
from waybill_storage.db.database import Database
from waybill_storage.db.keyring import Keyring
from waybill_storage.ledger.chain import AccountRef
from waybill_storage.messages import messages

T = TypeVar("T")

MEMORY_BUDGET = 24 << 20  # of stored content; parsing a message needs several times as much
SMALL_MESSAGE = 256 << 10


class WaybillLoader:
    def __init__(self, database: Database, keyring: Keyring) -> None:
        self._database = database
        self._keyring = keyring
        self._large = MemoryBudget(MEMORY_BUDGET)
        # A separate budget, so that small reads never wait behind large ones.
        self._small = MemoryBudget(MEMORY_BUDGET)

    async def load(
        self, account_ref: AccountRef, id: UUID, use: Callable[[Waybill], T]
    ) -> T | None:
        """Call `use` on a message's waybill in a thread, and return its result.

        Return None if there is no such message.
        """
        size = await messages.content_size(self._database, account_ref.number, id)
        async with (self._large if size > SMALL_MESSAGE else self._small).holding(size):
            record = await messages.record(self._database, account_ref.number, id)
            if record is None:
                return None
            # Parsing a large message is too slow for the loop that delivers mail.
            return await trio.to_thread.run_sync(
                lambda: use(check_waybill(record, account_ref, self._keyring))
            )
