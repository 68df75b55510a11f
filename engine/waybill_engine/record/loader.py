"""Loading and decrypting stored messages, within a limit on memory."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import TypeVar
from uuid import UUID

from waybill_engine.concurrency.memory_budget import MemoryShares
from waybill_engine.concurrency.workers import in_thread, share_of
from waybill_engine.record.waybill import Waybill, check_waybill
from waybill_storage.db.database import Database
from waybill_storage.db.keyring import Keyring
from waybill_storage.ledger.chain import AccountRef
from waybill_storage.messages import messages
from waybill_storage.messages.messages import StoredMessage

T = TypeVar("T")

STORED_BUDGET = 48 << 20  # of ciphertext, which is compressed
OPENED_BUDGET = 192 << 20
OPENED_COPIES = 6  # the message, its decoded parts, and both again as JSON and as the response
RECORD_BYTES = 32 << 10  # a message's row, header and events
SMALL_MESSAGE = 256 << 10


class WaybillLoader:
    """Request tasks call it concurrently, and share its memory by account.

    A read first waits for room for the ciphertext, which tells the real size, and then for room
    for that. Small reads have a share of their own, so they never wait behind large ones.
    """

    def __init__(self, database: Database, keyring: Keyring) -> None:
        self._database = database
        self._keyring = keyring
        self._stored = MemoryShares(STORED_BUDGET)
        self._opened = MemoryShares(OPENED_BUDGET)

    async def load(
        self, account_ref: AccountRef, id: UUID, use: Callable[[Waybill], T]
    ) -> T | None:
        """Call `use` on a message's waybill in a thread, and return its result.

        Return None if there is no such message.
        """
        async with self.loaded(account_ref, id, use) as result:
            return result

    @asynccontextmanager
    async def loaded(
        self, account_ref: AccountRef, id: UUID, use: Callable[[Waybill], T]
    ) -> AsyncIterator[T | None]:
        """Do as `load` does, and keep the result's memory reserved for the length of the block."""
        account, keyring = account_ref.number, self._keyring
        stored = await messages.content_size(self._database, account, id)
        share = share_of(account, bulk=stored > SMALL_MESSAGE)
        async with AsyncExitStack() as reserved:
            async with self._stored.holding(share, stored + RECORD_BYTES):
                record = await messages.record(self._database, account, id)
                result = None
                if record is not None:
                    measure = partial(record.sealed.opened_size, keyring)
                    size = await in_thread(share, measure) if stored > SMALL_MESSAGE else measure()
                    share = share_of(account, bulk=size > SMALL_MESSAGE)
                    await reserved.enter_async_context(
                        self._opened.holding(share, OPENED_COPIES * size)
                    )
                    result = await in_thread(share, partial(self._use, use, record, account_ref))
                    del record, measure
            yield result

    def _use(self, use: Callable[[Waybill], T], record: StoredMessage, account: AccountRef) -> T:
        return use(check_waybill(record, account, self._keyring))
