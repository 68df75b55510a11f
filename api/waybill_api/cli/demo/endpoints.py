"""The HTTP server that takes the tenants' webhooks. The path chooses the answer."""

import random
from contextlib import suppress

import h11
import trio

HEALTHY_PATH = "/mail-events"
FLAKY_PATH = "/flaky"
REFUSING_PATH = "/crm"


async def serve_endpoints(task_status: trio.TaskStatus[int]) -> None:
    """Serve until cancelled. The port is the value of `nursery.start`."""
    listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
    task_status.started(listeners[0].socket.getsockname()[1])
    await trio.serve_listeners(_answer_one, listeners)


async def _answer_one(stream: trio.SocketStream) -> None:
    connection, path = h11.Connection(h11.SERVER), ""
    with suppress(h11.ProtocolError, trio.BrokenResourceError):
        while not isinstance(event := connection.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                connection.receive_data(await stream.receive_some())
            elif isinstance(event, h11.Request):
                path = event.target.decode()
            elif isinstance(event, h11.ConnectionClosed):
                return
        status, body = _answer_for(path)
        headers = [
            ("Content-Type", "application/json"),
            ("Content-Length", str(len(body))),
            ("Connection", "close"),
        ]
        head = connection.send(h11.Response(status_code=status, headers=headers))
        await stream.send_all(head + body)


def _answer_for(path: str) -> tuple[int, bytes]:
    if path == REFUSING_PATH:
        return 400, b'{"error": "customer_id is required"}'
    if path == FLAKY_PATH and random.random() < 0.1:
        return 503, b'{"error": "try again later"}'
    return 200, b'{"ok": true}'
