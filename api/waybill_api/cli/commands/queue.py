"""`waybill queue`"""

from datetime import datetime
from typing import Unpack

import click
import trio

from waybill_api.cli import qshape
from waybill_api.cli.database_access import (
    audited,
    current_settings,
    running_ledger,
    with_database,
)
from waybill_api.cli.output import json_option, print_json
from waybill_api.cli.selectors import (
    all_option,
    check_scope,
    parse_time_or_age,
    restored_option,
    selected,
    selector_options,
)
from waybill_api.node.secret import open_keyring
from waybill_engine.accounts.cache import AccountCache
from waybill_engine.admin import queue_control, queue_shape, selectors
from waybill_engine.admin.selectors import Selectors
from waybill_engine.config.refusals import Category
from waybill_engine.record.loader import WaybillLoader
from waybill_storage.db.database import Database
from waybill_storage.db.notifications import Notifications
from waybill_storage.messages import bounces
from waybill_storage.queue import backlog, holds
from waybill_storage.queue.selection import Selection

dry_run_option = click.option("--dry-run", is_flag=True, help="Count, and change nothing.")


@click.group()
def queue() -> None:
    """Inspect and control queued mail."""


@queue.command()
@selector_options
@restored_option
@click.option(
    "--limit",
    type=click.IntRange(1, 100_000),
    default=20,
    show_default=True,
    help="The maximum number of destinations to show.",
)
@json_option
@with_database
async def show(database: Database, limit: int, as_json: bool, **given: Unpack[Selectors]) -> None:
    """Show queued mail by destination and age in minutes, with sources, senders and holds."""
    shape = await queue_shape.shape(database, await selected(database, given), limit)
    if as_json:
        print_json(shape)
    else:
        qshape.print_shape(shape)


@queue.command()
@selector_options
@all_option
@json_option
@with_database
@audited
async def pause(
    database: Database, everything: bool, as_json: bool, **given: Unpack[Selectors]
) -> None:
    """Pause delivery of matching mail, both queued and future."""
    placed, count = await queue_control.pause(database, await _scope(database, everything, given))
    if as_json:
        print_json({"changed": placed, "messages": count})
    else:
        click.echo(f"{'Paused' if placed else 'Already paused'}, with {_messages(count)} waiting.")


@queue.command()
@selector_options
@restored_option
@all_option
@json_option
@with_database
@audited
async def resume(
    database: Database, everything: bool, as_json: bool, **given: Unpack[Selectors]
) -> None:
    """Lift every pause that the selection fully covers, or release the selected restored mail."""
    lifted = await queue_control.resume(database, await _scope(database, everything, given))
    left = await queue_shape.described(database, await holds.in_force(database))
    if as_json:
        print_json({"lifted": await queue_shape.described(database, lifted), "holds": left})
        return
    if given.get("restored"):
        click.echo(f"Accounts whose restored mail was released: {len(lifted):,}.")
    elif lifted:
        click.echo(f"Lifted {len(lifted)} {'pause' if len(lifted) == 1 else 'pauses'}.")
    else:
        click.echo("Nothing was resumed: no pause lies within that selection.")
    qshape.print_holds(left)


@queue.command()
@selector_options
@all_option
@json_option
@with_database
@audited
async def flush(
    database: Database, everything: bool, as_json: bool, **given: Unpack[Selectors]
) -> None:
    """Retry deferred mail now, and end its destinations' suspensions."""
    count = await queue_control.flush(database, await _scope(database, everything, given))
    if as_json:
        print_json({"flushed": count})
    else:
        click.echo(f"Made {_messages(count)} due now.")


@queue.command()
@click.argument("ids", metavar="[MESSAGE_ID]...", nargs=-1)
@selector_options
@restored_option
@all_option
@dry_run_option
@json_option
@with_database
@audited
async def cancel(
    database: Database,
    ids: tuple[str, ...],
    everything: bool,
    dry_run: bool,
    as_json: bool,
    **given: Unpack[Selectors],
) -> None:
    """Cancel waiting mail permanently, by id or by selection. Its status becomes rejected."""
    check_scope(everything, any([ids, *given.values()]))
    selection = await selected(database, given)
    if ids:
        selection = await selectors.with_ids(database, selection, ids, None)
    if dry_run:
        count, missed = sum((await backlog.by_account(database, selection)).values()), 0
    else:
        async with running_ledger(database) as ledger:
            count, missed = await queue_control.cancel(database, ledger, selection)
    if as_json:
        print_json({"dryRun": dry_run, "canceled": count, "missed": missed})
        return
    click.echo(f"{'Dry run: this would cancel' if dry_run else 'Canceled'} {_messages(count)}.")
    if missed and ids:
        raise click.ClickException(f"{_messages(missed)} already settled, or being sent just now")
    if missed:
        click.echo(
            f"Missed {_messages(missed)} with an attempt in progress. "
            "Run this again to cancel any that are deferred."
        )


@queue.command()
@click.option(
    "--category",
    "categories",
    multiple=True,
    type=click.Choice([category.value for category in Category], case_sensitive=False),
    help="The bounce's category. May be repeated.",
)
@click.option(
    "--since",
    callback=parse_time_or_age,
    help="Bounced at or after this time. An age like 2h also works.",
)
@click.option("--until", callback=parse_time_or_age, help="Bounced before this time or age.")
@selector_options
@all_option
@click.option("--again", is_flag=True, help="Also replay the replays that bounced.")
@dry_run_option
@json_option
@with_database
@audited
async def replay(
    database: Database,
    categories: tuple[str, ...],
    since: datetime | None,
    until: datetime | None,
    everything: bool,
    again: bool,
    dry_run: bool,
    as_json: bool,
    **given: Unpack[Selectors],
) -> None:
    """Send bounced mail again. Each message is replayed only once."""
    # Imported here, so that the other queue commands start without intake and its templates.
    from waybill_engine.admin.bulk_replay import RESULTS, BulkReplay
    from waybill_engine.intake.accept import Intake

    check_scope(everything, any([categories, since, until, *given.values()]))
    if since and until and since >= until:
        raise click.ClickException("--since must be earlier than --until")
    wanted = bounces.BounceFilter(await selected(database, given), categories, since, until)
    settings = current_settings()
    keyring = await open_keyring(database, settings)
    notifications = Notifications(database)
    account_cache = AccountCache(database, keyring, notifications)
    loader = WaybillLoader(database, keyring)
    async with running_ledger(database) as ledger, trio.open_nursery() as nursery:
        intake = Intake(database, keyring, ledger, account_cache, settings)
        bulk_replay = BulkReplay(database, loader, account_cache, intake, wanted, again, dry_run)
        # The account cache keeps entries only while it receives notifications of changes.
        await nursery.start(notifications.run)
        await bulk_replay.run()
        nursery.cancel_scope.cancel()

    counts = bulk_replay.counts
    if as_json:
        print_json({"dryRun": dry_run, **counts})
        return
    shown = [
        f"{n:,} {RESULTS[result]}" for result, n in counts.items() if n or result == "replayed"
    ]
    click.echo(f"{'Dry run, nothing changed' if dry_run else 'Bounces'}: {'; '.join(shown)}.")


async def _scope(database: Database, everything: bool, given: Selectors) -> Selection:
    check_scope(everything, any(given.values()))
    return await selected(database, given)


def _messages(count: int) -> str:
    return f"{count:,} {'message' if count == 1 else 'messages'}"
