"""`waybill backup` and `waybill restore`"""

import math
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from zipfile import ZipFile

import click
import trio

from waybill_api.cli.config_option import config_option
from waybill_api.cli.database_access import (
    current_action,
    current_settings,
    friendly_errors,
    running_ledger,
)
from waybill_api.cli.output import json_option, plain, print_json
from waybill_api.node.open_database import DatabaseLocation, locate_database
from waybill_engine.admin import restore as restoring
from waybill_engine.admin.backup import BackupManifest, back_up
from waybill_engine.admin.erasure import Eraser
from waybill_engine.config.load import data_directory, load_secret
from waybill_storage.db.keyring import unlock
from waybill_storage.db.migrate import check_server
from waybill_storage.operators import actions

PROGRESS_SECONDS = 2

_LOADED = (
    "The data is loaded, and only the verifying is left. If that is interrupted, do not restore "
    "again: run `waybill chain accept-restore`, and start the nodes."
)


class _ProgressLines:
    """Says on standard error how far the work is, in lines that also suit a log."""

    def __init__(self, verb: str, total: int | None = None) -> None:
        self._verb, self._total = verb, total
        self._done, self._said_at = 0, -math.inf

    def __call__(self, step: str, more: int) -> None:
        self._done += more
        if time.monotonic() >= self._said_at + PROGRESS_SECONDS:
            self._said_at = time.monotonic()
            part = f" ({100 * self._done // self._total}%)" if self._total else ""
            click.echo(f"{self._verb}: {self._done / 1e6:,.0f} MB{part}, at {step}", err=True)


@contextmanager
def _working_on(file: Path) -> Iterator[None]:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # leave no half-written file behind
    with friendly_errors():
        try:
            yield
        except OSError as error:
            raise click.ClickException(f"{error.filename or file}: {error.strerror}") from None


@click.command()
@click.argument("file", type=click.Path(path_type=Path, dir_okay=False))
@json_option
@config_option
def backup(file: Path, as_json: bool) -> None:
    """Write the database and the checkpoint files to FILE. The secret is not in it."""
    with _working_on(file), locate_database(current_settings(), create=False) as location:
        manifest = trio.run(_back_up, location, file)
    size = file.stat().st_size
    if as_json:
        print_json({"file": file, "bytes": size, "madeAt": manifest.made_at})
    else:
        click.echo(f"Wrote {plain(file)}, {size / 1e6:,.1f} MB, as of {manifest.made_at}.")
        click.echo("It opens only with the secret, which is not in it. Keep that somewhere else.")


async def _back_up(location: DatabaseLocation, file: Path) -> BackupManifest:
    directory = data_directory(current_settings())
    async with location.connect() as database:
        return await back_up(database, directory, file, _ProgressLines("Backing up"))


@click.command()
@click.argument("file", type=click.Path(path_type=Path, dir_okay=False))
@json_option
@config_option
def restore(file: Path, as_json: bool) -> None:
    """Load a backup into an empty database, verify its chains, and hold its queued mail."""
    with (
        _working_on(file),
        restoring.opened(file) as (archive, manifest),
        locate_database(current_settings()) as location,
    ):
        done = trio.run(_restore, location, archive, manifest)
    if as_json:
        print_json(
            {
                "madeAt": done.made_at,
                "accounts": done.accounts,
                "events": done.events,
                "held": done.held,
                "abandoned": done.abandoned,
                "erased": done.erased,
                "broken": done.broken,
            }
        )
    else:
        _print(done)
    if done.broken:
        problems = plain("; ".join(f"{name}: {problem}" for name, problem in done.broken.items()))
        raise click.ClickException(f"the data is restored, but these chains are broken. {problems}")


async def _restore(
    location: DatabaseLocation, archive: ZipFile, manifest: BackupManifest
) -> restoring.Restored:
    settings = current_settings()
    progress = _ProgressLines("Restoring", sum(member.file_size for member in archive.infolist()))
    secret = partial(load_secret, settings, create=False)
    on_loaded = partial(click.echo, _LOADED, err=True)
    async with location.connect() as database:
        await check_server(database, location.allow_fsync_off)
        done = await restoring.restore(
            database, data_directory(settings), archive, manifest, secret, progress, on_loaded
        )
        async with running_ledger(database) as ledger:
            keyring = await unlock(database, secret())
            done.erased = await Eraser(
                database, ledger, keyring, data_directory(settings)
            ).reconcile()
        action = current_action()
        action.detail, action.outcome = {"madeAt": done.made_at}, "ok"
        await actions.save(database, action)
    return done


def _print(done: restoring.Restored) -> None:
    intact = done.accounts - len(done.broken)
    click.echo(f"Restored the backup of {done.made_at}.")
    click.echo(f"Chains that verify: {intact:,} of {done.accounts:,}, with {done.events:,} events.")
    if done.abandoned:
        click.echo(f"Checkpoints signed after it, now on record as abandoned: {done.abandoned:,}.")
    if done.erased:
        click.echo(f"Recipients who were erased after it, and now are again: {done.erased:,}.")
    if done.held:
        click.echo(
            f"Queued messages that are held, as they may have been sent since: {done.held:,}.\n"
            "Release them with `waybill queue resume --restored`, or drop them with "
            "`waybill queue cancel --restored`."
        )
