"""Reading messages."""

from uuid import UUID

import trio

from waybill_api.http.errors import not_found
from waybill_api.http.message_views import MessageView, message_view
from waybill_api.http.routing import Call, Resource
from waybill_engine.waybill import examine
from waybill_storage import messages

resource = Resource("messages")


@resource.route("GET /v1/messages/<message>", "messages:read")
async def read_message(call: Call, message: UUID) -> MessageView:
    """Read a message, its content and its waybill, which is verified on every read."""
    record = await messages.record(call.services.database, call.account, message)
    if record is None:
        raise not_found("message")
    tenant, keyring = call.caller.tenant, call.services.keyring
    # Taking a large message apart is too slow for the loop that delivers mail.
    return await trio.to_thread.run_sync(
        lambda: message_view(examine(record, tenant, keyring), tenant)
    )
