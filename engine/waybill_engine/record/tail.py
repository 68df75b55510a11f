"""Live tails: following an account's message events as they are committed."""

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
from waybill_storage.db.database import Database
from waybill_storage.db.errors import StorageError, Unavailable
from waybill_storage.db.notifications import Notifications
from waybill_storage.ids import new_id
from waybill_storage.messages import tail as stored
from waybill_storage.messages.search import MessageFilter
from waybill_storage.messages.tail import MessageEvent
from waybill_storage.queue import nodes

RELEASE_SECONDS = 5
SLOT_RETRY_SECONDS = 0.1  # a client that has just closed one tail may ask before its slot is free


class Heartbeat:
    pass


class Bye(NamedTuple):
    reason: Literal["idle", "error", "unavailable"]


class Tail:
    """A cursor on one account's chain.

    One request's task calls `next` in a loop. Nothing is queued for it: a notification only sets
    `behind` and wakes it, and it reads the events itself. So a slow client holds no memory or
    transaction. After a cancelled `next`, close the tail; a client resumes from its last event.
    """

    def __init__(
        self, tails: "Tails", token: str, account: int, filter: MessageFilter, cursor: int
    ) -> None:
        self.cursor = cursor
        self.behind = True
        self.woken = Wakeup()
        self._tails = tails
        self._lease = tails.lease.current
        self._token = token
        self._account = account
        self._filter = filter
        self._heartbeat_at = trio.current_time() + tails.settings.heartbeat
        self._idle_at = trio.current_time() + tails.settings.idle_timeout

    async def next(self) -> list[MessageEvent] | Heartbeat | Bye:
        """Wait for new events, a heartbeat, or the reason why the tail must end."""
        try:
            while not (result := await self._poll()):
                if not self.behind:
                    with trio.move_on_at(min(self._heartbeat_at, self._idle_at)):
                        await self.woken.wait()
        except Unavailable:
            return Bye("unavailable")
        except StorageError:
            return Bye("error")
        return result

    async def _poll(self) -> list[MessageEvent] | Heartbeat | Bye | None:
        tails = self._tails
        self.woken.clear()
        if (
            tails.closed
            or not tails.notifications.connected
            or tails.lease.current is not self._lease
        ):
            return Bye("unavailable")
        if await tails.account_cache.authenticate(self._token) is None:  # revoked, or expired
            return Bye("error")
        if (now := trio.current_time()) >= self._heartbeat_at:
            self._heartbeat_at = now + tails.settings.heartbeat
            return Heartbeat()
        if self.behind:
            self.behind = False
            events, self.cursor, more = await stored.after(
                tails.database, self._account, self._filter, self.cursor
            )
            self.behind |= more
            if events:
                self._idle_at = trio.current_time() + tails.settings.idle_timeout
                return events
            if more:
                return None
        return Bye("idle") if now >= self._idle_at else None


class Tails:
    """The tails that are open on this node. It passes notifications on to them."""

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
        self._slots_to_free: set[UUID] = set()
        notifications.subscribe("events", self._on_notice)
        notifications.subscribe("directory", lambda _: self._on_notice(None))

    def __len__(self) -> int:
        return sum(map(len, self._open.values()))

    def close(self) -> None:
        """Make every tail end, and refuse new ones. The node calls this when it drains."""
        self.closed = True
        self._on_notice(None)

    def _on_notice(self, account: str | None) -> None:
        for group in [self._open.get(int(account), set())] if account else self._open.values():
            for tail in group:
                tail.behind = True
                tail.woken.set()

    @asynccontextmanager
    async def open(
        self, token: str, account: int, filter: MessageFilter, after: int | None, replay: int
    ) -> AsyncIterator[Tail]:
        """Take one of the account's slots, and yield a tail.

        The slot is freed on exit, even on cancellation, which may therefore be delayed by a few
        seconds. If the database is unavailable, a later `free_slots` frees it.
        """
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
            self._slots_to_free.add(slot)
            with trio.move_on_after(RELEASE_SECONDS, shield=True), suppress(StorageError):
                await self.free_slots()

    async def _take(self, account: int, slot: UUID) -> None:
        limit = self.settings.max_per_account
        for pause in (0, SLOT_RETRY_SECONDS):
            await trio.sleep(pause)
            # Shielded, because an insert that is cancelled may commit after its slot is freed.
            with trio.move_on_after(RELEASE_SECONDS, shield=True):
                if await stored.take_slot(
                    self.database, account, slot, self.lease.current.node, limit
                ):
                    return
                continue
            raise Unavailable("the database is slow")
        if not await nodes.is_alive(self.database, self.lease.current.node):
            raise Unavailable("this node has lost its lease")
        problem = f"This account already has {limit} tails open, which is the limit. Close one."
        raise Refusal(ErrorType.TOO_MANY_STREAMS, problem, limit=limit)

    async def free_slots(self) -> None:
        """Free the slots of closed tails.

        The node also calls this periodically, for tails that closed while the database was
        unavailable.
        """
        if slots := set(self._slots_to_free):
            await stored.free_slots(self.database, slots)
            self._slots_to_free -= slots
