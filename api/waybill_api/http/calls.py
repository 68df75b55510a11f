"""An authorised request, as its handler receives it."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass
from typing import Any, TypeVar
from uuid import UUID

from waybill_api.http.sigv4 import access_key_id
from waybill_api.services import Services
from waybill_engine.accounts.cache import Caller
from waybill_engine.errors import ErrorType, Refusal, invalid
from waybill_storage.accounts import domains
from waybill_storage.ids import show_id
from waybill_storage.ledger import events
from waybill_storage.ledger.chain import new_event
from waybill_storage.messages.ties import Ties
from waybill_storage.operators import actions
from waybill_storage.operators.actions import Action
from waybill_storage.operators.operators import Operator

T = TypeVar("T")


@dataclass(slots=True)
class KeyedCall:
    services: Services
    asgi_scope: Mapping[str, Any]

    @property
    def token(self) -> str:
        return bearer_token(self.header("Authorization"))

    @property
    def body_size(self) -> int:
        return len(self.asgi_scope["waybill.body"])

    def header(self, name: str) -> str:
        return header_of(self.asgi_scope, name)

    async def hold(self, resource: AbstractAsyncContextManager[T]) -> T:
        """Keep `resource` open until the response ends or the client disconnects."""
        held: AsyncExitStack = self.asgi_scope["waybill.held"]
        return await held.enter_async_context(resource)


@dataclass(slots=True)
class OperatorCall(KeyedCall):
    """A request under /v1/admin. Its handler may add to `action`, which is saved afterwards."""

    operator: Operator
    action: Action


@dataclass(slots=True)
class Call(KeyedCall):
    """A request about one account, made with one of its keys or by an operator."""

    caller: Caller
    operator: Operator | None = None
    action: Action | None = None

    @property
    def account(self) -> int:
        return self.caller.account.number

    @property
    def ties(self) -> Ties:
        return self.caller.ties

    @property
    def idempotency_key(self) -> str | None:
        key = self.header("Idempotency-Key")
        if len(key) > 256 or not key.isprintable():
            raise invalid("Idempotency-Key", "must be at most 256 printable characters")
        return key or None

    @property
    def may_read_content(self) -> bool:
        if self.operator:
            return self.operator.has("admin")
        return bool(self.caller.key and self.caller.key.has("messages:read"))

    async def note_content_read(self, message: UUID) -> None:
        """Put an operator's look at content on record, and on the account's chain, before it."""
        if self.action:
            self.action.content = True
            await actions.save(self.services.database, self.action)
            detail = {"messageId": show_id("msg", message)}
            event = new_event(self.caller.account_ref, "content.read", detail)
            await events.append(self.services.database, [event])

    async def require_within_ties(self, stream: str | None, domain: UUID | None) -> None:
        """Refuse a tied key unless the request is narrowed to a stream and a domain of its own."""
        if not self.ties.has_stream(stream):
            raise tied_refusal("streams")
        if self.ties.domains is not None:
            found = domain and await domains.by_id(self.services.database, self.account, domain)
            if not (found and self.ties.has_domain(found.name)):
                raise tied_refusal("domains")


def tied_refusal(what: str) -> Refusal:
    problem = f"This key is tied to certain {what}, and this request reaches beyond them."
    return Refusal(ErrorType.FORBIDDEN, problem)


def bearer_token(authorization: str) -> str:
    """Return the API key, or the access key id of a signed request, or an empty string."""
    scheme, _, token = authorization.strip().partition(" ")
    return token.strip() if scheme.lower() == "bearer" else access_key_id(authorization) or ""


def header_of(asgi_scope: Mapping[str, Any], name: str) -> str:
    """Return the first field of this name, or an empty string."""
    wanted = name.lower().encode()
    for each, value in asgi_scope["headers"]:
        if each == wanted:
            return str(value, "latin-1")
    return ""
