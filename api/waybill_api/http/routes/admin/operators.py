"""Operators, and the audit record."""

from typing import Annotated
from uuid import UUID

from msgspec import Meta
from msgspec.structs import asdict

from waybill_api.http.access import find_tenant
from waybill_api.http.calls import OperatorCall
from waybill_api.http.errors import not_found
from waybill_api.http.paging import Page, PageQuery, id_parameter, time_parameter
from waybill_api.http.resource import Input, Resource
from waybill_engine.admin import operator_views
from waybill_engine.admin.operator_views import ActionView, OperatorView
from waybill_engine.errors import checked_name, invalid
from waybill_storage.ids import first_id_at, parse_id, show_id
from waybill_storage.operators import actions, operators
from waybill_storage.operators.operators import Role

resource = Resource("admin_operators")


class NewOperator(Input):
    name: Annotated[str, Meta(max_length=200)]
    role: Role


class OperatorWithKey(OperatorView):
    key: str


class ActionsQuery(PageQuery):
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    operator: str | None = None
    account: Annotated[str, Meta(description="An id, or a living account's name")] | None = None
    content: Annotated[bool, Meta(description="Whether content was shown")] | None = None
    since: str | None = None
    until: str | None = None


@resource.for_operators("POST /v1/admin/operators", "admin", 201)
async def create_operator(call: OperatorCall, body: NewOperator) -> OperatorWithKey:
    """Add an operator, and get its key."""
    name = checked_name(body.name, "name")
    operator, token = await operators.create(call.services.database, name, body.role)
    call.action.subject = show_id("opr", operator.id)
    call.action.detail = {"name": name, "role": body.role}
    return OperatorWithKey(**asdict(operator_views.operator_view(operator)), key=token)


@resource.for_operators("GET /v1/admin/operators", "admin")
async def list_operators(call: OperatorCall, query: PageQuery) -> Page[OperatorView]:
    """List operators, newest first, including revoked ones."""
    before = id_parameter("before", "opr", query.before)
    rows = await operators.page(call.services.database, query.limit + 1, before)
    return Page.of(rows, query.limit, operator_views.operator_view)


@resource.for_operators("DELETE /v1/admin/operators/<operator>", "admin", 204)
async def revoke_operator(call: OperatorCall, operator: UUID) -> None:
    """Revoke an operator's key. What it did stays on record."""
    if not await operators.revoke(call.services.database, operator):
        raise not_found("operator")
    call.services.account_cache.forget(None)


@resource.for_operators("GET /v1/admin/audit", "admin")
async def list_actions(call: OperatorCall, query: ActionsQuery) -> Page[ActionView]:
    """List what operators and commands on the server did, newest first."""
    since, until = time_parameter("since", query.since), time_parameter("until", query.until)
    bounds = [id_parameter("before", "act", query.before), first_id_at(until) if until else None]
    rows = await actions.page(
        call.services.database,
        query.limit + 1,
        since=first_id_at(since) if since else None,
        before=min(filter(None, bounds), default=None),
        operator=id_parameter("operator", "opr", query.operator),
        account=None if query.account is None else await _account_id(call, query.account),
        content=query.content,
    )
    return Page.of(rows, query.limit, operator_views.action_view)


async def _account_id(call: OperatorCall, text: str) -> UUID:
    if id := parse_id("acc", text):
        return id
    if account := await find_tenant(call.services, text):
        return account.id
    raise invalid("account", "there is no such account; give a deleted one by its id")
