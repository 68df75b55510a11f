"""What the commands that go straight to the database have in common."""

import functools
import os
import pwd
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any

import click
import trio

from waybill_api.cli.config_option import config_option
from waybill_api.node.logs import configure_logs
from waybill_api.node.open_database import DatabaseLocation, locate_database
from waybill_engine.admin.selectors import for_the_record
from waybill_engine.config.load import BadSetting, load_settings
from waybill_engine.config.settings import Settings
from waybill_engine.errors import Refusal, quoted
from waybill_storage.accounts import accounts
from waybill_storage.accounts.accounts import Account
from waybill_storage.db.database import Database
from waybill_storage.db.errors import StorageError
from waybill_storage.ledger.writer import Ledger
from waybill_storage.operators import actions
from waybill_storage.operators.actions import Action

_EXPECTED = (BadSetting, StorageError, Refusal, click.ClickException, PermissionError)
# `given` is a recipient, and the others may hold a secret key that was typed in place of its id.
_UNRECORDED = ("as_json", "file", "given", "key", "key_id", "operator_id")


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


def settings_file() -> Path | None:
    file = click.get_current_context().meta.get("config") or os.environ.get("WAYBILL_CONFIG")
    return Path(file) if file else None


def current_settings() -> Settings:
    """Read the settings only once per command, because the file may be a pipe or may change."""
    meta = click.get_current_context().meta
    if "settings" not in meta:
        meta["settings"] = load_settings(settings_file(), os.environ)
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


def current_action() -> Action:
    """Return this command's entry for the audit record. Only an `audited` command saves it."""
    context = click.get_current_context()
    if "action" not in context.meta:
        words = context.command_path.removeprefix(context.find_root().command_path)
        context.meta["action"] = Action(f"waybill{words}", login=_login())
    action: Action = context.meta["action"]
    return action


def _login() -> str:
    with suppress(KeyError):  # a container's user may have no name
        return os.environ.get("SUDO_USER") or pwd.getpwuid(os.getuid()).pw_name
    return str(os.getuid())


def audited(command: Callable[..., Awaitable[None]]) -> Callable[..., Awaitable[None]]:
    """Put a command that changes something in the audit record. It goes below `with_database`."""

    @functools.wraps(command)
    async def wrapper(database: Database, **options: Any) -> None:
        action = current_action()
        action.detail = for_the_record(
            {name: value for name, value in options.items() if value and name not in _UNRECORDED}
        )
        await actions.save(database, action)
        try:
            await command(database, **options)
            action.outcome = "ok"
        except _EXPECTED:
            action.outcome = "refused"
            raise
        finally:
            with suppress(StorageError):
                await actions.save(database, action)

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
    current_action().concerns(account)
    return account
