"""The live tail, as server-sent events."""

from collections.abc import AsyncIterator
from typing import Annotated, Any

import msgspec
from msgspec import Meta, field
from quart import Response

from waybill_api.http.calls import Call
from waybill_api.http.resource import Input, Resource
from waybill_engine.errors import invalid
from waybill_engine.intake.request import Tag
from waybill_engine.record.event_json import event_json
from waybill_engine.record.explanation import gist
from waybill_engine.record.tail import Bye, Heartbeat, Tail
from waybill_storage.ids import now, show_time
from waybill_storage.ledger import events
from waybill_storage.messages.search import MessageFilter, StatusFilter
from waybill_storage.messages.tail import MessageEvent

resource = Resource("tail")

RETRY_MS = 3000

Seq = Annotated[int, Meta(ge=0, le=2**53)]


class TailQuery(Input):
    tag: Annotated[list[Tag], Meta(max_length=10)] = field(default_factory=list)
    stream: Annotated[str, Meta(min_length=1, max_length=64)] | None = None
    status: Annotated[list[StatusFilter], Meta(max_length=9)] = field(default_factory=list)
    replay: Annotated[int, Meta(ge=0, le=100)] = 20
    after: Seq | None = None


@resource.route("GET /v1/messages/tail", "messages:read", media="text/event-stream", tied=True)
async def follow(call: Call, query: TailQuery) -> Response:
    """Follow message events as they are written. Resume with `Last-Event-ID` or `after`."""
    after = query.after
    if header := call.header("Last-Event-ID").strip():
        try:
            after = msgspec.convert(header, Seq, strict=False)
        except msgspec.ValidationError:
            raise invalid("Last-Event-ID", "must be the seq of an event") from None
    if after and after > await events.head(call.services.database, call.account):
        raise invalid("Last-Event-ID" if header else "after", "is past this account's last event")
    filter = MessageFilter(
        query.status, query.tag, query.stream and query.stream.lower(), ties=call.ties
    )
    tails = call.services.tails
    tail = await call.hold(tails.open(call.token, call.account, filter, after, query.replay))
    ready = {
        "resumedFrom": after,
        "filters": {
            "status": ",".join(filter.statuses) or None,
            "stream": filter.stream,
            "tags": filter.tags,
        },
        "heartbeatSeconds": _number(tails.settings.heartbeat),
        "idleTimeoutSeconds": _number(tails.settings.idle_timeout),
    }
    headers = {
        "Cache-Control": "no-cache, no-transform",
        "X-Accel-Buffering": "no",
        "Waybill-Cursor": str(tail.cursor),
    }
    return Response(_frames(tail, ready), headers=headers, content_type="text/event-stream")


def _number(seconds: float) -> float:
    return int(seconds) if seconds.is_integer() else float(seconds)


def _frame(event: str, data: object) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (event.encode(), msgspec.json.encode(data))


def _message_frame(event: MessageEvent) -> bytes:
    data = event_json(event)
    return _frame("message", data | {"summary": gist(data["detail"])})


async def _frames(tail: Tail, ready: dict[str, Any]) -> AsyncIterator[bytes]:
    """Read more events only after these are written, so a slow client uses no extra memory."""
    yield b"retry: %d\n\n" % RETRY_MS + _frame("ready", ready)
    while not isinstance(news := await tail.next(), Bye):
        if isinstance(news, Heartbeat):
            yield _frame("heartbeat", {"at": show_time(now())})
        else:
            yield b"".join(b"id: %d\n" % e.seq + _message_frame(e) for e in news)
    yield _frame("bye", {"reason": news.reason})
