"""Notice that a client has left while nothing reads from its connection."""

import select
import sys

import trio

from waybill_api.clients.connections import AcceptedConnection

if sys.platform == "linux":

    class HangUps:
        """Closes each watched connection as soon as its client does. One task serves them all."""

        def __init__(self) -> None:
            self._epoll = select.epoll()
            self._watched: dict[int, AcceptedConnection] = {}

        def watch(self, connection: AcceptedConnection) -> None:
            if (descriptor := connection.stream.socket.fileno()) >= 0:
                self._epoll.register(descriptor, select.EPOLLRDHUP | select.EPOLLONESHOT)
                self._watched[descriptor] = connection

        def forget(self, connection: AcceptedConnection) -> None:
            # Closing a descriptor unregisters it. Its entry stays until the number is used again.
            if (descriptor := connection.stream.socket.fileno()) >= 0:
                self._epoll.unregister(descriptor)
                del self._watched[descriptor]

        async def run(self) -> None:
            while True:
                await trio.lowlevel.wait_readable(self._epoll)
                for descriptor, _ in self._epoll.poll(0):
                    if connection := self._watched.pop(descriptor, None):
                        connection.close()

        def close(self) -> None:
            self._epoll.close()

else:

    class HangUps:
        """Without epoll, only `ConnectionTable.close_abandoned` notices."""

        def watch(self, connection: AcceptedConnection) -> None:
            pass

        def forget(self, connection: AcceptedConnection) -> None:
            pass

        async def run(self) -> None:
            await trio.sleep_forever()

        def close(self) -> None:
            pass
