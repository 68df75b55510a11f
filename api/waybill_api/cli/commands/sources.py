"""`waybill sources`"""

import click

from waybill_api.cli.database_access import current_settings, with_database
from waybill_api.cli.output import json_option, print_json, print_rows
from waybill_engine.errors import quoted
from waybill_engine.routing.sources import DEFAULT, Pool, Sources
from waybill_storage.accounts import accounts, streams
from waybill_storage.accounts.accounts import Account
from waybill_storage.db.database import Database
from waybill_storage.ledger.chain import new_event
from waybill_storage.queue import backlog
from waybill_storage.queue import sources as stored
from waybill_storage.queue.sources import SourceState


@click.group()
def sources() -> None:
    """List, disable and enable source addresses."""


@sources.command("list")
@json_option
@with_database
async def list_sources(database: Database, as_json: bool) -> None:
    """List the sources in the settings, and their state."""
    configured, states = Sources(current_settings()), await stored.states(database)
    rows = []
    for name, source in configured.by_name.items():
        state = states.get(name, SourceState())
        capped = source.daily_cap is not None and state.sent_today >= source.daily_cap
        rows.append(
            {
                "name": str(name),
                "state": "disabled" if state.disabled else "capped" if capped else "enabled",
                "addresses": list(map(str, source.addresses)),
                "hostname": str(source.hostname),
                "pools": [str(pool.name) for pool in _pools_with(configured, name)],
                "dailyCap": source.daily_cap,
                "sentToday": state.sent_today if source.daily_cap else None,
            }
        )
    print_rows(rows, as_json=as_json, empty="There are no sources.")


@sources.command()
@click.argument("name")
@json_option
@with_database
async def disable(database: Database, name: str, as_json: bool) -> None:
    """Stop sending from a source. Its mail moves to the rest of its pool."""
    await _set_disabled(database, name, disabled=True, as_json=as_json)


@sources.command()
@click.argument("name")
@json_option
@with_database
async def enable(database: Database, name: str, as_json: bool) -> None:
    """Send from a source again."""
    await _set_disabled(database, name, disabled=False, as_json=as_json)


async def _set_disabled(database: Database, text: str, *, disabled: bool, as_json: bool) -> None:
    configured = Sources(current_settings())
    name, state = _named(configured, text), "disabled" if disabled else "enabled"
    audit = [
        new_event(account.ref, f"source.{state}", {"source": name})
        for account in await _affected_accounts(database, configured, name)
    ]
    changed = await stored.set_disabled(database, name, disabled, audit)
    off = {each for each, now in (await stored.states(database)).items() if now.disabled}
    stopped = [str(pool.name) for pool in _pools_with(configured, name) if off >= set(pool.sources)]
    if as_json:
        print_json({"name": name, "state": state, "changed": changed, "stoppedPools": stopped})
        return
    click.echo(f"{name} {'is now' if changed else 'was already'} {state}.")
    for pool in stopped:
        click.echo(f"The pool {pool} has no enabled source left, so its mail waits.")


def _named(configured: Sources, text: str) -> str:
    name = text.strip().lower().removesuffix(".")
    if name not in configured.by_name:
        raise click.ClickException(f"there is no source {quoted(text)}; see `waybill sources list`")
    return name


def _pools_with(configured: Sources, source: str) -> list[Pool]:
    pools = map(configured.pool, dict.fromkeys([*current_settings().pools, DEFAULT]))
    return [pool for pool in pools if source in pool.sources]


async def _affected_accounts(database: Database, configured: Sources, source: str) -> list[Account]:
    """The live accounts that have mail waiting for this source, or a stream that may use it."""
    waiting = await backlog.accounts_waiting_for(database, source)
    affected = []
    for account in await accounts.every(database):
        if account.environment == "live":
            own = await streams.every(database, account.number)
            pools = (configured.pool_for(account, stream.slug) for stream in own)
            if account.number in waiting or any(source in pool.sources for pool in pools):
                affected.append(account)
    return affected
