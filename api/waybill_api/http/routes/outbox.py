"""The webhook outbox: its messages, their attempts, and replay."""

from typing import Annotated, Any
from uuid import UUID

from msgspec import Meta, field

from waybill_api.http.calls import Call
from waybill_api.http.errors import not_found
from waybill_api.http.paging import id_parameter, time_parameter
from waybill_api.http.resource import Input, Resource, View
from waybill_api.http.routes.webhooks import Types, find_endpoint, known_types
from waybill_engine.errors import ErrorType, Refusal, invalid
from waybill_engine.record.attempts import AttemptStatus
from waybill_engine.webhooks.payloads import payload
from waybill_storage.ids import parse_id, show_id, show_time
from waybill_storage.webhooks import endpoints, outbox
from waybill_storage.webhooks.outbox import OutboxMessage, OutboxStatus, WebhookCall

resource = Resource("outbox")


class OutboxQuery(Input):
    type: Types = field(default_factory=list)
    status: Annotated[list[OutboxStatus], Meta(max_length=3)] = field(default_factory=list)
    failed: Annotated[bool, Meta(description="Whether it has a `failure`")] | None = None
    since: str | None = None
    until: str | None = None
    limit: Annotated[int, Meta(ge=1, le=250)] = 100
    cursor: str | None = None


class CallsQuery(Input):
    status: list[AttemptStatus] = field(default_factory=list)


class ReplayRequest(Input):
    message_id: str | None = None
    endpoint_id: str | None = None
    since: str | None = None
    until: str | None = None
    types: Types | None = None


class CallView(View):
    attempt_number: int
    endpoint_id: str
    status: str
    response_code: int | None
    latency_ms: int | None
    response_body: Annotated[str, Meta(description="Its first kilobyte")] | None
    error: str | None
    replay_of: str | None
    at: str


class OutboxView(View):
    id: str
    type: str
    data: dict[str, Any]
    status: OutboxStatus
    tenant_id: str
    created_at: str
    attempt_number: int
    failure: CallView | None


class OutboxPage(View):
    items: list[OutboxView]
    next_cursor: str | None


class Calls(View):
    data: list[CallView]


class Enqueued(View):
    enqueued: int


@resource.route("GET /v1/outbox/messages", "webhooks:read", tied=True)
async def list_outbox(call: Call, query: OutboxQuery) -> OutboxPage:
    """List outbox messages, newest first."""
    found = await outbox.page(
        call.services.database,
        call.account,
        query.limit + 1,
        before=id_parameter("cursor", "evt", query.cursor),
        since=time_parameter("since", query.since),
        until=time_parameter("until", query.until),
        types=known_types("type", query.type),
        statuses=query.status,
        failed=query.failed,
        ties=call.ties,
    )
    items = [_view(message) for message in found[: query.limit]]
    return OutboxPage(items, items[-1].id if len(found) > query.limit else None)


@resource.route("GET /v1/outbox/messages/<event>", "webhooks:read", tied=True)
async def read_outbox_message(call: Call, event: UUID) -> OutboxView:
    """Read an outbox message and its payload."""
    return _view(await _find(call, event))


@resource.route("GET /v1/outbox/messages/<event>/attempts", "webhooks:read", tied=True)
async def list_outbox_attempts(call: Call, event: UUID, query: CallsQuery) -> Calls:
    """List an outbox message's attempts at every endpoint, ordered by attempt number."""
    await _find(call, event)
    own = await endpoints.page(call.services.database, call.account, within=call.ties)
    visible = {endpoint.id for endpoint in own}
    return Calls(
        [
            _call_view(event, attempt)
            for attempt in await outbox.calls(call.services.database, call.account, event)
            if not query.status or attempt.status in query.status
            if not call.ties or attempt.endpoint in visible
        ]
    )


@resource.route("POST /v1/outbox/replay", "webhooks:write", tied=True)
async def replay_outbox(call: Call, body: ReplayRequest) -> Enqueued:
    """Send one outbox message again, or all of one endpoint's events in a time range."""
    if body.message_id is None:
        return Enqueued(await _replay_range(call, body))
    if body != ReplayRequest(body.message_id):
        raise invalid("messageId", "cannot be given with endpointId, since, until or types")
    if (id := parse_id("evt", body.message_id)) is None:
        raise not_found("message")
    await _find(call, id)
    enqueued = await outbox.replay_message(call.services.database, call.account, id, call.ties)
    return Enqueued(enqueued or 0)


async def _replay_range(call: Call, body: ReplayRequest) -> int:
    if body.endpoint_id is None:
        raise invalid("endpointId", "is required, unless there is a messageId")
    if (since := time_parameter("since", body.since)) is None:
        raise invalid("since", "is required with endpointId")
    until, types = time_parameter("until", body.until), known_types("types", body.types)
    if (id := parse_id("whk", body.endpoint_id)) is None:
        raise not_found("webhook")
    endpoint = await find_endpoint(call, id)
    if endpoint.status != "active":
        raise Refusal(ErrorType.CONFLICT, "it is disabled; enable it first", field="endpointId")
    types = [type for type in endpoint.types if type in types or not types]
    database = call.services.database
    enqueued = await outbox.replay_range(database, call.account, endpoint, types, since, until)
    if enqueued is None:
        raise invalid(
            "since", f"the range has more than {outbox.MAX_REPLAY_EVENTS} events; split it"
        )
    return enqueued


async def _find(call: Call, id: UUID) -> OutboxMessage:
    if found := await outbox.page(call.services.database, call.account, 1, id=id, ties=call.ties):
        return found[0]
    raise not_found("message")


def _view(message: OutboxMessage) -> OutboxView:
    body = payload(message.webhook_event)
    return OutboxView(
        id=body["id"],
        type=body["type"],
        data=body["data"],
        status=message.status,
        tenant_id=body["accountId"],
        created_at=body["createdAt"],
        attempt_number=message.attempt_number,
        failure=message.failure and _call_view(message.webhook_event.id, message.failure),
    )


def _call_view(event: UUID, attempt: WebhookCall) -> CallView:
    return CallView(
        attempt_number=attempt.number,
        endpoint_id=show_id("whk", attempt.endpoint),
        status=attempt.status,
        response_code=attempt.code,
        latency_ms=attempt.latency_ms,
        response_body=attempt.response_body,
        error=attempt.error,
        replay_of=show_id("evt", event) if attempt.replayed else None,
        at=show_time(attempt.at),
    )
