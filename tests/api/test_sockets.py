"""The accept loop outlives its errors, and makes room in the right order."""

import errno
import socket
from contextlib import ExitStack, asynccontextmanager

import trio
from structlog.testing import capture_logs

from waybill_api.clients import connections
from waybill_api.sockets import ACCEPT_PAUSE_SECONDS, accept_until


@asynccontextmanager
async def serving(listener, handle, limit=10):
    """Yield a function that connects, and returns its socket and the first bytes received."""

    async def serve():
        table = connections.ConnectionTable(limit)
        async with accept_until(trio.Event(), listener, table, handle, b"full"):
            pass

    async def connect():
        client = clients.enter_context(trio.socket.socket())
        await client.connect(listener.getsockname())
        return client, await client.recv(10)

    listener.bind(("127.0.0.1", 0))
    listener.listen()
    with ExitStack() as clients:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(serve)
            yield connect
            nursery.cancel_scope.cancel()


async def test_a_handlers_error_is_logged_with_its_traceback_and_without_its_values():
    secret = "wb_live_" + "5" * 48

    async def faulty_handler(connection):
        try:
            int(secret)
        except ValueError as error:
            raise KeyError(secret) from error

    with capture_logs() as lines:
        async with serving(socket.socket(), faulty_handler) as connect:
            assert [(await connect())[1] for _ in range(2)] == [b"", b""]
    assert [line["error"] for line in lines] == ["KeyError", "KeyError"]
    assert "in faulty_handler" in lines[0]["exception"] and "ValueError" in lines[0]["exception"]
    assert secret not in str(lines)


async def test_accept_pauses_while_there_are_no_descriptors():
    tries = []

    class Starved(socket.socket):
        def accept(self):
            tries.append(trio.current_time())
            if len(tries) < 3:
                raise OSError(errno.EMFILE, "Too many open files")
            return super().accept()

    with capture_logs() as lines:
        async with serving(Starved(), lambda each: each.stream.send_all(b"hello")) as connect:
            assert (await connect())[1] == b"hello"
    assert tries[2] - tries[0] >= 2 * ACCEPT_PAUSE_SECONDS
    assert [line["event"] for line in lines] == ["listener.accept_failed"]


async def test_the_keyless_give_way_first_then_the_resting_and_never_the_busy(monkeypatch):
    monkeypatch.setattr(connections, "RESTING_SECONDS", 0)
    kinds = iter(["resting", "keyless", "busy", "busy"])

    async def handle(connection):
        connection.set_keyed((kind := next(kinds)) != "keyless")
        with connection.request():
            await connection.stream.send_all(kind.encode())
            if kind == "busy":
                await trio.sleep_forever()
        await trio.sleep_forever()

    async with serving(socket.socket(), handle, limit=2) as connect:
        (resting, _), (keyless, _) = await connect(), await connect()
        await connect()
        assert await keyless.recv(1) == b"" and not resting.is_readable()
        await connect()
        assert await resting.recv(1) == b""
        assert (await connect())[1] == b"full"
