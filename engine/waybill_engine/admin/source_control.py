"""Listing, disabling and enabling source addresses, and checking what the pools name."""

from typing import Literal

from msgspec import Struct

from waybill_engine.config.settings import Settings
from waybill_engine.errors import ErrorType, Refusal, quoted
from waybill_engine.routing.sources import DEFAULT, Sources
from waybill_storage.accounts import accounts, streams
from waybill_storage.accounts.accounts import Account
from waybill_storage.db.database import Database
from waybill_storage.ledger.chain import new_event
from waybill_storage.queue import backlog, listings, warm_ups
from waybill_storage.queue import sources as stored
from waybill_storage.queue.sources import SourceState


class WarmUpView(Struct, rename="camel"):
    provider: str
    state: Literal["climbing", "paused", "complete"]
    step: int  # from 1
    steps: int
    cap: int | None
    sent_today: int
    deferred_today: int


class ListingView(Struct):
    address: str
    blocklist: str
    reason: str


class SourceView(Struct, rename="camel"):
    name: str
    state: Literal["enabled", "disabled", "capped"]
    addresses: list[str]
    hostname: str
    pools: list[str]
    daily_cap: int | None
    sent_today: int | None
    warm_up: list[WarmUpView] | None
    listings: list[ListingView]


class SourceSwitch(Struct, rename="camel"):
    name: str
    state: Literal["enabled", "disabled"]
    changed: bool
    stopped_pools: list[str]  # they have no enabled source left


async def listed(database: Database, settings: Settings) -> list[SourceView]:
    configured, states = Sources(settings), await stored.states(database)
    ramps, listed_on = await _ramps(database, configured), await listings.every(database)
    views = []
    for name, source in configured.by_name.items():
        state = states.get(name, SourceState())
        capped = source.daily_cap is not None and state.sent_today >= source.daily_cap
        views.append(
            SourceView(
                name=str(name),
                state="disabled" if state.disabled else "capped" if capped else "enabled",
                addresses=list(map(str, source.addresses)),
                hostname=str(source.hostname),
                pools=[str(pool.name) for pool in configured.pools_with(name)],
                daily_cap=source.daily_cap,
                sent_today=state.sent_today if source.daily_cap else None,
                warm_up=ramps.get(name, []) if source.ramps else None,
                listings=[ListingView(*each[1:]) for each in listed_on if each.source == name],
            )
        )
    return views


async def _ramps(database: Database, configured: Sources) -> dict[str, list[WarmUpView]]:
    """Return where each source stands at the providers that it has sent to."""
    views: dict[str, list[WarmUpView]] = {}
    today, _ = await warm_ups.today(database)
    for key, last in (await warm_ups.states(database)).items():
        if ramp := configured.ramp(*key):
            now, steps = ramp.on(today, last), len(ramp.caps)
            cap, is_paused = ramp.cap(now), ramp.is_paused(last)
            views.setdefault(key.source, []).append(
                WarmUpView(
                    provider=key.provider,
                    state="complete" if cap is None else "paused" if is_paused else "climbing",
                    step=min(now.step + 1, steps),
                    steps=steps,
                    cap=cap,
                    sent_today=now.sent,
                    deferred_today=now.deferred,
                )
            )
    return views


async def switch(
    database: Database, settings: Settings, text: str, state: Literal["enabled", "disabled"]
) -> SourceSwitch:
    configured, name = Sources(settings), text.strip().lower().removesuffix(".")
    if name not in configured.by_name:
        raise Refusal(ErrorType.NOT_FOUND, f"there is no source {quoted(text)} in the settings")
    audit = [
        new_event(account.ref, f"source.{state}", {"source": name})
        for account in await _affected_accounts(database, configured, name)
    ]
    changed = await stored.set_disabled(database, name, state == "disabled", audit)
    off = {each for each, now in (await stored.states(database)).items() if now.disabled}
    stopped = [str(pool.name) for pool in configured.pools_with(name) if off >= set(pool.sources)]
    return SourceSwitch(name, state, changed, stopped)


async def _affected_accounts(database: Database, configured: Sources, source: str) -> list[Account]:
    """The live accounts that have mail waiting for this source, or a stream that may use it."""
    waiting = await backlog.accounts_waiting_for(database, source)
    slugs, affected = await streams.slugs(database), []
    for account in await accounts.every(database):
        if account.environment == "live":
            pools = (configured.pool_for(account, slug) for slug in slugs.get(account.number, ()))
            if account.number in waiting or any(source in pool.sources for pool in pools):
                affected.append(account)
    return affected


async def pool_warnings(database: Database, settings: Settings) -> list[str]:
    """Find the names and addresses that match nothing, which are usually typing errors."""
    everyone, slugs = await accounts.every(database), await streams.slugs(database)
    numbers = {name.lower(): a.number for a in everyone for name in (a.name, a.ref.id)}
    warnings = [
        f"the account {quoted(account.name)} has the unknown pool {account.pool}"
        for account in everyone
        if account.pool not in (None, DEFAULT, *settings.pools)
    ]
    warnings += [
        f"sources.{name}: this machine lacks its address, so its mail waits for one that has it"
        for name, source in Sources(settings).by_name.items()
        if not source.is_here()
    ]
    for name, pool in settings.pools.items():
        named = {text: numbers.get(text.strip().lower()) for text in pool.accounts}
        warnings += [
            f"pools.{name}.accounts: there is no account {quoted(text)}"
            for text, number in named.items()
            if number is None
        ]
        owners = {*named.values()} if named else slugs.keys()
        known = {slug for number, own in slugs.items() if number in owners for slug in own}
        whose = "none of its accounts" if named else "no account"
        warnings += [
            f"pools.{name}.streams: {whose} has a stream {quoted(text)}"
            for text in pool.streams
            if text.strip().lower() not in known
        ]
        if not (name == DEFAULT or named or pool.streams or any(a.pool == name for a in everyone)):
            warnings.append(
                f"pools.{name}: no account has it and it names none, so no mail uses it"
            )
    return warnings
