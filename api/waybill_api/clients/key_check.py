"""Checking the key that a client shows, and slowing and logging the wrong ones."""

from collections import OrderedDict

import trio

from waybill_api.clients.addresses import ClientAddress, client_group
from waybill_api.clients.connections import AcceptedConnection
from waybill_api.clients.logs import LimitedLog
from waybill_engine.accounts.cache import AccountCache, Caller
from waybill_storage.operators.operators import Operator

FREE_WRONG_KEYS = 10
FIRST_DELAY_SECONDS = 0.25
MAX_DELAY_SECONDS = 4
FORGET_SECONDS = 600
MAX_CLIENTS = 10_000
LINES_PER_MINUTE = 60


def delay_after(wrong_keys: int) -> float:
    if wrong_keys <= FREE_WRONG_KEYS:
        return 0
    doublings = min(wrong_keys - FREE_WRONG_KEYS - 1, 10)
    return min(FIRST_DELAY_SECONDS * (1 << doublings), MAX_DELAY_SECONDS)


class KeyCheck:
    """One for each node, which the connections of all its listeners share.

    The key is looked up first, and only a wrong one is made to wait. So no number of guesses can
    lock out a valid key at the same address. A guess is counted before its wait, so cancellation
    does not undo it.
    """

    def __init__(self, account_cache: AccountCache) -> None:
        self._account_cache = account_cache
        # For each client: its count of wrong keys and the time of the last, oldest first.
        self._wrong: OrderedDict[str, tuple[int, float]] = OrderedDict()
        self._log = LimitedLog("key.wrong", LINES_PER_MINUTE)

    async def check(
        self, token: str, client: ClientAddress, connection: AcceptedConnection, listener: str
    ) -> Caller | Operator | None:
        """Return the key's owner, or None after a delay. Raises storage's `Unavailable`."""
        caller = await self._account_cache.authenticate(token)
        connection.set_keyed(caller is not None)  # a guess waits in a place that others may take
        if caller is None:
            count = self._count(group := client_group(client))
            if count.bit_count() == 1:  # the 1st, 2nd, 4th, 8th and so on
                self._log.write(listener=listener, client=group, count=count)
            await trio.sleep(delay_after(count))
        return caller

    def _count(self, group: str) -> int:
        now = trio.current_time()
        count, last = self._wrong.pop(group, (0, now))
        count = count + 1 if now - last < FORGET_SECONDS else 1
        self._wrong[group] = count, now
        if len(self._wrong) > MAX_CLIENTS:
            self._wrong.popitem(last=False)
        return count
