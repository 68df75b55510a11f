"""A load generator that posts ready-made JSON bodies over a few kept-alive connections."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

import h11
import trio

_REQUEST_SECONDS = 60


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes


async def post_all(url: str, key: str, bodies: Sequence[bytes], connections: int) -> list[Reply]:
    """Post each body once. The replies are in the order of their arrival."""
    target = urlsplit(url)
    headers = [
        ("Host", target.netloc),
        ("Authorization", f"Bearer {key}"),
        ("Content-Type", "application/json"),
    ]
    waiting = deque(bodies)
    replies: list[Reply] = []

    async def use(stream: trio.SocketStream) -> None:
        connection = h11.Connection(h11.CLIENT)
        while waiting:
            body = waiting.popleft()
            length = ("Content-Length", str(len(body)))
            request = h11.Request(method="POST", target=target.path, headers=[*headers, length])
            with trio.fail_after(_REQUEST_SECONDS):
                for event in (request, h11.Data(body), h11.EndOfMessage()):
                    await stream.send_all(connection.send(event) or b"")
                replies.append(await _read_reply(connection, stream))
            if connection.our_state is h11.MUST_CLOSE:
                return
            connection.start_next_cycle()

    async def client() -> None:
        while waiting:
            async with await trio.open_tcp_stream(target.hostname or "", target.port or 80) as tcp:
                await use(tcp)

    async with trio.open_nursery() as nursery:
        for _ in range(connections):
            nursery.start_soon(client)
    return replies


async def _read_reply(connection: h11.Connection, stream: trio.SocketStream) -> Reply:
    status, body = 0, bytearray()
    while not isinstance(event := connection.next_event(), h11.EndOfMessage):
        if event is h11.NEED_DATA:
            connection.receive_data(await stream.receive_some())
        elif isinstance(event, h11.Response):
            status = event.status_code
        elif isinstance(event, h11.Data):
            body += event.data
    return Reply(status, bytes(body))
