"""Find out who sent a request, from its header alone."""

from typing import Any

from hypercorn.typing import ASGIFramework, ASGIReceiveCallable, ASGISendCallable

from waybill_api.clients.addresses import forwarded_client, is_within
from waybill_api.clients.connections import AcceptedConnection
from waybill_api.http.calls import bearer_token
from waybill_api.services import Services
from waybill_storage.db.errors import Unavailable


class Identify:
    """The outermost ASGI middleware, which every request passes through, direct or not.

    It checks the key before the body is read, so that a customer's slow upload keeps its place at
    a full listener. It refuses nothing: `waybill.caller` in the scope is the key's owner, or None,
    or the `Unavailable` that prevented the check, and `HttpRoute.answer` acts on that.
    """

    def __init__(self, app: ASGIFramework, services: Services, *, public: bool) -> None:
        self._public = public
        self._app = app
        self._key_check = services.key_check
        self._proxies = services.settings.http.trusted_proxies

    async def __call__(
        self, scope: Any, receive: ASGIReceiveCallable, send: ASGISendCallable
    ) -> None:
        connection: AcceptedConnection = scope["state"]["connection"]
        client = connection.peer
        if is_within(client, self._proxies):
            connection.set_keyed(False)  # the last request on it may have been someone else's
            hops = (value for name, value in scope["headers"] if name == b"x-forwarded-for")
            client = forwarded_client(client, hops, self._proxies)
            scope["client"] = (str(client), 0)
        if self._public:
            scope["headers"] = [field for field in scope["headers"] if field[0] != b"authorization"]
        with connection.request():
            if token := _token_to_check(scope):
                try:
                    caller = await self._key_check.check(token, client, connection, "http")
                    scope["waybill.caller"] = caller
                except Unavailable as error:
                    scope["waybill.caller"] = error.with_traceback(None)
            await self._app(scope, receive, send)


def _token_to_check(scope: Any) -> str:
    """A probe or a scrape may carry a token that is meant for a proxy. That is not a guess."""
    headers = dict(reversed(scope["headers"]))  # the first of each name, as the routes read them
    has_body = b"content-length" in headers or b"transfer-encoding" in headers
    if has_body or scope["path"].lstrip("/").startswith(("v1/", "compat/")):
        return bearer_token(headers.get(b"authorization", b"").decode("latin-1"))
    return ""
