"""Who may call a route: scopes, ties and operators' roles."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Literal, NamedTuple
from uuid import UUID

from waybill_api.http.calls import Call, OperatorCall, bearer_token, header_of, tied_refusal
from waybill_api.http.errors import not_found
from waybill_api.http.sigv4 import check_signature
from waybill_api.services import Services
from waybill_engine.accounts.cache import Caller
from waybill_engine.accounts.keys import ses_secret
from waybill_engine.admin import tenants
from waybill_engine.concurrency.workers import STRANGERS, in_thread
from waybill_engine.errors import ErrorType, Refusal, invalid
from waybill_engine.intake.accept import BULK_BYTES
from waybill_storage.accounts import accounts, domains
from waybill_storage.accounts.accounts import Account
from waybill_storage.accounts.api_keys import SCOPES, AccessKeyId
from waybill_storage.ids import now
from waybill_storage.messages import messages
from waybill_storage.operators import actions
from waybill_storage.operators.actions import Action
from waybill_storage.operators.operators import Operator, Role
from waybill_storage.webhooks import endpoints

ACCOUNT_FIELD = "Waybill-Account"
ANY_SCOPE = "any"

# Whether a handler keeps a tied key within its ties. With "streams", it knows no domains.
Tied = bool | Literal["streams"]


class Access(NamedTuple):
    """What a route asks of its caller."""

    scope: str | None  # of an account's key. With None, only operators may call it
    role: Role  # the least that an operator needs
    tied: Tied = False  # a key with other ties is refused
    content: bool = False  # it gives content and nothing else
    signed: bool = False  # it also takes SES credentials

    @property
    def scopes(self) -> list[str]:
        """Any one of these is enough."""
        if self.scope == ANY_SCOPE:
            return list(SCOPES)
        if self.scope == "messages:read" and not self.content:
            return [self.scope, "messages:metadata"]
        return [self.scope] if self.scope else []


async def authorise(
    services: Services, asgi_scope: Mapping[str, Any], access: Access, line: str, kind: type
) -> Call | OperatorCall:
    """Return the call for a route. `kind` is the type of call that its handler takes."""
    token = bearer_token(header_of(asgi_scope, "Authorization"))
    checked = asgi_scope.get("waybill.caller")
    if isinstance(checked, Exception):
        raise checked
    # Ask the cache again, because the key may have been revoked while the body arrived.
    owner = await services.account_cache.authenticate(token) if checked else None
    if owner is None:
        problem = "This key is unknown, revoked or expired."
        raise Refusal(
            ErrorType.UNAUTHORIZED, problem if token else "Send `Authorization: Bearer KEY`."
        )
    if isinstance(token, AccessKeyId):
        await _check_signature(services, asgi_scope, access, owner)
    named = named_account(asgi_scope)
    if isinstance(owner, Caller):
        _check_key(owner, access, named)
        return Call(services, asgi_scope, owner)

    action = Action(line, owner)
    account = await find_tenant(services, named) if named and access.scope else None
    if account:
        action.concerns(account)
    await _check_role(services, owner, access.role, action)
    if kind is OperatorCall or (access.scope == ANY_SCOPE and not named):
        return OperatorCall(services, asgi_scope, owner, action)
    if access.scope is None:
        account = await tenants.operators_account(services.database)
    elif not named:
        raise invalid(ACCOUNT_FIELD, "with an operator's key, this header must name the account")
    elif account is None:
        raise not_found("account")
    return Call(services, asgi_scope, Caller(account, account.ref, None), owner, action)


async def _check_signature(
    services: Services, asgi_scope: Mapping[str, Any], access: Access, owner: Caller | Operator
) -> None:
    if not (access.signed and isinstance(owner, Caller) and owner.key):
        raise Refusal(ErrorType.UNAUTHORIZED, "SES credentials work only under /compat/ses.")
    if refusal := asgi_scope.get("waybill.refusal"):  # the body was not read
        raise refusal
    secret, body = ses_secret(services.keyring, owner.key), asgi_scope["waybill.body"]
    check = partial(check_signature, secret, asgi_scope["path"], asgi_scope["headers"], body, now())
    if len(body) <= BULK_BYTES:
        check()
    else:
        await in_thread(STRANGERS, check)


def named_account(asgi_scope: Mapping[str, Any]) -> str:
    """A blank field is refused. It is usually an unset variable, and would mean every account."""
    values = [value for name, value in asgi_scope["headers"] if name == b"waybill-account"]
    if len(values) > 1 or not all(value.strip() for value in values):
        raise invalid(ACCOUNT_FIELD, "must name one account")
    return str(values[0].strip(), "utf-8", "replace") if values else ""


async def find_tenant(services: Services, name_or_id: str) -> Account | None:
    found = await accounts.find(services.database, name_or_id) if name_or_id.isprintable() else None
    return found if found and found.name != accounts.OPERATORS else None


def _check_key(caller: Caller, access: Access, named: str) -> None:
    is_own = named == caller.account_ref.id or named.lower() == caller.account.name.lower()
    if access.scope and named and not is_own:
        raise Refusal(
            ErrorType.FORBIDDEN, "this key belongs to another account", field=ACCOUNT_FIELD
        )
    if refusal := refusal_of_key(caller, access):
        raise refusal


def refusal_of_key(caller: Caller, access: Access) -> Refusal | None:
    """Return why an account's key may not call a route, if it may not."""
    assert caller.key is not None
    if access.scope is None:
        return Refusal(ErrorType.FORBIDDEN, "This route needs an operator's key.")
    if not any(scope in caller.key.scopes for scope in access.scopes):
        problem = f"This key lacks the scope {access.scope}."
        return Refusal(ErrorType.FORBIDDEN, problem, scope=access.scope)
    if not access.tied and caller.ties.streams is not None:
        return tied_refusal("streams")
    if access.tied is not True and caller.ties.domains is not None:
        return tied_refusal("domains")
    return None


async def _check_role(services: Services, operator: Operator, role: Role, action: Action) -> None:
    if not operator.has(role):
        action.outcome = ErrorType.FORBIDDEN
        await actions.save(services.database, action)
        problem = f"This needs the role {role}, and this operator has {operator.role}."
        raise Refusal(ErrorType.FORBIDDEN, problem, role=role)


async def hide_what_is_beyond_ties(call: Call, name: str, id: UUID) -> None:
    """To a tied key, a message, domain or endpoint outside its ties does not exist."""
    database, ties, within = call.services.database, call.ties, True
    if name == "message" and (message := await messages.get(database, call.account, id)):
        within = ties.has_stream(message.stream) and ties.has_domain(message.sending_domain)
    elif name == "domain" and (domain := await domains.by_id(database, call.account, id)):
        within = ties.has_domain(domain.name)
    elif name == "webhook" and (endpoint := await endpoints.get(database, call.account, id)):
        within = ties.includes(endpoint.ties)
    if not within:
        raise not_found(name)
