"""Message streams."""

import re
from typing import Annotated

from msgspec import Meta

from waybill_api.http.resource import Call, Input, Resource, View
from waybill_engine.errors import ErrorType, Refusal, invalid
from waybill_storage.accounts import streams
from waybill_storage.accounts.streams import Stream
from waybill_storage.ids import show_id, show_time

resource = Resource("streams")

MAX_STREAMS = 1000  # the list of streams is not paginated

_SLUG = re.compile(r"[a-z0-9][a-z0-9_-]*")


class NewStream(Input):
    slug: Annotated[str, Meta(min_length=1, max_length=64)]
    name: Annotated[str, Meta(min_length=1, max_length=100)]


class StreamView(View):
    id: str
    slug: str
    name: str
    is_default: bool
    created_at: str


class StreamList(View):
    data: list[StreamView]


@resource.route("GET /v1/streams", "streams:read")
async def list_streams(call: Call) -> StreamList:
    """List every stream, the default first."""
    return StreamList([_view(s) for s in await streams.every(call.services.database, call.account)])


@resource.route("POST /v1/streams", "streams:write", 201)
async def create_stream(call: Call, body: NewStream) -> StreamView:
    """Add a stream."""
    database, slug, name = call.services.database, body.slug.strip().lower(), body.name.strip()
    if not _SLUG.fullmatch(slug):
        raise invalid("slug", "must be letters, digits, - and _, and start with a letter or digit")
    if not name or not name.isprintable():
        raise invalid("name", "must be printable text")
    if slug == streams.DEFAULT:
        raise Refusal(ErrorType.RESERVED_SLUG, f"{slug} is the default stream", field="slug")
    if len(await streams.every(database, call.account)) >= MAX_STREAMS:
        raise Refusal(ErrorType.STREAM_LIMIT, f"An account may have {MAX_STREAMS} streams.")
    stream = await streams.create(database, call.caller.account_ref, slug, name)
    if stream is None:
        raise Refusal(ErrorType.SLUG_TAKEN, f"this account already has {slug}", field="slug")
    return _view(stream)


def _view(stream: Stream) -> StreamView:
    return StreamView(
        id=show_id("str", stream.id),
        slug=stream.slug,
        name=stream.name,
        is_default=stream.slug == streams.DEFAULT,
        created_at=show_time(stream.created_at),
    )
