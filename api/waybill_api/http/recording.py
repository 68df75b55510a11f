"""Putting an operator's request on the audit record."""

import hmac
from collections.abc import Awaitable, Callable
from contextlib import suppress
from hashlib import sha256

from quart import Response

from waybill_api.http.calls import Call, OperatorCall
from waybill_api.http.errors import JsonReply, refusal_for
from waybill_engine.errors import ErrorType
from waybill_storage.db.errors import StorageError
from waybill_storage.ids import now, show_id
from waybill_storage.ledger.chain import acting_operator
from waybill_storage.operators import actions
from waybill_storage.operators.actions import Action

MAX_TAGGED_BYTES = 1 << 20  # the tag is computed on the event loop

Reply = JsonReply | Response


async def on_record(
    call: Call | OperatorCall, action: Action, handle: Callable[[], Awaitable[Reply]]
) -> Reply:
    """Record a request. If it cannot be recorded, it is not carried out, or not answered.

    A request that is cancelled keeps its entry, without an outcome. The exception is a conditional
    read, which is recorded only once it has something to show. If it would repeat an answer that
    was recorded today, it gets a 304 and no entry, so an open page does not flood the record.
    """
    assert action.operator is not None
    database, is_read = call.services.database, call.asgi_scope["method"] == "GET"
    known = call.header("If-None-Match").strip().removeprefix("W/") if is_read else ""
    if not known:
        await actions.save(database, action)
    acting = acting_operator.set(show_id("opr", action.operator.id))
    try:
        reply = await handle()
        if is_read and isinstance(reply, JsonReply) and len(reply.body) <= MAX_TAGGED_BYTES:
            tag = _entity_tag(call, reply.body)
            if hmac.compare_digest(tag.encode(), known.encode()) and not action.content:
                return Response(b"", 304, {"ETag": tag})
            reply = reply._replace(headers=[*reply.headers, ("ETag", tag)])
        action.outcome = "ok"
        return reply
    except Exception as error:
        action.outcome = refusal.type if (refusal := refusal_for(error)) else ErrorType.INTERNAL
        raise
    finally:
        acting_operator.reset(acting)
        if action.outcome and known:
            await actions.save(database, action)
        elif action.outcome:
            with suppress(StorageError):  # the work is done, and its answer may hold a new key
                await actions.save(database, action)


def _entity_tag(call: Call | OperatorCall, body: bytes) -> str:
    """It is keyed, so an operator can have it only from a recorded answer to the same request."""
    scope, keyring = call.asgi_scope, call.services.keyring
    request = (call.token, call.header("Waybill-Account"), scope["path"], scope["query_string"])
    digest = sha256(repr((request, now().date())).encode()).digest() + sha256(body).digest()
    return f'"{keyring.derive(keyring.version, b"entity tag", digest)[:16].hex()}"'
