"""Turn errors into SMTP replies."""

import functools
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, ParamSpec

import structlog

from waybill_engine.errors import ErrorType, Refusal
from waybill_engine.smtp.server import ServerReply
from waybill_storage.db.errors import Unavailable

log = structlog.get_logger()

P = ParamSpec("P")

_REPLIES = {
    ErrorType.UNAUTHORIZED: (530, "5.7.0"),
    # A temporary error, so that the client keeps the mail: a suspension may be lifted.
    ErrorType.FORBIDDEN: (450, "4.7.1"),
    ErrorType.RATE_LIMITED: (451, "4.7.1"),
    ErrorType.DAILY_LIMIT_REACHED: (451, "4.7.1"),
    ErrorType.INTERNAL: (451, "4.3.0"),
    ErrorType.DOMAIN_NOT_VERIFIED: (550, "5.7.1"),
    ErrorType.SUPPRESSED: (550, "5.7.1"),
    ErrorType.INVALID_ADDRESS: (553, "5.1.3"),
}


def errors_as_replies(
    method: Callable[P, Awaitable[ServerReply]],
) -> Callable[P, Coroutine[Any, Any, ServerReply]]:
    """Turn any exception from a handler's method into a reply, so that the session continues."""

    @functools.wraps(method)
    async def wrapper(*arguments: P.args, **options: P.kwargs) -> ServerReply:
        try:
            return await method(*arguments, **options)
        except Refusal as refusal:
            code, status = _REPLIES.get(refusal.type, (550, "5.6.0"))
            if refusal.type is ErrorType.FORBIDDEN and refusal.field:  # a key's ties never change
                code, status = 550, "5.7.1"
            return ServerReply(code, f"{status} {' '.join(str(refusal).split())} ({refusal.type})")
        except Unavailable:
            return ServerReply(
                451, "4.3.0 The database is unavailable or overloaded. Try again shortly"
            )
        except Exception:
            log.exception("smtp.failed")
            return ServerReply(451, "4.3.0 Something went wrong on our side")

    return wrapper
