"""The one LISTEN connection, through which the database wakes a node."""

from collections import defaultdict
from collections.abc import Callable
from typing import NoReturn

import structlog
import trio

from waybill_storage.db.database import CONNECT_SECONDS, Connection, Database, StorageError

log = structlog.get_logger()

PING_SECONDS = 10
RETRY_SECONDS = 0.25

# Called with the rest of a notification, or with None when some may have been missed.
Subscriber = Callable[[str | None], None]


class Notifications:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._subscribers: dict[str, list[Subscriber]] = defaultdict(list)
        self.connected = False

    def subscribe(self, topic: str, subscriber: Subscriber) -> None:
        self._subscribers[topic].append(subscriber)

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> NoReturn:
        while True:
            try:
                connection = await self._database.connect()
                try:
                    await self._follow(connection, task_status)
                finally:
                    connection.close()
            except StorageError:
                pass
            if self.connected:
                task_status = trio.TASK_STATUS_IGNORED
                log.warning("database.lost")
                self._announce(connected=False)
            await trio.sleep(RETRY_SECONDS)

    async def _follow(self, connection: Connection, task_status: trio.TaskStatus[None]) -> None:
        lost = trio.Event()
        await connection.listen("waybill", self._heard, lost.set)
        self._announce(connected=True)
        task_status.started()
        while not lost.is_set():
            with trio.move_on_after(PING_SECONDS):
                await lost.wait()
            await connection.fetch("select", seconds=CONNECT_SECONDS)

    def _heard(self, notification: str) -> None:
        topic, _, rest = notification.partition(" ")
        for subscriber in self._subscribers.get(topic, ()):
            subscriber(rest)

    def _announce(self, *, connected: bool) -> None:
        self.connected = connected
        for subscribers in self._subscribers.values():
            for subscriber in subscribers:
                subscriber(None)
