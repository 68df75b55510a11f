"""The one LISTEN connection, through which the database wakes a node."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import closing, suppress
from typing import NoReturn

import structlog
import trio

from waybill_storage.db.connection import Connection
from waybill_storage.db.database import Database
from waybill_storage.db.errors import StorageError

log = structlog.get_logger()

PING_SECONDS = 10
REPLY_SECONDS = 5
RETRY_SECONDS = 0.25

# Called with the rest of a notification, or with None when some may have been missed.
Subscriber = Callable[[str | None], None]


class Notifications:
    """Passes each notification to the subscribers of its topic, which is its first word.

    Subscribers are called from the task of `run`, so they must not block. They are called with
    None when the connection is lost, and again once it is listening.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._subscribers: dict[str, list[Subscriber]] = defaultdict(list)
        self.connected = False

    def subscribe(self, topic: str, subscriber: Subscriber) -> None:
        self._subscribers[topic].append(subscriber)

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> NoReturn:
        while True:
            with suppress(StorageError), closing(await self._database.connect()) as connection:
                await self._listen(connection, task_status)
            if self.connected:
                task_status = trio.TASK_STATUS_IGNORED
                log.warning("database.lost")
                self._announce(connected=False)
            await trio.sleep(RETRY_SECONDS)

    async def _listen(self, connection: Connection, task_status: trio.TaskStatus[None]) -> None:
        await connection.script("listen waybill", REPLY_SECONDS)
        self._announce(connected=True)
        task_status.started()
        while True:
            with trio.move_on_after(PING_SECONDS):
                while True:
                    for notification in await connection.notifications():
                        topic, _, rest = notification.partition(" ")
                        self._publish(topic, rest)
            # A network that drops packets closes no socket, so only a question can reveal it.
            await connection.fetch("select", seconds=REPLY_SECONDS)

    def _announce(self, *, connected: bool) -> None:
        self.connected = connected
        for topic in self._subscribers:
            self._publish(topic, None)

    def _publish(self, topic: str, rest: str | None) -> None:
        for subscriber in self._subscribers.get(topic, ()):
            try:
                subscriber(rest)
            except Exception:  # it must not keep the notification from the others
                log.exception("notification.failed", topic=topic)
