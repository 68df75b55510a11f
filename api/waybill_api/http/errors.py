"""Every refusal, in the one envelope."""

from typing import Any

import msgspec
import structlog
from quart import Response
from werkzeug.exceptions import HTTPException, MethodNotAllowed

from waybill_engine.errors import Refusal
from waybill_storage.db.database import Unavailable

log = structlog.get_logger()

RETRY_SECONDS = 2

# Any other type is a well-formed request that we will not act on: 422.
_STATUSES = {
    "invalid_request": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "request_timeout": 408,
    "conflict": 409,
    "domain_in_use": 409,
    "slug_taken": 409,
    "chain_broken": 409,
    "payload_too_large": 413,
    "too_many_streams": 429,
    "rate_limited": 429,
    "daily_limit_reached": 429,
    "internal": 500,
    "unavailable": 503,
}


def not_found(what: str) -> Refusal:
    """The same whether the thing is another account's, or was never there."""
    what = "message" if what == "event" else what  # the outbox calls its events messages
    facts: dict[str, Any] = {"code": "MESSAGE_NOT_FOUND"} if what == "message" else {}
    return Refusal("not_found", f"There is no such {what}.", **facts)


def unavailable(why: str) -> Refusal:
    return Refusal("unavailable", f"{why} Try again shortly.", retryAfterSeconds=RETRY_SECONDS)


def error_object(refusal: Refusal) -> dict[str, Any]:
    error = {"type": refusal.type, "message": str(refusal), **refusal.facts}
    if refusal.field:
        error["fields"] = [{"path": refusal.field, "message": refusal.problem}]
    return error


def json_response(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, content_type="application/json")


async def respond_to(error: Exception) -> Response:
    refusal = _as_refusal(error)
    status = _STATUSES.get(refusal.type, 422)
    response = json_response({"error": error_object(refusal)}, status)
    if seconds := refusal.retry_after:
        response.headers["Retry-After"] = str(seconds)
    if status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    if isinstance(error, MethodNotAllowed):
        response.headers["Allow"] = ", ".join(sorted(error.valid_methods or ()))
    return response


def _as_refusal(error: Exception) -> Refusal:
    match error:
        case Refusal():
            return error
        case Unavailable():
            return unavailable("The database is away or overloaded.")
        case MethodNotAllowed():
            return Refusal("method_not_allowed", "This route does not take that method.")
        case HTTPException(code=404):
            return not_found("route")
        case HTTPException(code=int(code)) if code < 500:
            return Refusal("invalid_request", error.name)
    log.error("request.failed", exc_info=error)
    return Refusal("internal", "Something went wrong on our side; the node's log has it.")
