"""`waybill send`"""

import json
import sys
from base64 import b64encode
from pathlib import Path
from typing import Any

import click

from waybill_api.cli.api_client import ApiClient, with_api_client
from waybill_api.cli.output import json_option, plain, print_json

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.option("--from", "sender", required=True, help="An address, or `Name <address>`.")
@click.option("--to", multiple=True, required=True, help="A recipient. May be repeated.")
@click.option("--cc", multiple=True, help="A Cc recipient. May be repeated.")
@click.option("--bcc", multiple=True, help="A Bcc recipient. May be repeated.")
@click.option("--reply-to", "replyTo", help="The address that replies go to.")
@click.option("--subject", help="The subject.")
@click.option(
    "--text", help="The plain-text body. Without this or --html, it is read from standard input."
)
@click.option("--html", help="The HTML body.")
@click.option(
    "--attach", "files", multiple=True, type=_FILE, help="A file to attach. May be repeated."
)
@click.option("--tag", "tags", multiple=True, help="A tag for the message. May be repeated.")
@click.option("--stream", help="The stream's slug.  [default: transactional]")
@click.option("--at", "scheduledAt", help="Send at this ISO 8601 time.")
@click.option(
    "--idempotency-key",
    "idempotencyKey",
    help="Repeating the command with the same key does not send the message twice.",
)
@json_option
@with_api_client
def send(
    api: ApiClient, sender: str, files: tuple[Path, ...], as_json: bool, **fields: Any
) -> None:
    """Send a message with WAYBILL_API_KEY, and print its id."""
    if fields["text"] is None and fields["html"] is None and not sys.stdin.isatty():
        try:
            fields["text"] = sys.stdin.buffer.read().decode("utf-8-sig")
        except UnicodeDecodeError:
            raise click.ClickException("standard input is not UTF-8") from None
    fields["from"] = sender
    fields["attachments"] = [
        {"filename": file.name, "content": b64encode(file.read_bytes()).decode()} for file in files
    ]
    body = {name: value for name, value in fields.items() if value not in (None, (), [])}
    sent = api.call("POST", "/v1/emails", content=json.dumps(body))
    if as_json:
        print_json(sent)
        return
    for copy in sent.get("emails", [sent]):
        if "id" in copy:
            click.echo(copy["id"])
        else:
            click.echo(plain(f"{copy['to']} is suppressed ({copy['reason']})"), err=True)
