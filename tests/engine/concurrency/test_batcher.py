import trio

from waybill_engine.concurrency.batcher import Batcher


async def test_callers_share_batches_and_each_gets_its_own_result(autojump_clock):
    batches, results = [], {}

    async def double(items):
        batches.append(sorted(items))
        await trio.sleep(10)
        return [2 * item for item in items]

    async def call(number):
        await trio.sleep(number)
        results[number] = await batcher(number)

    batcher = Batcher(double)
    async with trio.open_nursery() as nursery:
        for number in range(5):
            nursery.start_soon(call, number)

    assert batches == [[0], [1, 2, 3, 4]]
    assert results == {number: 2 * number for number in range(5)}


async def test_a_round_outlives_the_caller_that_began_it(autojump_clock):
    async def echo(items):
        await trio.sleep(10)
        return items

    async def impatient():
        with trio.move_on_after(5):
            await batcher("gone")

    batcher = Batcher(echo)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(impatient)
        nursery.start_soon(impatient)
        assert await batcher("here") == "here"
