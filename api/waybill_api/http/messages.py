"""Reading messages."""

from functools import partial
from uuid import UUID

from waybill_api.http.errors import not_found
from waybill_api.http.message_views import MessageView, message_view
from waybill_api.http.routing import Call, Resource

resource = Resource("messages")


@resource.route("GET /v1/messages/<message>", "messages:read")
async def read_message(call: Call, message: UUID) -> MessageView:
    """Read a message, its content and its waybill, which is verified on every read."""
    tenant = call.caller.tenant
    view = await call.services.archive.consult(
        tenant, message, partial(message_view, tenant=tenant)
    )
    if view is None:
        raise not_found("message")
    return view
