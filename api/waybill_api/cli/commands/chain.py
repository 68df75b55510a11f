"""`waybill chain`"""

import click

from waybill_api.cli.database_access import (
    audited,
    current_settings,
    named_account,
    with_database,
)
from waybill_api.cli.output import json_option, plain, print_json, print_rows
from waybill_api.node.secret import open_keyring
from waybill_engine.config.load import data_directory
from waybill_engine.proof.checkpointer import ChainBroken, Checkpointer
from waybill_engine.proof.signatures import SigningKeys
from waybill_storage.accounts import accounts
from waybill_storage.db.database import Database


@click.group()
def chain() -> None:
    """Maintain the accounts' chains."""


@chain.command("accept-restore")
@click.option("--account", "name", metavar="NAME", help="Only this account.  [default: all]")
@json_option
@with_database
@audited
async def accept_restore(database: Database, name: str | None, as_json: bool) -> None:
    """After a restore from backup, record the abandoned checkpoints and resume signing."""
    settings = current_settings()
    keyring = await open_keyring(database, settings)
    checkpointer = Checkpointer(database, keyring, data_directory(settings))
    chosen = (
        await accounts.every(database) if name is None else [await named_account(database, name)]
    )
    rows, broken = [], {}
    for account in chosen:
        try:
            if count := await checkpointer.accept_restore(account.ref):
                rows.append({"id": account.ref.id, "account": account.name, "abandoned": count})
        except ChainBroken as error:
            broken[account.name] = error.fault.problem
    if as_json:
        print_json({"restored": rows, "broken": broken})
    else:
        print_rows(rows, as_json=False, empty="No checkpoint was abandoned.")
    if broken:
        problems = "; ".join(f"{account}: {problem}" for account, problem in broken.items())
        raise click.ClickException(f"a restore does not explain this damage. {plain(problems)}")


@chain.command("rotate-key")
@json_option
@with_database
@audited
async def rotate_key(database: Database, as_json: bool) -> None:
    """Replace the signing key with a new one, for which the old one vouches."""
    keys = SigningKeys(await open_keyring(database, current_settings()))
    if not await keys.rotate(database):
        raise click.ClickException("another rotation came first, or the stored keys are damaged")
    if as_json:
        print_json({"publicKey": keys.public_key, "voucher": keys.vouchers[-1]})
    else:
        click.echo(f"The signing key is now {keys.public_key}.\nGive it to those who verify.")
