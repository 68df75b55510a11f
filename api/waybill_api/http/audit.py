"""The audit log."""

from typing import Annotated, Any

from msgspec import Meta, field

from waybill_api.http.routing import Call, Input, Resource, View
from waybill_storage import events
from waybill_storage.chain import read_detail
from waybill_storage.events import Event
from waybill_storage.ids import show_id, show_optional_id, show_time

resource = Resource("audit")

EventType = Annotated[str, Meta(pattern=r"^[a-z_.]{1,64}$")]


class AuditQuery(Input):
    after: Annotated[int, Meta(ge=0, le=2**53)] = 0
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    type: Annotated[list[EventType], Meta(max_length=50)] = field(default_factory=list)


class AuditEvent(View):
    seq: int
    id: str
    message_id: str | None
    type: str
    at: str
    detail: dict[str, Any] | None
    detail_hash: str
    hash: str
    prev_hash: str


class AuditPage(View):
    data: list[AuditEvent]
    has_more: bool


@resource.route("GET /v1/audit/events", "messages:read")
async def list_events(call: Call, query: AuditQuery) -> AuditPage:
    """List every event of the account, oldest first."""
    database = call.services.database
    found, more = await events.page(database, call.account, query.after, query.limit, query.type)
    return AuditPage([_view(event) for event in found], more)


def _view(event: Event) -> AuditEvent:
    return AuditEvent(
        seq=event.seq,
        id=show_id("evt", event.id),
        message_id=show_optional_id("msg", event.message),
        type=event.type,
        at=show_time(event.at),
        detail=read_detail(event.detail),
        detail_hash=event.detail_hash.hex(),
        hash=event.hash.hex(),
        prev_hash=event.prev_hash.hex(),
    )
