"""`waybill secret`"""

import secrets
import sys

import click

from waybill_api.cli.database_access import audited, current_settings, with_database
from waybill_api.node.secret import secret_for
from waybill_engine.config.load import data_directory
from waybill_engine.files import write_atomically
from waybill_storage.db.database import Database
from waybill_storage.db.keyring import rewrapping

MIN_LENGTH, MAX_LENGTH = 16, 1024


@click.group()
def secret() -> None:
    """Manage the secret that unlocks the database's keys."""


@secret.command()
@click.option(
    "--stdin",
    is_flag=True,
    help="Read the new secret from standard input instead of generating one.",
)
@with_database
@audited
async def rotate(database: Database, stdin: bool) -> None:
    """Encrypt the keyring with a new secret. The keys in it do not change."""
    settings = current_settings()
    if settings.secret and not stdin:
        raise click.ClickException(
            "`secret` is a setting, which this command cannot change; give the new one with --stdin"
        )
    new = _read_secret() if stdin else secrets.token_urlsafe(32)
    file = None if settings.secret else data_directory(settings) / "secret"
    async with rewrapping(database, await secret_for(database, settings, to_replace=True), new):
        if file:
            try:
                write_atomically(file.resolve(), [new, "\n"], replace=True)
            except OSError as error:
                raise click.ClickException(
                    f"cannot write {file}: {error.strerror}. The secret in it still works."
                ) from None
    if file:
        click.echo(f"The new secret is in {file}. Back it up, and copy it to any other machine.")
    else:
        click.echo("Only the new secret works now. Set `secret` to it wherever a node starts.")


def _read_secret() -> str:
    if sys.stdin.isatty():
        text: str = click.prompt("New secret", hide_input=True, confirmation_prompt=True)
    else:
        try:
            text = sys.stdin.buffer.read(8 * MAX_LENGTH).decode("utf-8-sig")
        except UnicodeDecodeError:
            raise click.ClickException("the new secret is not UTF-8") from None
    text = text.strip()
    if not MIN_LENGTH <= len(text) <= MAX_LENGTH or not text.isprintable():
        raise click.ClickException(
            f"the new secret must be one line of {MIN_LENGTH} to {MAX_LENGTH:,} characters"
        )
    return text
