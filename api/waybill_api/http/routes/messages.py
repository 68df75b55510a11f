"""Reading messages, and sending one again."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, TypeVar
from urllib.parse import quote
from uuid import UUID

from msgspec import Meta, field
from quart import Response

from waybill_api.http.calls import Call
from waybill_api.http.errors import not_found
from waybill_api.http.paging import Page, id_parameter, time_parameter
from waybill_api.http.resource import Input, Resource, View
from waybill_api.http.routes import message_views
from waybill_api.http.routes.message_views import MessageSummary, MessageView
from waybill_engine.admin.search import named_in
from waybill_engine.errors import invalid
from waybill_engine.intake.from_stored import draft_from_stored
from waybill_engine.intake.request import Tag
from waybill_engine.mail import parse
from waybill_engine.proof.omissions import omission
from waybill_engine.record.attempts import AttemptStatus, PastAttempt, attempts_in
from waybill_engine.record.waybill import Waybill
from waybill_storage.ids import first_id_at, show_id, show_optional_id, show_time
from waybill_storage.ledger import events
from waybill_storage.messages import messages, search
from waybill_storage.messages.search import StatusFilter
from waybill_storage.messages.ties import Ties

T = TypeVar("T")

resource = Resource("messages")

# A browser runs no code from these types. All others are served as application/octet-stream.
_INERT = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf", "text/plain")

Pair = Annotated[str, Meta(max_length=1100, description="`key:value`")]


class LogQuery(Input):
    limit: Annotated[int, Meta(ge=1, le=100)] = 25
    before: str | None = None
    status: Annotated[list[StatusFilter], Meta(max_length=9)] = field(default_factory=list)
    to: str | None = None
    search: Annotated[str, Meta(min_length=1, max_length=200)] | None = None
    domain: str | None = None
    stream: Annotated[str, Meta(min_length=1, max_length=64)] | None = None
    tag: Annotated[list[Tag], Meta(max_length=10)] = field(default_factory=list)
    metadata: Annotated[list[Pair], Meta(max_length=10)] = field(default_factory=list)
    since: str | None = field(name="from", default=None)
    until: str | None = None


class MessageQuery(Input):
    content: Annotated[bool, Meta(description="False withholds the content")] = True


class AttemptsQuery(Input):
    status: list[AttemptStatus] = field(default_factory=list)


class AttemptView(View):
    attempt_number: int
    endpoint_id: str | None
    status: AttemptStatus
    response_code: int | None
    latency_ms: int | None
    error: str | None
    replay_of: str | None
    at: str
    transcript: list[dict[str, Any]]


class Attempts(View):
    data: list[AttemptView]


class Replayed(View):
    id: str
    replay_of: str


@resource.route("GET /v1/messages", "messages:read", tied=True)
async def list_messages(call: Call, query: LogQuery) -> Page[MessageSummary]:
    """List messages, newest first."""
    database, filter = call.services.database, _filter(query, call.ties)
    rows = await search.page(database, call.account, filter, query.limit + 1)
    return Page.of(rows, query.limit, message_views.summary)


@resource.route("GET /v1/messages/<message>", "messages:read", tied=True)
async def read_message(call: Call, message: UUID, query: MessageQuery) -> MessageView:
    """Read a message, its content and its waybill, which is verified on every read.

    Without `messages:read` or the role `admin`, the content is withheld.
    """
    account_ref, with_content = call.caller.account_ref, query.content and call.may_read_content
    read = partial(message_views.message_view, account_ref=account_ref, with_content=with_content)
    view = await _load(call, message, read)
    if view.record_intact:
        shown = [event.seq for event in view.waybill]
        database, checkpointer = call.services.database, call.services.checkpointer
        view.record_problem = await omission(database, checkpointer, account_ref, message, shown)
        view.record_intact = view.record_problem is None
    if view.content:
        await call.note_content_read(message)
    return view


@resource.route("GET /v1/messages/<message>/attempts", "messages:read", tied=True)
async def list_attempts(call: Call, message: UUID, query: AttemptsQuery) -> Attempts:
    """List a message's attempts in order, each with its transcript."""
    found = await messages.get(call.services.database, call.account, message)
    if found is None:
        raise not_found("message")
    history = await events.of_message(call.services.database, call.account, message)
    return Attempts(
        [
            _attempt(number, attempt, found.replay_of)
            for number, attempt in attempts_in(history).items()
            if not query.status or attempt.status in query.status
        ]
    )


@resource.route(
    "GET /v1/messages/<message>/attachments/<attachment>",
    "messages:read",
    media="*/*",
    tied=True,
    content=True,
)
async def download_attachment(call: Call, message: UUID, attachment: str) -> Response:
    """Download an attachment, byte for byte as it was sent."""

    def is_wanted(position: int) -> bool:
        return message_views.attachment_id(message, position) == attachment.lower()

    def find(waybill: Waybill) -> parse.ParsedAttachment:
        if file := parse.find_attachment(waybill.raw or b"", is_wanted):
            return file
        raise not_found("attachment")

    file = await _load(call, message, find)
    await call.note_content_read(message)
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(file.filename, safe='')}",
        "X-Content-Type-Options": "nosniff",
    }
    kind = file.content_type if file.content_type in _INERT else "application/octet-stream"
    return Response(file.content, headers=headers, content_type=kind)


@resource.route("POST /v1/messages/<message>/replay", "emails:send", 202, role="support", tied=True)
async def replay(call: Call, message: UUID) -> Replayed:
    """Send a message's content again, as a new message."""
    draft = await _load(
        call, message, partial(draft_from_stored, idempotency_key=call.idempotency_key)
    )
    accepted = await call.services.intake.accept_one(call.caller, draft)
    return Replayed(show_id("msg", accepted.id), show_id("msg", message))


async def _load(call: Call, message: UUID, read: Callable[[Waybill], T]) -> T:
    """The result counts against the reading budget until the response has been sent."""
    result = await call.hold(call.services.loader.loaded(call.caller.account_ref, message, read))
    if result is None:
        raise not_found("message")
    return result


def _filter(query: LogQuery, ties: Ties) -> search.MessageFilter:
    address = None if query.to is None else message_views.address_parameter("to", query.to)
    if not all(":" in pair for pair in query.metadata):
        raise invalid("metadata", "must be key:value")
    since, until = time_parameter("from", query.since), time_parameter("until", query.until)
    bounds = [id_parameter("before", "msg", query.before), first_id_at(until) if until else None]
    return search.MessageFilter(
        statuses=query.status,
        tags=query.tag,
        stream=query.stream and query.stream.lower(),
        metadata=[pair.partition(":")[::2] for pair in query.metadata],
        address=address,
        domain=id_parameter("domain", "dom", query.domain),
        search=query.search,
        named=named_in(query.search or ""),
        since=first_id_at(since) if since else None,
        before=min(filter(None, bounds), default=None),
        ties=ties,
    )


def _attempt(number: int, attempt: PastAttempt, original: UUID | None) -> AttemptView:
    detail = attempt.detail
    return AttemptView(
        attempt_number=number,
        endpoint_id=detail.get("host"),
        status=attempt.status,
        response_code=detail.get("code"),
        latency_ms=detail.get("latencyMs"),
        error=None
        if attempt.status == "success"
        else detail.get("response") or detail.get("error"),
        replay_of=show_optional_id("msg", original),
        at=show_time(attempt.at),
        transcript=detail.get("transcript", []),
    )
