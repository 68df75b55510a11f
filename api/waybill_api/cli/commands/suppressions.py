"""`waybill suppressions`"""

import sys
from collections import Counter
from collections.abc import AsyncIterator
from pathlib import Path
from textwrap import shorten
from typing import BinaryIO, get_args
from zoneinfo import ZoneInfo

import click

from waybill_api.cli.database_access import (
    audited,
    current_settings,
    named_account,
    with_database,
)
from waybill_api.cli.output import json_option, plain, print_json, print_rows
from waybill_engine.admin.suppression_review import doubtful_suppressions
from waybill_engine.errors import quoted
from waybill_engine.suppression_files import write
from waybill_engine.suppression_files.dates import Order
from waybill_engine.suppression_files.read import ImportOptions, read_suppression_file, slug_of
from waybill_engine.suppression_files.tables import BadSuppressionFile
from waybill_storage.accounts import accounts, streams
from waybill_storage.accounts import suppressions as stored
from waybill_storage.db.database import Database
from waybill_storage.ids import show_id
from waybill_storage.ledger.entries import EVERY_STREAM, SuppressionReason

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
    database: Database,
    file: BinaryIO,
    account: str,
    dry_run: bool,
    reason: SuppressionReason | None,
    stream: str,
    map_stream: tuple[str, ...],
    date_order: Order | None,
    timezone: str,
    encoding: str,
    skip_invalid: bool,
    as_json: bool,
) -> None:
    """Import a CSV or JSON list. If there is an error, nothing is imported."""
    owner = await named_account(database, account)
    slugs = {each.slug for each in await streams.every(database, owner.number)}
    options = ImportOptions(
        streams=slugs,
        reason=reason,
        stream=_our_stream("--stream", stream, slugs),
        renamed=dict(_renaming(pair, slugs) for pair in map_stream),
        order=date_order,
        zone=_zone(timezone),
        skip_invalid=skip_invalid,
    )
    try:
        parsed = read_suppression_file(_text(file, encoding), options)
    except BadSuppressionFile as error:
        raise click.ClickException(f"nothing was imported:\n{error}") from None
    merged = await stored.merge(database, owner.ref, parsed.suppression_rows, dry_run=dry_run)

    counts = dict.fromkeys(_COUNTS, 0) | parsed.counts | merged._asdict()
    reasons = dict(sorted(Counter(imported.reason for imported in parsed.suppression_rows).items()))
    if as_json:
        print_json({"dryRun": dry_run, **counts, "reasons": reasons})
        return
    shown = [f"{n:,} {_COUNTS[name]}" for name, n in counts.items() if n or name == "added"]
    click.echo(f"{'Dry run, nothing changed' if dry_run else 'Imported'}: {'; '.join(shown)}.")
    for name, count in reasons.items():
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
            async for text in (_json if as_json else _csv)(database, owner.number):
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


async def _csv(database: Database, account: int) -> AsyncIterator[str]:
    yield write.CSV_HEADER
    async for batch in stored.every(database, account):
        yield write.as_csv(batch)


async def _json(database: Database, account: int) -> AsyncIterator[str]:
    yield "["
    before = "\n"
    async for batch in stored.every(database, account):
        yield before + ",\n".join(map(write.as_json, batch))
        before = ",\n"
    yield "\n]\n"


def _text(file: BinaryIO, encoding: str) -> str:
    data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise BadSuppressionFile("the file is larger than 1 GiB; split it")
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except LookupError:
        raise BadSuppressionFile(f"--encoding: {quoted(encoding)} is not a text encoding") from None
    except UnicodeError as error:
        advice = "save it as CSV in UTF-8, or give --encoding, such as cp1252 or utf-16"
        raise BadSuppressionFile(f"the file is not {encoding} text ({error}); {advice}") from None


def _our_stream(option: str, text: str, slugs: set[str]) -> str:
    slug = slug_of(text)
    if slug != EVERY_STREAM and slug not in slugs:
        raise click.ClickException(f"{option}: the account has no stream {quoted(slug)}")
    return slug


def _renaming(pair: str, slugs: set[str]) -> tuple[str, str]:
    theirs, _, ours = pair.rpartition("=")
    if not theirs.strip() or not ours.strip():
        raise click.ClickException(f"--map-stream: {quoted(pair)} is not like outbound=news")
    return slug_of(theirs), _our_stream("--map-stream", ours, slugs)


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name.strip())
    except (KeyError, ValueError, OSError):
        problem = f"--timezone: {quoted(name)} is not a zone like Europe/Berlin"
        raise click.ClickException(problem) from None
