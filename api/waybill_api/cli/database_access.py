"""What the commands that go straight to the database have in common."""

import functools
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

import click
import trio

from waybill_api.node.logs import configure_logs
from waybill_api.node.open_database import DatabaseLocation, locate_database
from waybill_engine.config.load import BadSetting, load_settings
from waybill_engine.config.settings import Settings
from waybill_engine.errors import Refusal, quoted
from waybill_storage.accounts import accounts
from waybill_storage.accounts.accounts import Account
from waybill_storage.db.database import Database
from waybill_storage.db.errors import StorageError
from waybill_storage.ledger.writer import Ledger

_EXPECTED = (BadSetting, StorageError, Refusal, click.ClickException, PermissionError)


def _remember_config(context: click.Context, _: click.Parameter, file: Path | None) -> None:
    if file:
        context.meta["config"] = file


# The option may be given before or after the command's name.
config_option = click.option(
    "--config",
    type=click.Path(path_type=Path),
    expose_value=False,
    callback=_remember_config,
    help="The TOML file of settings.  [env: WAYBILL_CONFIG]",
)


@contextmanager
def friendly_errors() -> Iterator[None]:
    """Show errors that an operator can fix as one line, without a traceback."""
    try:
        yield
    except Exception as raised:
        error: BaseException = raised
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, _EXPECTED):
            raise click.ClickException(str(error)) from None
        raise


def current_settings() -> Settings:
    """Read the settings only once per command, because the file may be a pipe or may change."""
    meta = click.get_current_context().meta
    if "settings" not in meta:
        file = meta.get("config") or os.environ.get("WAYBILL_CONFIG")
        meta["settings"] = load_settings(Path(file) if file else None, os.environ)
        configure_logs(meta["settings"].log)
    settings: Settings = meta["settings"]
    return settings


def with_database(command: Callable[..., Awaitable[None]]) -> Callable[..., None]:
    """Turn an async function into a command. It gets the open database as its first argument."""

    async def run(location: DatabaseLocation, options: dict[str, Any]) -> None:
        async with location.open() as database:
            await command(database, **options)

    @config_option
    @functools.wraps(command)
    def wrapper(**options: Any) -> None:
        with friendly_errors(), locate_database(current_settings()) as location:
            trio.run(run, location, options)

    return wrapper


@asynccontextmanager
async def running_ledger(database: Database) -> AsyncIterator[Ledger]:
    """Run a ledger writer for the length of the block.

    Leaving the block cancels the writer without a flush, so wait for every commit inside it.
    """
    ledger = Ledger(database)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(ledger.run)
        yield ledger
        nursery.cancel_scope.cancel()


async def named_account(database: Database, name: str) -> Account:
    account = await accounts.find(database, name)
    if account is None:
        raise click.ClickException(
            f"there is no account {quoted(name)}; see `waybill accounts list`"
        )
    return account


def checked_name(name: str, what: str) -> str:
    name = name.strip()
    if not 0 < len(name) <= 100 or not name.isprintable():
        raise click.ClickException(f"{what} must be 1 to 100 printable characters")
    return name
