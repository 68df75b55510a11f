import trio
from trio.testing import wait_all_tasks_blocked

from waybill_engine.concurrency.fair_share import FairShare, Share
from waybill_engine.concurrency.shared_budget import SharedBudget

NEWS, RESETS = Share(1, 1), Share(2, 0)


def test_one_share_cannot_take_the_reserve_and_small_ones_can():
    shares = FairShare(100, reserve=10)
    while shares.may_take(NEWS):
        shares.take(NEWS)
    assert shares.held_by(NEWS) == 90
    assert shares.may_take(RESETS, 5) and shares.may_take(Share(3, 1), 5)
    assert not shares.may_take(RESETS, 6)


def test_the_share_that_holds_least_is_next_and_then_the_one_that_waited_longest():
    shares = FairShare(100)
    shares.take(Share(1), 5)
    for account in (1, 2, 3):
        shares.wait(Share(account))
    assert [shares.next_turn() for _ in range(4)] == [Share(2), Share(3), Share(1), None]


async def test_a_late_account_passes_a_long_line_and_cancelling_leaks_nothing():
    budget, entered = SharedBudget(2), []

    async def hold(share, scope):
        with scope:
            async with budget.holding(share):
                entered.append(share)
                await trio.sleep_forever()

    async with trio.open_nursery() as nursery:
        scopes = [trio.CancelScope() for _ in range(6)]
        for share, scope in zip([NEWS] * 5 + [RESETS], scopes, strict=True):
            nursery.start_soon(hold, share, scope)
            await wait_all_tasks_blocked()
        scopes[0].cancel()
        await wait_all_tasks_blocked()
        assert entered == [NEWS, NEWS, RESETS]
        nursery.cancel_scope.cancel()
    assert budget.shares.free == 2 and not budget.shares.first_in_line()
