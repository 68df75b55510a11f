"""`waybill tail`"""

import json
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import click
import httpx
import trio
from rich.text import Text

from waybill_api.cli.api_client import ApiClient, raise_for_error, with_api_client
from waybill_api.cli.commands.show import COLOURS, summary_line
from waybill_api.cli.output import console, json_option, plain, print_json

OPENING_SECONDS = 30
# Reconnect after two missed heartbeats, allowing the second to be half an interval late.
SILENT_HEARTBEATS = 2.5


@click.command()
@click.option("--tag", multiple=True, help="Only mail with this tag. May be repeated.")
@click.option("--stream", help="Only mail on this stream.")
@click.option(
    "--status", multiple=True, help="Only mail that now has this status. May be repeated."
)
@click.option(
    "--replay", type=int, help="Start with this many recent events, up to 100.  [default: 20]"
)
@click.option("--after", type=int, metavar="SEQ", help="Start with every event after this one.")
@json_option
@with_api_client
def tail(api: ApiClient, as_json: bool, **options: Any) -> None:
    """Follow mail as it moves, until Ctrl-C. After a lost connection, no event is missed."""
    query = {name: value for name, value in options.items() if value is not None}
    try:
        trio.run(TailClient(api, query, as_json).run)
    except* KeyboardInterrupt:
        pass


class SseFrame(NamedTuple):
    event: str
    data: str
    retry: str


class SseParser:
    """Parse server-sent events. httpx's line reader would also split at a U+2028 in a subject."""

    def __init__(self) -> None:
        self._unfinished = bytearray()
        self._fields: dict[str, list[str]] = {}

    def feed(self, chunk: bytes) -> list[SseFrame]:
        self._unfinished += chunk
        if b"\n" not in chunk:
            return []
        *lines, self._unfinished = self._unfinished.split(b"\n")
        frames = []
        for line in lines:
            if text := line.decode().removesuffix("\r"):
                name, _, value = text.partition(":")
                self._fields.setdefault(name, []).append(value.removeprefix(" "))
            else:
                frames.append(
                    SseFrame(*("\n".join(self._fields.get(n, ())) for n in SseFrame._fields))
                )
                self._fields.clear()
        return frames


@dataclass
class TailClient:
    api: ApiClient
    query: dict[str, Any]
    as_json: bool
    opened: bool = False
    retry: float = 3
    timeout: float = OPENING_SECONDS

    async def run(self) -> None:
        url, headers = self.api.client.base_url, self.api.client.headers
        async with httpx.AsyncClient(base_url=url, headers=headers, timeout=None) as client:
            while True:
                try:
                    why = await self._connect(client)
                except httpx.TransportError as error:
                    if not self.opened:
                        raise
                    why = str(error).rstrip(".") or "the connection was lost"
                _note(f"Reconnecting in {self.retry:g} s: {why}.")
                await trio.sleep(self.retry)

    async def _connect(self, client: httpx.AsyncClient) -> str:
        """Follow one connection to its end, and say why it ended."""
        with trio.move_on_after(OPENING_SECONDS) as silence:
            async with client.stream("GET", "/v1/messages/tail", params=self.query) as response:
                if not response.is_success:
                    await response.aread()
                    return self._refused(response)
                if not response.headers.get("Content-Type", "").startswith("text/event-stream"):
                    raise click.ClickException("the answer was not Waybill's live tail")
                # Save the position now, in case the connection drops before the first event.
                self.query["after"] = response.headers.get("Waybill-Cursor")
                frames, why = SseParser(), "the stream ended"
                async for chunk in response.aiter_bytes():
                    silence.deadline = math.inf  # a pager may block printing for a long time
                    for frame in frames.feed(chunk):
                        why = self._handle(frame) or why
                    silence.relative_deadline = self.timeout
                return why
        return "no heartbeat came"

    def _refused(self, response: httpx.Response) -> str:
        # After a lost connection, a 429 may be caused by our own old slot, which will be freed.
        if response.is_server_error or (response.status_code == 429 and self.opened):
            return f"the answer was {response.status_code}"
        return raise_for_error(response).reason_phrase

    def _handle(self, frame: SseFrame) -> str | None:
        if frame.retry.isdecimal():
            self.retry = int(frame.retry) / 1000
        match frame.event:
            case "ready":
                ready = json.loads(frame.data)
                self.opened = True
                self.timeout = ready["heartbeatSeconds"] * SILENT_HEARTBEATS
                _note(f"Following from #{self.query['after']}.")
            case "message":
                event = json.loads(frame.data)
                if self.as_json:
                    print_json(event)
                else:
                    console().print(_line(event))
                self.query["after"] = event["seq"]
            case "bye":
                return f"the node closed the stream ({json.loads(frame.data)['reason']})"
        return None


def _note(text: str) -> None:
    click.echo(plain(text), err=True)


def _line(event: dict[str, Any]) -> Text:
    message = event["message"]
    parts = [
        (plain(f"{event['at']}  #{event['seq']}"), "dim"),
        (f"{plain(event['type']):<9}", f"bold {COLOURS.get(event['type'], '')}"),
        (plain(message["id"]), "dim"),
        (plain(message["to"]), "cyan"),
        (plain(message["subject"]), ""),
        (summary_line(event["detail"]), "dim"),
    ]
    return Text("  ").join(Text(text, style) for text, style in parts if text)
