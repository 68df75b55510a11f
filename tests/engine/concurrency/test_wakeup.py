import trio
from trio.testing import wait_all_tasks_blocked

from waybill_engine.concurrency.wakeup import Wakeup


async def wakes(wakeup):
    with trio.move_on_after(1) as scope:
        await wakeup.wait()
    return not scope.cancelled_caught


async def test_a_signal_lasts_until_it_is_cleared(autojump_clock):
    wakeup = Wakeup()
    for _ in range(2):
        assert not await wakes(wakeup)
        wakeup.set()
        assert await wakes(wakeup)
        assert wakeup.is_set()
        wakeup.clear()
        assert not wakeup.is_set()


async def test_clearing_does_not_strand_a_task_that_is_waiting(autojump_clock):
    wakeup = Wakeup()
    with trio.fail_after(1):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(wakeup.wait)
            await wait_all_tasks_blocked()
            wakeup.clear()
            wakeup.set()
