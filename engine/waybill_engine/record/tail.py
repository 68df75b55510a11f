"""Live tails. Each is a cursor on its account's chain, which the database wakes."""

from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Literal, NamedTuple
from uuid import UUID

import trio

from waybill_engine.accounts.cache import AccountCache
from waybill_engine.concurrency.wakeup import Wakeup
from waybill_engine.config.settings import TailSettings
from waybill_engine.errors import ErrorType, Refusal
from waybill_engine.lease import LeaseKeeper
from waybill_storage.db.database import Database, StorageError, Unavailable
from waybill_storage.db.notifications import Notifications
from waybill_storage.ids import new_id
from waybill_storage.messages import tail as stored
from waybill_storage.messages.search import MessageFilter
from waybill_storage.messages.tail import MessageEvent

RELEASE_SECONDS = 5
SLOT_RETRY_SECONDS = 0.1  # a client that has just closed one tail may ask before its slot is free


class Heartbeat:
    pass


class Bye(NamedTuple):
    reason: Literal["idle", "error", "unavailable"]


class Tail:
    def __init__(
        self, hub: "Tails", token: str, account: int, filter: MessageFilter, cursor: int
    ) -> None:
        self.cursor = cursor
        self.behind = True
        self.key_in_doubt = True
        self.woken = Wakeup()
        self._hub = hub
        self._lease = hub.lease.current
        self._token = token
        self._account = account
        self._filter = filter
        self._heartbeat_at = trio.current_time() + hub.settings.heartbeat
        self._idle_at = trio.current_time() + hub.settings.idle_timeout

    async def next(self) -> list[MessageEvent] | Heartbeat | Bye:
        try:
            while not (news := await self._news()):
                if not self.behind:
                    with trio.move_on_at(min(self._heartbeat_at, self._idle_at)):
                        await self.woken.wait()
        except Unavailable:
            return Bye("unavailable")
        except StorageError:
            return Bye("error")
        return news

    async def _news(self) -> list[MessageEvent] | Heartbeat | Bye | None:
        hub = self._hub
        self.woken.clear()
        if hub.closed or not hub.notifications.connected or hub.lease.current is not self._lease:
            return Bye("unavailable")
        if self.key_in_doubt:
            self.key_in_doubt = False
            if await hub.account_cache.authenticate(self._token) is None:
                return Bye("error")
        if (now := trio.current_time()) >= self._heartbeat_at:
            self._heartbeat_at = now + hub.settings.heartbeat
            return Heartbeat()
        if self.behind:
            self.behind = False
            events, self.cursor, more = await stored.after(
                hub.database, self._account, self._filter, self.cursor
            )
            self.behind |= more
            if events:
                self._idle_at = trio.current_time() + hub.settings.idle_timeout
                return events
            if more:
                return None
        return Bye("idle") if now >= self._idle_at else None


class Tails:
    def __init__(
        self,
        settings: TailSettings,
        database: Database,
        notifications: Notifications,
        lease: LeaseKeeper,
        account_cache: AccountCache,
    ) -> None:
        self.settings = settings
        self.database = database.reserve(4)
        self.notifications = notifications
        self.lease = lease
        self.account_cache = account_cache
        self.closed = False
        self._open: dict[int, set[Tail]] = defaultdict(set)
        self._unfreed: set[UUID] = set()
        notifications.subscribe("events", self._heard)
        notifications.subscribe("directory", lambda _: self._heard(None))

    def __len__(self) -> int:
        return sum(map(len, self._open.values()))

    def close(self) -> None:
        self.closed = True
        self._heard(None)

    def _heard(self, account: str | None) -> None:
        for group in [self._open.get(int(account), set())] if account else self._open.values():
            for tail in group:
                tail.behind = True
                tail.key_in_doubt |= account is None
                tail.woken.set()

    @asynccontextmanager
    async def open(
        self, token: str, account: int, filter: MessageFilter, after: int | None, replay: int
    ) -> AsyncIterator[Tail]:
        if self.closed or not self.notifications.connected or not self.lease.current.valid:
            raise Unavailable("no tail can be kept up now")
        slot = new_id()
        try:
            await self._take(account, slot)
            if after is None:
                after = await stored.start_of_last(self.database, account, filter, replay)
            # It listens before its first read, so no event can fall between the two.
            self._open[account].add(tail := Tail(self, token, account, filter, after))
            try:
                yield tail
            finally:
                self._open[account].remove(tail)
        finally:
            self._unfreed.add(slot)
            with trio.move_on_after(RELEASE_SECONDS, shield=True), suppress(StorageError):
                await self.free_slots()

    async def _take(self, account: int, slot: UUID) -> None:
        most = self.settings.max_per_account
        for pause in (0, SLOT_RETRY_SECONDS):
            await trio.sleep(pause)
            # Shielded, because an insert that is cancelled may commit after its slot is freed.
            with trio.move_on_after(RELEASE_SECONDS, shield=True):
                if await stored.take_slot(
                    self.database, account, slot, self.lease.current.node, most
                ):
                    return
                continue
            raise Unavailable("the database is slow")
        problem = f"This account already has {most} tails open, which is the limit. Close one."
        raise Refusal(ErrorType.TOO_MANY_STREAMS, problem, limit=most)

    async def free_slots(self) -> None:
        """Housekeeping calls this too, for tails that closed while the database was away."""
        if slots := set(self._unfreed):
            await stored.free_slots(self.database, slots)
            self._unfreed -= slots
