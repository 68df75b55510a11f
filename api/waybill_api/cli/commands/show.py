"""`waybill show`"""

from typing import Any
from urllib.parse import quote

import click
from rich.text import Text

from waybill_api.cli.api_client import ApiClient, with_api_client
from waybill_api.cli.output import console, json_option, plain, print_json
from waybill_engine.record.explanation import gist

COLOURS = {
    "delivered": "green",
    "deferred": "yellow",
    "queued": "yellow",
    **dict.fromkeys(["bounced", "complained", "failed", "rejected", "suppressed"], "red"),
}
_TRANSCRIPT_STYLES = {"C": "cyan", "S": "", "*": "dim"}


@click.command()
@click.argument("message_id")
@json_option
@with_api_client
def show(api: ApiClient, message_id: str, as_json: bool) -> None:
    """Show what happened to a message, with every SMTP transcript."""
    message = api.call("GET", f"/v1/messages/{quote(message_id.strip(), safe='')}")
    if as_json:
        print_json(message)
        return
    out = console()
    for line in [*_heading(message), *(line for e in message["waybill"] for line in _event(e))]:
        out.print(line)


def summary_line(detail: dict[str, Any] | None) -> str:
    """Summarise an event's detail in one line."""
    detail = detail or {}
    parts = [
        detail.get("attempt") and f"attempt {detail['attempt']}",
        gist(detail),
        detail.get("category") and f"[{detail['category']}]",
        detail.get("outcome") == "unknown" and "[outcome unknown]",
        detail.get("late") and "[late]",
    ]
    return plain("  ".join(part for part in parts if part))


def _heading(message: dict[str, Any]) -> list[Text]:
    # A node of an earlier release explains nothing.
    intact, words = message["recordIntact"], message.get("explanation", {})
    rows = [
        ("Message", message["id"], "bold"),
        ("Status", message["status"], COLOURS.get(message["status"], "")),
        ("Verdict", words.get("headline"), ""),
        ("Cause", words.get("cause"), ""),
        ("Advice", words.get("advice"), ""),
        ("Address", words.get("suppression"), ""),
        ("Replays", message.get("replays"), ""),
        ("Waits for", message["queue"] and message["queue"]["waitingFor"], ""),
        ("From", message["from"], ""),
        ("To", message["to"], ""),
        ("Subject", message["subject"], ""),
        ("Stream", message["stream"], ""),
        ("Tags", message["tags"], ""),
        (
            "Record",
            "intact" if intact else f"BROKEN: {message['recordProblem']}",
            "" if intact else "red",
        ),
    ]
    lines = [
        Text.assemble((f"{name:<10}", "dim"), (plain(v), style)) for name, v, style in rows if v
    ]
    return [*lines, Text()]


def _event(event: dict[str, Any]) -> list[Text]:
    title = Text.assemble(
        (f"{event['at']}  #{event['seq']}  ", "dim"),
        (plain(event["type"]), f"bold {COLOURS.get(event['type'], '')}"),
        f"  {summary_line(event['detail'])}".rstrip(),
    )
    conversation = [
        Text.assemble(
            (f"{line['ms']:>8} ms  ", "dim"),
            (plain(f"{line['dir']}: {line['text']}"), _TRANSCRIPT_STYLES.get(line["dir"], "")),
        )
        for line in (event["detail"] or {}).get("transcript", ())
    ]
    return [title, *conversation]
