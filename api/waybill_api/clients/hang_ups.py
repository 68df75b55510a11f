"""Notice that a client has left while nothing reads from its connection."""

import select

import trio

from waybill_api.clients.connections import AcceptedConnection


class HangUps:
    """Closes each watched connection as soon as its client does. One task serves them all.

    Without epoll this does nothing, and only `ConnectionTable.close_abandoned` notices.
    """

    def __init__(self) -> None:
        self._epoll = select.epoll() if hasattr(select, "epoll") else None
        self._watched: dict[int, AcceptedConnection] = {}

    def watch(self, connection: AcceptedConnection) -> None:
        if self._epoll and (descriptor := connection.tcp.socket.fileno()) >= 0:
            self._epoll.register(descriptor, select.EPOLLRDHUP | select.EPOLLONESHOT)
            self._watched[descriptor] = connection

    def forget(self, connection: AcceptedConnection) -> None:
        # Closing a descriptor unregisters it. Its entry stays until the number is used again.
        if self._epoll and (descriptor := connection.tcp.socket.fileno()) >= 0:
            self._epoll.unregister(descriptor)
            del self._watched[descriptor]

    async def run(self) -> None:
        while self._epoll:
            await trio.lowlevel.wait_readable(self._epoll)
            for descriptor, _ in self._epoll.poll(0):
                if connection := self._watched.pop(descriptor, None):
                    connection.close()

    def close(self) -> None:
        if self._epoll:
            self._epoll.close()
