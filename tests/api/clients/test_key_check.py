"""Wrong keys are slowed and logged within bounds, on a mock clock."""

from ipaddress import ip_address
from types import SimpleNamespace

import trio
from structlog.testing import capture_logs

from waybill_api.clients import key_check
from waybill_engine.accounts.key_filter import PAUSE_SECONDS, KeyFilter
from waybill_storage.accounts.api_keys import token_hash


def timed_check():
    async def authenticate(token):
        return "a caller" if token == "right" else None

    keys = key_check.KeyCheck(SimpleNamespace(authenticate=authenticate))

    async def seconds(token, client):
        began, connection = trio.current_time(), SimpleNamespace(set_keyed=lambda _: None)
        await keys.check(token, ip_address(client), connection, "http")
        return trio.current_time() - began

    return seconds


async def test_only_wrong_keys_from_the_guessing_network_wait(autojump_clock):
    seconds = timed_check()
    waits = [await seconds("wrong", f"2001:db8::{n}") for n in range(16)]
    assert waits == [0] * 10 + [0.25, 0.5, 1, 2, 4, 4]
    assert await seconds("right", "2001:db8::1") == 0
    assert await seconds("wrong", "2001:db8::1") == 4
    assert await seconds("wrong", "2001:db8:1::1") == 0
    await trio.sleep(key_check.FORGET_SECONDS)
    assert await seconds("wrong", "2001:db8::1") == 0


async def test_many_addresses_fill_neither_memory_nor_the_log(autojump_clock, monkeypatch):
    monkeypatch.setattr(key_check, "MAX_CLIENTS", 100)
    seconds = timed_check()
    for _ in range(11):
        await seconds("wrong", "192.0.2.1")
    await trio.sleep(60)
    with capture_logs() as lines:
        for number in range(100):
            await seconds("wrong", number)
        await trio.sleep(60)
        assert await seconds("wrong", "192.0.2.1") == 0
    assert len(lines) == key_check.LINES_PER_MINUTE + 1
    assert lines[-1]["skipped"] == 100 - key_check.LINES_PER_MINUTE


async def test_guesses_share_paced_queries_that_leaving_does_not_cancel(autojump_clock):
    began, finished = [], []

    async def fetch(sql, hashes):
        began.append(trio.current_time())
        await trio.sleep(0.005)
        finished.append(trio.current_time())
        return [(token_hash("right"),)] if token_hash("right") in hashes else []

    keys = KeyFilter(SimpleNamespace(fetch=fetch))

    async def guess_and_leave():
        with trio.move_on_after(0.002):
            await keys.exists("wrong")

    async with trio.open_nursery() as nursery:
        for _ in range(500):
            nursery.start_soon(guess_and_leave)
            await trio.sleep(0.001)
        assert await keys.exists("right")
    assert len(began) == len(finished) <= trio.current_time() / PAUSE_SECONDS + 1
