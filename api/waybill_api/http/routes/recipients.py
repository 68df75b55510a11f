"""Exporting all that an account holds about one recipient."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from functools import partial
from typing import Annotated

import msgspec
from msgspec import Meta
from quart import Response

from waybill_api.http.calls import Call
from waybill_api.http.resource import Input, Resource
from waybill_api.http.routes import message_views, suppressions
from waybill_api.http.routes.message_views import EventView
from waybill_storage.accounts import suppressions as stored
from waybill_storage.db.errors import Unavailable
from waybill_storage.ids import now, show_time
from waybill_storage.ledger import erasure

resource = Resource("recipients")


class RecipientQuery(Input):
    address: Annotated[str, Meta(max_length=1000)]


@resource.route("GET /v1/audit/recipient", "messages:read", media="application/x-ndjson")
async def export_recipient(call: Call, query: RecipientQuery) -> Response:
    """Export an address's messages, suppressions and other events, as JSON Lines."""
    address = message_views.address_parameter("address", query.address)
    lines = await call.hold(aclosing(_lines(call, address)))
    return Response(lines, content_type="application/x-ndjson")


async def _lines(call: Call, address: str) -> AsyncGenerator[bytes, None]:
    database, owner = call.services.database, call.caller.account_ref
    view = partial(
        message_views.message_view, account_ref=owner, with_content=call.may_read_content
    )
    yield _line("recipient", {"address": address, "account": owner.id, "at": show_time(now())})
    with suppress(Unavailable):  # the client notices, because the closing line is missing
        async for id in erasure.messages_to(database, call.account, address):
            line = await call.services.loader.load(owner, id, lambda w: _line("message", view(w)))
            if line and call.may_read_content:
                await call.note_content_read(id)
            yield line or b""
        for entry in await stored.of_address(database, call.account, address):
            yield _line("suppression", suppressions.view(entry))
        for event in await erasure.other_events_about(database, call.account, address):
            yield _line("event", EventView.of(event))
        yield _line("end", {})


def _line(kind: str, value: object) -> bytes:
    return msgspec.json.encode({"kind": kind, kind: value}) + b"\n"
