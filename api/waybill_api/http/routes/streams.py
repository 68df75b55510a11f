"""Message streams."""

import re
from typing import Annotated

from msgspec import UNSET, Meta, UnsetType

from waybill_api.http.calls import Call
from waybill_api.http.errors import not_found
from waybill_api.http.resource import Input, Resource, View
from waybill_engine.config.units import Duration
from waybill_engine.errors import ErrorType, Refusal, invalid
from waybill_storage.accounts import status, streams
from waybill_storage.accounts.streams import Stream
from waybill_storage.ids import parse_id, show_id, show_time

resource = Resource("streams")

MAX_STREAMS = 1000  # the list of streams is not paginated

_SLUG = re.compile(r"[a-z0-9][a-z0-9_-]*")

Name = Annotated[str, Meta(min_length=1, max_length=100)]
MaxAge = (
    Annotated[str, Meta(max_length=64, description="A duration like `15m`")]
    | Annotated[int, Meta(ge=1, le=3_000_000_000, description="Seconds")]
    | None
)


class NewStream(Input):
    slug: Annotated[str, Meta(min_length=1, max_length=64)]
    name: Name
    max_age: MaxAge = None


class StreamChange(Input):
    name: Name | UnsetType = UNSET
    max_age: MaxAge | UnsetType = UNSET


class StreamView(View):
    id: str
    slug: str
    name: str
    is_default: bool
    max_age: str | None
    held: bool
    created_at: str


class StreamList(View):
    data: list[StreamView]


@resource.route("GET /v1/streams", "streams:read", role="viewer", tied=True)
async def list_streams(call: Call) -> StreamList:
    """List every stream, the default first."""
    held = (await status.of(call.services.database, call.account)).held_streams
    return StreamList([_view(stream, held) for stream in await _own(call)])


@resource.route("POST /v1/streams", "streams:write", 201)
async def create_stream(call: Call, body: NewStream) -> StreamView:
    """Add a stream."""
    database, slug = call.services.database, body.slug.strip().lower()
    if not _SLUG.fullmatch(slug):
        raise invalid("slug", "must be letters, digits, - and _, and start with a letter or digit")
    name, max_age = _name(body.name), _max_age(body.max_age)
    if slug == streams.DEFAULT:
        raise Refusal(ErrorType.RESERVED_SLUG, f"{slug} is the default stream", field="slug")
    if len(await streams.every(database, call.account)) >= MAX_STREAMS:
        raise Refusal(ErrorType.STREAM_LIMIT, f"An account may have {MAX_STREAMS} streams.")
    stream = await streams.create(database, call.caller.account_ref, slug, name, max_age)
    if stream is None:
        raise Refusal(ErrorType.SLUG_TAKEN, f"this account already has {slug}", field="slug")
    return _view(stream, [])


@resource.route("PATCH /v1/streams/<stream>", "streams:write", tied=True)
async def change_stream(call: Call, stream: str, body: StreamChange) -> StreamView:
    """Change a stream's name or `maxAge`. The path takes its slug or its id."""
    database, id, slug = call.services.database, parse_id("str", stream), stream.strip().lower()
    found = next((each for each in await _own(call) if id == each.id or slug == each.slug), None)
    if found is None:
        raise not_found("stream")
    await call.require_within_ties(found.slug, None)  # a stream has every domain's mail
    if body.name is not UNSET:
        found = found._replace(name=_name(body.name))
    if body.max_age is not UNSET:
        found = found._replace(max_age=_max_age(body.max_age))
    await streams.update(database, call.caller.account_ref, found)
    call.services.account_cache.forget(call.account)
    return _view(found, (await status.of(database, call.account)).held_streams)


async def _own(call: Call) -> list[Stream]:
    every = await streams.every(call.services.database, call.account)
    return [stream for stream in every if call.ties.has_stream(stream.slug)]


def _name(text: str) -> str:
    if not (name := text.strip()) or not name.isprintable():
        raise invalid("name", "must be printable text")
    return name


def _max_age(given: str | int | None) -> float | None:
    try:
        seconds = Duration.parse(given) if isinstance(given, str) else given
    except ValueError as error:
        raise invalid("maxAge", str(error)) from None
    if seconds is not None and seconds < 1:
        raise invalid("maxAge", "must be at least 1s")
    return None if seconds is None else float(seconds)


def _view(stream: Stream, held: list[str]) -> StreamView:
    return StreamView(
        id=show_id("str", stream.id),
        slug=stream.slug,
        name=stream.name,
        is_default=stream.slug == streams.DEFAULT,
        max_age=Duration(stream.max_age).spelled() if stream.max_age else None,
        held=stream.slug in held,
        created_at=show_time(stream.created_at),
    )
