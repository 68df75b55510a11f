"""A change to one account costs the others nothing, and is never missed."""

from types import SimpleNamespace

from waybill_engine.accounts.cache import _Cache


async def test_a_change_drops_its_own_accounts_entries_even_during_their_look_up():
    listeners, loads = [], []
    cache = _Cache(SimpleNamespace(connected=True, subscribe=lambda _, f: listeners.append(f)))
    [notify] = listeners

    async def get(account, meanwhile=lambda: None):
        async def load():
            loads.append(account)
            meanwhile()
            return account

        return await cache.get(account, load, lambda value: value)

    await get(1, meanwhile=lambda: notify("1"))
    for account in (1, 2, 1, 2):
        await get(account)
    notify("2")
    for account in (1, 2):
        await get(account)
    notify("")
    await get(1)

    assert loads == [1, 1, 2, 2, 1]
