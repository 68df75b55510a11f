"""The account's chain: events, checkpoints, exports, receipts and erasure."""

from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Annotated, Any
from uuid import UUID

import msgspec
from msgspec import Meta, field
from quart import Response

from waybill_api.http.calls import Call
from waybill_api.http.errors import not_found
from waybill_api.http.resource import Input, Resource, View
from waybill_api.http.routes.message_views import EventView
from waybill_engine.errors import ErrorType, Refusal
from waybill_engine.mail.pasted import pasted_address
from waybill_engine.proof import export
from waybill_engine.proof.signatures import checkpoint_json
from waybill_storage.db.errors import Unavailable
from waybill_storage.ids import show_id
from waybill_storage.ledger import checkpoints, events
from waybill_storage.ledger.chain import Detail

resource = Resource("audit")

_ENCODER = msgspec.json.Encoder()

EventType = Annotated[str, Meta(pattern=r"^[a-z_.]{1,64}$")]


class CheckpointsQuery(Input):
    after: Annotated[int, Meta(ge=0, le=2**53)] = 0
    limit: Annotated[int, Meta(ge=1, le=1000)] = 1000


class AuditQuery(CheckpointsQuery):
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    type: Annotated[list[EventType], Meta(max_length=50)] = field(default_factory=list)


class AuditPage(View):
    data: list[EventView]
    has_more: bool


class Checkpoints(View):
    public_key: str
    public_keys: dict[str, str]
    data: list[dict[str, Any]]
    has_more: bool


class ErasureRequest(Input):
    address: str


class Erasure(View):
    messages: int
    events: int


@resource.route("GET /v1/audit/events", "messages:read")
async def list_events(call: Call, query: AuditQuery) -> AuditPage:
    """List every event of the account, oldest first."""
    database = call.services.database
    found, more = await events.page(database, call.account, query.after, query.limit, query.type)
    return AuditPage([EventView.of(event) for event in found], more)


@resource.route("GET /v1/audit/checkpoints", "messages:read", tied=True)
async def list_checkpoints(call: Call, query: CheckpointsQuery) -> Checkpoints:
    """List the public signing keys, and the account's checkpoints, oldest first."""
    keys, account = call.services.checkpointer.keys, call.caller.account_ref.id
    await keys.refresh(call.services.database)
    found = await checkpoints.page(
        call.services.database, call.account, query.after, query.limit + 1
    )
    data = [checkpoint_json(account, checkpoint) for checkpoint in found[: query.limit]]
    return Checkpoints(keys.public_key, keys.public_keys, data, len(found) > query.limit)


@resource.route("GET /v1/audit/export", "messages:read", media="application/x-ndjson")
async def export_chain(call: Call) -> Response:
    """Export the whole chain and its checkpoints, as JSON Lines."""
    pages = export.export(
        call.services.database, call.services.checkpointer, call.caller.account_ref
    )

    async def lines() -> AsyncIterator[bytes]:
        with suppress(Unavailable):  # the client notices, because the closing line is missing
            async for page in pages:
                yield _ENCODER.encode_lines(page)

    await call.hold(aclosing(pages))
    return Response(lines(), content_type="application/x-ndjson")


@resource.route("GET /v1/messages/<message>/receipt", "messages:read", tied=True)
async def read_receipt(call: Call, message: UUID) -> dict[str, Any]:
    """Get a message's events, linked to signed checkpoints. No other message is revealed."""
    services = call.services
    receipt = await export.receipt(
        services.database,
        services.checkpointer,
        call.caller.account_ref,
        message,
        call.caller.account.environment == "test",
    )
    if receipt is None:
        raise not_found("message")
    return receipt


@resource.route("POST /v1/erasures", "erasures:write")
async def erase_recipient(call: Call, body: ErasureRequest) -> Erasure:
    """Cancel a recipient's waiting mail, erase them from the record, and record the erasure."""
    try:
        address = pasted_address(body.address)
    except ValueError as error:
        raise Refusal(
            ErrorType.INVALID_ADDRESS, f"is not an address: {error}", field="address"
        ) from None
    key = call.caller.key  # an operator's id is added to every event
    by: Detail = {"by": "key", "keyId": show_id("key", key.id)} if key else {"by": "operator"}
    return Erasure(*await call.services.eraser.erase(call.caller.account_ref, address.key, by))
