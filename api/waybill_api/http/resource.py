"""Routes as typed functions: their annotations decode the request and describe the response."""

import typing
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar
from uuid import UUID

from msgspec import Struct
from quart import Blueprint, Response, current_app, request
from werkzeug.datastructures import MultiDict

from waybill_api.http.access import Access, Tied, authorise, hide_what_is_beyond_ties
from waybill_api.http.calls import Call, OperatorCall
from waybill_api.http.decoding import decode_json, decode_query, is_quick_json, require_no_body
from waybill_api.http.errors import JsonReply, as_refusal, json_reply, not_found
from waybill_api.http.recording import on_record
from waybill_api.services import Services
from waybill_engine.concurrency.workers import OPERATORS, in_thread, share_of
from waybill_engine.errors import Refusal
from waybill_engine.intake.accept import BULK_BYTES
from waybill_storage.ids import parse_id, show_id
from waybill_storage.operators.operators import Role

T = TypeVar("T")
Handler = TypeVar("Handler", bound=Callable[..., Awaitable[object]])
ErrorForm = Callable[[Refusal], JsonReply]

_PREFIXES = {
    "message": "msg",
    "domain": "dom",
    "webhook": "whk",
    "event": "evt",
    "key": "key",
    "operator": "opr",
}


class View(Struct, rename="camel"):
    """The base class of response bodies."""


class Input(Struct, rename="camel", forbid_unknown_fields=True):
    """The base class of request bodies and of query parameters."""


@dataclass(frozen=True, slots=True)
class WithStatus(Generic[T]):
    """A view together with its HTTP status, for a route that has more than one status."""

    view: T
    status: int


class HttpRoute(NamedTuple):
    resource: str
    method: str
    path: str
    access: Access | None  # None if it needs no key
    statuses: tuple[int, ...]
    handler: Callable[..., Awaitable[object]]
    types: dict[str, Any]
    media: str
    errors: ErrorForm | None = None  # of another provider, whose API this route speaks

    @property
    def is_audited(self) -> bool:
        """An operator's request is recorded if it can change something, or show a recipient."""
        assert self.access is not None
        return self.method != "GET" or self.access.role == "support" or self.access.content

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
        try:
            return await self._answer(services, asgi_scope, path, read_query)
        except Exception as error:
            if self.errors is None:
                raise
            return self.errors(as_refusal(error))

    async def _answer(
        self,
        services: Services,
        asgi_scope: Mapping[str, Any],
        path: Iterable[tuple[str, str]],
        read_query: Callable[[], MultiDict[str, str]],
    ) -> JsonReply | Response:
        call = None
        if self.access:
            line = f"{self.method} {self.path.replace('<', ':').replace('>', '')}"
            call = await authorise(services, asgi_scope, self.access, line, self.types["call"])
        arguments = await self._arguments(call, asgi_scope, path, read_query)
        if call and call.action and self.is_audited:
            ids = (
                show_id(_PREFIXES[name], id) for name, id in arguments.items() if name in _PREFIXES
            )
            call.action.subject = next(ids, None)
            return await on_record(call, call.action, partial(self._handle, call, arguments))
        return await self._handle(call or services, arguments)

    async def _handle(self, call: object, arguments: dict[str, Any]) -> JsonReply | Response:
        result = await self.handler(call, **arguments)
        if isinstance(result, Response | JsonReply):
            return result
        if isinstance(result, WithStatus):
            return json_reply(result.view, result.status)
        if result is None:
            return Response(b"", 204)
        return json_reply(result, self.statuses[0])

    async def _arguments(
        self,
        call: Call | OperatorCall | None,
        asgi_scope: Mapping[str, Any],
        path: Iterable[tuple[str, str]],
        read_query: Callable[[], MultiDict[str, str]],
    ) -> dict[str, Any]:
        if refusal := asgi_scope.get("waybill.refusal"):
            raise typing.cast(Refusal, refusal)
        arguments: dict[str, Any] = {}
        for name, text in path:
            arguments[name] = value = _path_value(name, text)
            if isinstance(value, UUID) and isinstance(call, Call) and call.ties:
                await hide_what_is_beyond_ties(call, name, value)
        if "query" in self.types:
            arguments["query"] = decode_query(read_query(), self.types["query"])
        elif asgi_scope["query_string"] and call:
            decode_query(read_query(), Input)
        data = typing.cast(bytes, asgi_scope.get("waybill.body"))
        if call and (kind := self.types.get("body")):
            arguments["body"] = await _decode(call, data, kind)
        elif call:  # a one-click unsubscribe has no key, and posts a form
            require_no_body(data)
        return arguments


class Resource:
    """A blueprint that remembers the types of its routes."""

    def __init__(self, name: str, errors: ErrorForm | None = None) -> None:
        self._errors = errors
        self.blueprint = Blueprint(name, __name__)
        self.routes: list[HttpRoute] = []

    def route(
        self,
        line: str,
        scope: str | None,
        *statuses: int,
        media: str = "application/json",
        role: Role | None = None,
        tied: Tied = False,
        content: bool = False,
        signed: bool = False,
    ) -> Callable[[Handler], Handler]:
        """Register a handler. `line` is a method and a path, such as "GET /v1/me".

        The handler takes `call`, the values in its path, and optionally `query` and `body`.
        If `scope` is None, the route needs no key, and the handler takes `services` for `call`.
        Unless `role` says otherwise, support may read and only an admin may write. `Access`
        explains `tied`, `content` and `signed`.
        """
        role = role or ("support" if line.startswith("GET") and not content else "admin")
        return self._add(
            line, Access(scope, role, tied, content, signed) if scope else None, statuses, media
        )

    def for_operators(self, line: str, role: Role, *statuses: int) -> Callable[[Handler], Handler]:
        """Register a handler that takes an `OperatorCall`.

        One that takes a `Call` acts on the account that holds the operators' webhooks.
        """
        return self._add(line, Access(None, role), statuses, "application/json")

    def _add(
        self, line: str, access: Access | None, statuses: tuple[int, ...], media: str
    ) -> Callable[[Handler], Handler]:
        method, path = line.split()

        def register(handler: Handler) -> Handler:
            name, types = self.blueprint.name, typing.get_type_hints(handler)
            route = HttpRoute(
                name, method, path, access, statuses or (200,), handler, types, media, self._errors
            )
            self.routes.append(route)
            self.blueprint.add_url_rule(path, handler.__name__, route.serve, methods=[method])
            return handler

        return register


async def _decode(call: Call | OperatorCall, data: bytes, kind: type[T]) -> T:
    """Decode a body. A large one waits for its account's share of memory and threads.

    A type that is not plain JSON has a `decode` of its own.
    """
    usual = partial(decode_json, kind=kind, allow_nul=hasattr(kind, "decoded_by_item"))
    decode: Callable[[], T] = partial(getattr(kind, "decode", usual), data)
    if is_quick_json(data):
        return decode()
    account = call.account if isinstance(call, Call) else OPERATORS.account
    share = share_of(account, bulk=len(data) > BULK_BYTES)
    await call.hold(call.services.intake.drafting(share, len(data)))
    return await in_thread(share, decode)


def _path_value(name: str, text: str) -> UUID | str:
    """Parse an id in the path, such as `<message>` or `<domain>`. A malformed id gives a 404."""
    if name not in _PREFIXES:
        return text
    if (id := parse_id(_PREFIXES[name], text)) is None:
        raise not_found(name)
    return id
