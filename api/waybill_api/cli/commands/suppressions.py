"""`waybill suppressions`"""

import sys
from pathlib import Path
from textwrap import shorten
from typing import Any, BinaryIO, get_args

import click
import msgspec

from waybill_api.cli.database_access import (
    audited,
    current_settings,
    named_account,
    with_database,
)
from waybill_api.cli.output import json_option, plain, print_json, print_rows
from waybill_engine.admin.suppression_review import doubtful_suppressions
from waybill_engine.admin.suppression_transfer import ImportRequest, exported, import_file
from waybill_engine.errors import quoted
from waybill_engine.suppression_files.dates import Order
from waybill_engine.suppression_files.errors import BadSuppressionFile
from waybill_storage.accounts import accounts
from waybill_storage.accounts import suppressions as stored
from waybill_storage.db.database import Database
from waybill_storage.ids import show_id
from waybill_storage.ledger.entries import SuppressionReason

MAX_FILE_BYTES = 2**30

_COUNTS = {
    "rows": "rows read",
    "added": "added",
    "raised": "raised to a complaint",
    "present": "already suppressed",
    "repeated": "repeated in the file",
    "invalid": "skipped for an invalid address",
    "soft": "skipped as a soft bounce or a block",
    "active": "skipped as still receiving mail",
    "undated": "without a date, so dated now",
}

account_option = click.option("--account", required=True, help="The account's name or id.")


@click.group()
def suppressions() -> None:
    """Import, export and review suppression lists."""


@suppressions.command("import")
@click.argument("file", type=click.File("rb"))
@account_option
@click.option("--dry-run", is_flag=True, help="Check and count, and change nothing.")
@click.option(
    "--reason",
    type=click.Choice(get_args(SuppressionReason), case_sensitive=False),
    help="The reason for rows whose own reason is missing or unknown.",
)
@click.option(
    "--stream", default="*", help="The stream for rows that have none.  [default: every stream]"
)
@click.option(
    "--map-stream",
    multiple=True,
    metavar="THEIRS=OURS",
    help="Import the file's stream THEIRS into the account's stream OURS. May be repeated.",
)
@click.option(
    "--date-order",
    type=click.Choice(get_args(Order), case_sensitive=False),
    help="How to read 01/02/2026.",
)
@click.option(
    "--timezone",
    default="UTC",
    show_default=True,
    help="The time zone of times that have no offset.",
)
@click.option("--encoding", default="utf-8", show_default=True, help="The file's encoding.")
@click.option("--skip-invalid", is_flag=True, help="Leave out rows whose address is malformed.")
@json_option
@with_database
@audited
async def import_list(
    database: Database, file: BinaryIO, account: str, as_json: bool, **options: Any
) -> None:
    """Import a CSV or JSON list. If there is an error, nothing is imported."""
    owner = await named_account(database, account)
    try:
        if len(data := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
            raise BadSuppressionFile("the file is larger than 1 GiB; split it")
        report = await import_file(database, owner, data, ImportRequest(**options))
    except BadSuppressionFile as error:
        raise click.ClickException(f"nothing was imported:\n{error}") from None

    if as_json:
        print_json(msgspec.to_builtins(report))
        return
    counts = {name: getattr(report, name) for name in _COUNTS}
    shown = [f"{n:,} {_COUNTS[name]}" for name, n in counts.items() if n or name == "added"]
    click.echo(
        f"{'Dry run, nothing changed' if report.dry_run else 'Imported'}: {'; '.join(shown)}."
    )
    for name, count in report.reasons.items():
        click.echo(f"  {name:<12}{count:>10,}")


@suppressions.command("export")
@click.argument("file", default="-", type=click.Path(dir_okay=False, allow_dash=True))
@account_option
@json_option
@with_database
async def export_list(database: Database, file: str, account: str, as_json: bool) -> None:
    """Write the list as CSV, or as JSON with --json or a FILE that ends in .json."""
    owner = await named_account(database, account)
    as_json = as_json or Path(file).suffix.lower() == ".json"
    on_terminal = file == "-" and sys.stdout.isatty()
    try:
        with click.open_file(file, "wb") as output:
            async for text in exported(database, owner.number, as_json=as_json):
                if on_terminal:
                    text = "\n".join(map(plain, text.replace("\r\n", "\n").split("\n")))
                output.write(text.encode())
    except BrokenPipeError:
        raise  # click ends quietly on this one
    except OSError as error:
        raise click.ClickException(f"cannot write {quoted(file)}: {error.strerror}") from None


@suppressions.command("review")
@click.option("--account", help="The account's name or id.  [default: every account]")
@click.option("--lift", is_flag=True, help="Remove the suppressions that are listed.")
@json_option
@with_database
@audited
async def review(database: Database, account: str | None, lift: bool, as_json: bool) -> None:
    """List automatic suppressions that today's rules would not have made."""
    owners = [await named_account(database, account)] if account else await accounts.every(database)
    rows: list[dict[str, object]] = []
    lifted = 0
    for owner in owners:
        async for batch in doubtful_suppressions(database, current_settings(), owner.number):
            rows += [
                {
                    "account": owner.name,
                    "address": suppression.address,
                    "message": show_id("msg", suppression.message),
                    **diagnosis._asdict(),
                    "code": suppression.bounce.get("code"),
                    "response": suppression.bounce.get("response"),
                }
                for suppression, diagnosis in batch
            ]
            if lift and batch:
                ids = [suppression.id for suppression, _ in batch]
                lifted += await stored.lift_bounces(database, owner.ref, ids)
    if as_json:
        print_json({"suppressions": rows, "lifted": lifted})
        return
    rows = [row | {"response": shorten(str(row["response"] or ""), 80)} for row in rows]
    print_rows(rows, as_json=False, empty="Today's rules agree with every automatic suppression.")
    if rows:
        click.echo(f"Lifted {lifted:,}." if lift else f"Add --lift to remove these {len(rows):,}.")
