"""The socket pair between the parent and one worker, which carries pickled values."""

import pickle
import socket
from contextlib import suppress
from typing import Any

import trio


class Channel:
    """Any task may send, and one receives. Both ends are ours, so pickle is safe here."""

    def __init__(self, end: socket.socket) -> None:
        self._stream = trio.SocketStream(trio.socket.from_stdlib_socket(end))
        self._sending = trio.StrictFIFOLock()

    async def send(self, value: object) -> bool:
        """Return False if the other end has gone."""
        data = pickle.dumps(value)
        async with self._sending:
            with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
                await self._stream.send_all(len(data).to_bytes(4) + data)
                return True
        return False

    async def receive(self) -> Any:
        """Raise EOFError if the other end has gone."""
        return pickle.loads(await self._exactly(int.from_bytes(await self._exactly(4))))

    def close(self) -> None:
        self._stream.socket.close()

    async def _exactly(self, count: int) -> bytes:
        data = b""
        with suppress(trio.BrokenResourceError):
            while len(data) < count and (
                more := await self._stream.receive_some(count - len(data))
            ):
                data += more
        if len(data) < count:
            raise EOFError
        return data
