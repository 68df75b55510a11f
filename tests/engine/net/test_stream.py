import os

import pytest
import trio
import trio.testing

from waybill_engine.config.units import HostPort
from waybill_engine.net.stream import TcpStream, connect


async def pair():
    [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    async with listener:
        near = await connect(HostPort(*listener.socket.getsockname()))
        return near, TcpStream(await listener.accept())


@pytest.fixture
async def wires():
    near, far = await pair()
    async with near, far:
        yield near, far


async def test_a_write_larger_than_the_buffers_waits_for_its_reader(wires):
    near, far = wires
    data, received = os.urandom(32 << 20), bytearray()

    async def write():
        await near.send_all(data)
        await near.aclose()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(write)
        await trio.testing.wait_all_tasks_blocked()
        assert nursery.child_tasks
        async for piece in far:
            received += piece
    assert received == data


async def test_a_cancelled_write_sends_nothing(wires):
    near, far = wires
    with trio.CancelScope() as scope:
        scope.cancel()
        await near.send_all(b"never")
    await near.send_all(b"then")
    assert scope.cancelled_caught
    assert await far.receive_some() == b"then"


async def test_a_read_is_a_checkpoint_even_with_data_waiting(wires):
    near, far = wires
    await near.send_all(b"ready")
    with trio.testing.assert_checkpoints():
        assert await far.receive_some(2) == b"re"


async def test_closing_wakes_the_reader_and_refuses_further_use(wires):
    near, _ = wires

    async def read():
        with pytest.raises(trio.ClosedResourceError):
            await near.receive_some()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(read)
        await trio.testing.wait_all_tasks_blocked()
        await near.aclose()
    with pytest.raises(trio.ClosedResourceError):
        await near.send_all(b"late")


async def test_a_reset_is_a_broken_resource(wires):
    near, far = wires
    await near.send_all(b"left unread")
    await trio.lowlevel.wait_readable(far.socket)
    await far.aclose()
    with pytest.raises(trio.BrokenResourceError):
        await near.receive_some()
    with pytest.raises(trio.BrokenResourceError):
        await near.send_all(b"more")
