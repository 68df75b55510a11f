"""Routes as typed functions: their annotations decode the request and describe the response."""

import typing
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar
from uuid import UUID

from msgspec import Struct
from quart import Blueprint, Response, current_app, request
from werkzeug.datastructures import MultiDict

from waybill_api.http.decoding import decode_json, decode_query, is_quick_json, require_no_body
from waybill_api.http.errors import JsonReply, json_reply, not_found
from waybill_api.services import Services
from waybill_engine.accounts.cache import Caller
from waybill_engine.concurrency.workers import in_thread, share_of
from waybill_engine.errors import ErrorType, Refusal, invalid
from waybill_engine.intake.accept import BULK_BYTES
from waybill_storage.ids import parse_id

T = TypeVar("T")
Handler = TypeVar("Handler", bound=Callable[..., Awaitable[object]])

_PREFIXES = {"message": "msg", "domain": "dom", "webhook": "whk", "event": "evt"}


class View(Struct, rename="camel"):
    """The base class of response bodies."""


class Input(Struct, rename="camel", forbid_unknown_fields=True):
    """The base class of request bodies and of query parameters."""


@dataclass(frozen=True, slots=True)
class WithStatus(Generic[T]):
    """A view together with its HTTP status, for a route that has more than one status."""

    view: T
    status: int


class Call(NamedTuple):
    """An authenticated request, as a handler receives it."""

    services: Services
    caller: Caller
    asgi_scope: Mapping[str, Any]

    @property
    def account(self) -> int:
        return self.caller.account.number

    @property
    def token(self) -> str:
        return bearer_token(self.header("Authorization"))

    @property
    def body_size(self) -> int:
        return len(self.asgi_scope["waybill.body"])

    @property
    def idempotency_key(self) -> str | None:
        key = self.header("Idempotency-Key")
        if len(key) > 256 or not key.isprintable():
            raise invalid("Idempotency-Key", "must be at most 256 printable characters")
        return key or None

    def header(self, name: str) -> str:
        return _header(self.asgi_scope, name)

    async def hold(self, resource: AbstractAsyncContextManager[T]) -> T:
        """Keep `resource` open until the response ends or the client disconnects."""
        held: AsyncExitStack = self.asgi_scope["waybill.held"]
        return await held.enter_async_context(resource)


class HttpRoute(NamedTuple):
    method: str
    path: str
    scope: str | None
    statuses: tuple[int, ...]
    handler: Callable[..., Awaitable[object]]
    types: dict[str, Any]
    media: str

    async def serve(self, **path: str) -> Response:
        """Quart's view function."""
        services: Services = current_app.extensions["waybill"]
        reply = await self.answer(services, request.scope, path.items(), lambda: request.args)
        return reply.for_quart() if isinstance(reply, JsonReply) else reply

    async def answer(
        self,
        services: Services,
        asgi_scope: Mapping[str, Any],
        path: Iterable[tuple[str, str]] = (),
        read_query: Callable[[], MultiDict[str, str]] = MultiDict,
    ) -> JsonReply | Response:
        """Authorise, decode and handle a request that has passed through the middleware."""
        arguments: dict[str, object] = {}
        if self.scope is None:
            arguments["services"] = services
        else:
            caller = await _authorise(services, asgi_scope, self.scope)
            arguments["call"] = Call(services, caller, asgi_scope)
        if refusal := asgi_scope.get("waybill.refusal"):
            raise typing.cast(Refusal, refusal)
        for name, text in path:
            arguments[name] = _path_value(name, text)
        if "query" in self.types:
            arguments["query"] = decode_query(read_query(), self.types["query"])
        elif asgi_scope["query_string"] and self.scope:
            decode_query(read_query(), Input)
        data = typing.cast(bytes, asgi_scope.get("waybill.body"))
        if kind := self.types.get("body"):
            arguments["body"] = await _decode(typing.cast(Call, arguments["call"]), data, kind)
        elif self.scope is not None:  # a one-click unsubscribe has no key, and posts a form
            require_no_body(data)

        result = await self.handler(**arguments)
        if isinstance(result, Response):
            return result
        if isinstance(result, WithStatus):
            return json_reply(result.view, result.status)
        if result is None:
            return Response(b"", 204)
        return json_reply(result, self.statuses[0])


class Resource:
    """A blueprint that remembers the types of its routes."""

    def __init__(self, name: str) -> None:
        self.blueprint = Blueprint(name, __name__)
        self.routes: list[HttpRoute] = []

    def route(
        self, line: str, scope: str | None, *statuses: int, media: str = "application/json"
    ) -> Callable[[Handler], Handler]:
        """Register a handler. `line` is a method and a path, such as "GET /v1/me".

        The handler takes `call`, the values in its path, and optionally `query` and `body`.
        If `scope` is None, the route needs no key, and the handler takes `services` for `call`.
        """
        method, path = line.split()

        def register(handler: Handler) -> Handler:
            types = typing.get_type_hints(handler)
            route = HttpRoute(method, path, scope, statuses or (200,), handler, types, media)
            self.routes.append(route)
            self.blueprint.add_url_rule(path, handler.__name__, route.serve, methods=[method])
            return handler

        return register


def bearer_token(authorization: str) -> str:
    scheme, _, token = authorization.strip().partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def _header(asgi_scope: Mapping[str, Any], name: str) -> str:
    """Return the first field of this name, or an empty string."""
    wanted = name.lower().encode()
    for each, value in asgi_scope["headers"]:
        if each == wanted:
            return str(value, "latin-1")
    return ""


async def _authorise(services: Services, asgi_scope: Mapping[str, Any], scope: str) -> Caller:
    token = bearer_token(_header(asgi_scope, "Authorization"))
    checked = asgi_scope.get("waybill.caller")
    if isinstance(checked, Exception):
        raise checked
    # Ask the cache again, because the key may have been revoked while the body arrived.
    caller = await services.account_cache.authenticate(token) if checked else None
    if caller is None:
        problem = (
            "This key is unknown or revoked." if token else "Send `Authorization: Bearer KEY`."
        )
        raise Refusal(ErrorType.UNAUTHORIZED, problem)
    if scope and scope not in caller.key.scopes:
        raise Refusal(ErrorType.FORBIDDEN, f"This key lacks the scope {scope}.", scope=scope)
    return caller


async def _decode(call: Call, data: bytes, kind: type[T]) -> T:
    """Decode a body. A large one waits for its account's share of memory and threads."""
    decode = partial(decode_json, data, kind, allow_nul=hasattr(kind, "decoded_by_item"))
    if is_quick_json(data):
        return decode()
    share = share_of(call.account, bulk=len(data) > BULK_BYTES)
    await call.hold(call.services.intake.drafting(share, len(data)))
    return await in_thread(share, decode)


def _path_value(name: str, text: str) -> UUID | str:
    """Parse an id in the path, such as `<message>` or `<domain>`. A malformed id gives a 404."""
    if name not in _PREFIXES:
        return text
    if (id := parse_id(_PREFIXES[name], text)) is None:
        raise not_found(name)
    return id
