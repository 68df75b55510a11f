"""`waybill erase`"""

import click

from waybill_api.cli.database_access import audited, current_settings, running_ledger, with_database
from waybill_api.cli.output import json_option, plain, print_json, print_rows
from waybill_api.node.secret import open_keyring
from waybill_engine.admin import erasure
from waybill_engine.config.load import data_directory
from waybill_engine.errors import Refusal, quoted
from waybill_engine.mail.mailboxes import parse_mailbox
from waybill_storage.accounts import accounts
from waybill_storage.db.database import Database


@click.command()
@click.argument("given", metavar="ADDRESS")
@json_option
@with_database
@audited
async def erase(database: Database, given: str, as_json: bool) -> None:
    """Cancel a recipient's waiting mail, and erase the recipient from every account's record."""
    try:
        address = parse_mailbox(given).address
    except ValueError as error:
        raise click.ClickException(f"{quoted(given)} is not an address: {error}") from None
    rows, busy = [], []
    settings = current_settings()
    keyring = await open_keyring(database, settings)
    async with running_ledger(database) as ledger:
        eraser = erasure.Eraser(database, ledger, keyring, data_directory(settings))
        for account in await accounts.every(database):
            try:
                erased = await eraser.erase(account.ref, address.key, {"by": "command"})
            except Refusal:
                busy.append(account.name)
                continue
            if any(erased):
                rows.append({"id": account.ref.id, "account": account.name, **erased._asdict()})
    if as_json:
        print_json({"erased": rows, "busy": busy})
    else:
        print_rows(rows, as_json=False, empty="Nothing was erased.")
    if busy:
        names = plain(", ".join(busy))
        raise click.ClickException(f"mail to this address is being sent by {names}; run this again")
