"""Threads, memory and the loop's time are shared by account."""

import gc
import itertools
import threading
import weakref
from contextlib import suppress
from functools import partial

import trio
from trio.testing import wait_all_tasks_blocked

from waybill_engine.concurrency import workers
from waybill_engine.concurrency.memory_budget import MemoryBudget, MemoryShares
from waybill_engine.concurrency.workers import in_thread, in_turns, share_of
from waybill_engine.mail.parse import parse_message

A_BULK, A_URGENT, B_BULK = share_of(1, bulk=True), share_of(1, bulk=False), share_of(2, bulk=True)


async def test_one_accounts_bulk_work_leaves_threads_for_others():
    release = threading.Event()
    async with trio.open_nursery() as nursery:
        for _ in range(8):
            nursery.start_soon(in_thread, A_BULK, release.wait)
        await wait_all_tasks_blocked()
        assert [await in_thread(share, lambda: 1) for share in (B_BULK, A_URGENT)] == [1, 1]
        release.set()


async def test_the_input_of_refused_work_is_freed_without_a_collection():
    def refuse(data):
        raise ValueError

    data = weakref.WeakSet([work := partial(refuse, b"large")])
    gc.disable()
    try:
        with suppress(ValueError):
            await in_thread(A_BULK, work)
        del work
        await wait_all_tasks_blocked(0.05)
        assert not data
    finally:
        gc.enable()


async def test_a_parser_in_a_thread_ends_when_its_caller_is_cancelled():
    def parse_for_ever():
        trio.from_thread.run_sync(scope.cancel)
        while True:
            parse_message(b"Subject: a\r\n\r\nb\r\n")

    with trio.CancelScope() as scope:
        await in_thread(A_BULK, parse_for_ever)
    assert scope.cancelled_caught


async def test_many_tasks_of_one_share_get_one_slice_in_a_round(nursery, monkeypatch):
    monkeypatch.setattr(workers, "SLICE_SECONDS", -1)
    slices = itertools.count()
    for _ in range(50):
        nursery.start_soon(in_turns, A_BULK, slices)
    for _ in range(20):
        await trio.lowlevel.checkpoint()
    assert next(slices) <= 50 + 20  # each task's first slice is free


async def test_a_huge_request_leaves_memory_for_another_account_and_for_urgent_mail():
    memory = MemoryShares(120)
    async with (
        memory.holding(A_BULK, 999),
        memory.holding(B_BULK, 999),
        memory.holding(A_URGENT, 10),
    ):
        pass


def test_one_account_leaves_a_third_of_a_listeners_memory():
    memory = MemoryBudget(90)
    taken = [memory.try_take_for(*each) for each in [(1, 60), (1, 1), (2, 30)]]
    assert taken == [True, False, True]
    memory.give_back_for(1, 60)
    assert memory.try_take_for(1, 60)
