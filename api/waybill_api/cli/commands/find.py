"""`waybill find`"""

from collections.abc import Mapping, Sequence

import click

from waybill_api.cli.database_access import with_database
from waybill_api.cli.output import json_option, print_json, print_rows
from waybill_engine.admin import search
from waybill_storage.accounts.accounts import Account
from waybill_storage.accounts.suppressions import Suppression
from waybill_storage.db.database import Database
from waybill_storage.ids import show_id, show_optional_id, show_time
from waybill_storage.messages.messages import Message

_JSON_ONLY = ("accountId", "messageId", "smtpStatus")


@click.command()
@click.argument("wanted", metavar="ADDRESS-OR-MESSAGE-ID")
@click.option(
    "--limit",
    type=click.IntRange(1, 10_000),
    default=50,
    show_default=True,
    help="The maximum number of messages to show.",
)
@json_option
@with_database
async def find(database: Database, wanted: str, limit: int, as_json: bool) -> None:
    """Find messages and suppressions in every account."""
    found, suppressions = await search.find(database, search.parse_wanted(None, wanted), limit + 1)
    messages = [_message(*each) for each in found[:limit]]
    entries = [_entry(*each) for each in suppressions]

    if as_json:
        print_json({"messages": messages, "hasMore": len(found) > limit, "suppressions": entries})
        return
    _print(messages, "No messages.")
    if len(found) > limit:
        click.echo("There are older messages; raise --limit to see them.")
    click.echo()
    _print([entry | {"stream": entry["stream"] or "*"} for entry in entries], "No suppressions.")


def _print(rows: Sequence[Mapping[str, object]], empty: str) -> None:
    rows = [{name: value for name, value in row.items() if name not in _JSON_ONLY} for row in rows]
    print_rows(rows, as_json=False, empty=empty)


def _message(account: Account, message: Message) -> dict[str, object]:
    return {
        "id": show_id("msg", message.id),
        "account": account.name,
        "accountId": account.ref.id,
        "createdAt": show_time(message.created_at),
        "status": message.status,
        "from": message.sender,
        "to": message.recipient,
        "stream": message.stream,
        "subject": message.subject,
        "messageId": f"<{message.header_id}>",
    }


def _entry(account: Account, entry: Suppression) -> dict[str, object]:
    return {
        "id": show_id("sup", entry.id),
        "account": account.name,
        "accountId": account.ref.id,
        "createdAt": show_time(entry.created_at),
        "address": entry.address,
        "reason": entry.reason,
        "stream": entry.stream or None,
        "message": show_optional_id("msg", entry.message),
        "detail": entry.detail,
        "smtpStatus": entry.smtp_status,
    }
