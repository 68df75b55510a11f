"""Turn any error into an HTTP response with the API's JSON error body."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import structlog
from quart import Response
from werkzeug.exceptions import HTTPException, MethodNotAllowed

from waybill_engine.errors import ErrorType, Refusal
from waybill_storage.db.errors import Unavailable

log = structlog.get_logger()

RETRY_SECONDS = 2

# Every other type gets 422: the request is well formed, but we will not act on it.
_STATUSES = {
    ErrorType.INVALID_REQUEST: 400,
    ErrorType.UNAUTHORIZED: 401,
    ErrorType.FORBIDDEN: 403,
    ErrorType.NOT_FOUND: 404,
    ErrorType.METHOD_NOT_ALLOWED: 405,
    ErrorType.REQUEST_TIMEOUT: 408,
    ErrorType.CONFLICT: 409,
    ErrorType.DOMAIN_IN_USE: 409,
    ErrorType.SLUG_TAKEN: 409,
    ErrorType.CHAIN_BROKEN: 409,
    ErrorType.PAYLOAD_TOO_LARGE: 413,
    ErrorType.TOO_MANY_STREAMS: 429,
    ErrorType.RATE_LIMITED: 429,
    ErrorType.DAILY_LIMIT_REACHED: 429,
    ErrorType.INTERNAL: 500,
    ErrorType.UNAVAILABLE: 503,
}


def not_found(what: str) -> Refusal:
    """The error is the same whether the thing belongs to another account or does not exist."""
    what = "message" if what == "event" else what  # the outbox calls its events messages
    facts: dict[str, Any] = {"code": "MESSAGE_NOT_FOUND"} if what == "message" else {}
    return Refusal(ErrorType.NOT_FOUND, f"There is no such {what}.", **facts)


def unavailable(why: str) -> Refusal:
    return Refusal(
        ErrorType.UNAVAILABLE, f"{why} Try again shortly.", retryAfterSeconds=RETRY_SECONDS
    )


def error_object(refusal: Refusal) -> dict[str, Any]:
    error = {"type": refusal.type, "message": str(refusal), **refusal.facts}
    if refusal.field:
        error["fields"] = [{"path": refusal.field, "message": refusal.problem}]
    return error


class JsonReply(NamedTuple):
    """A complete answer, which either Quart or the direct path can send."""

    status: int
    body: bytes
    headers: Sequence[tuple[str, str]] = ()
    media: str = "application/json"  # another only for other providers' clients

    def for_quart(self) -> Response:
        response = Response(self.body, self.status, content_type=self.media)
        response.headers.extend(self.headers)
        return response


def json_reply(value: object, status: int) -> JsonReply:
    return JsonReply(status, msgspec.json.encode(value))


def status_of(refusal: Refusal) -> int:
    return _STATUSES.get(refusal.type, 422)


def retry_fields(refusal: Refusal) -> list[tuple[str, str]]:
    return [("Retry-After", str(refusal.retry_after))] if refusal.retry_after else []


def as_refusal(error: Exception) -> Refusal:
    """Log an error that is our own fault."""
    if refusal := refusal_for(error):
        return refusal
    log.error("request.failed", exc_info=error)
    return Refusal(ErrorType.INTERNAL, "Something went wrong on our side. See the node's log.")


def reply_to(error: Exception) -> JsonReply:
    refusal = as_refusal(error)
    status, headers = status_of(refusal), retry_fields(refusal)
    if status == 401:
        headers.append(("WWW-Authenticate", "Bearer"))
    if isinstance(error, MethodNotAllowed):
        headers.append(("Allow", ", ".join(sorted(error.valid_methods or ()))))
    return JsonReply(status, msgspec.json.encode({"error": error_object(refusal)}), headers)


async def respond_to(error: Exception) -> Response:
    return reply_to(error).for_quart()


def refusal_for(error: Exception) -> Refusal | None:
    """Return None for an error that is our own fault."""
    match error:
        case ExceptionGroup():
            return refusal_for(error.exceptions[0])
        case Refusal():
            return error
        case Unavailable():
            return unavailable("The database is unavailable or overloaded.")
        case MethodNotAllowed():
            return Refusal(ErrorType.METHOD_NOT_ALLOWED, "This route does not take that method.")
        case HTTPException(code=404):
            return not_found("route")
        case HTTPException(code=int(code)) if code < 500:
            return Refusal(ErrorType.INVALID_REQUEST, error.name)
    return None
