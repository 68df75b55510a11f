"""Who a key belongs to, and what it may do."""

from typing import Annotated

from msgspec import Meta
from quart import current_app

from waybill_api.http.access import ANY_SCOPE, Access, refusal_of_key
from waybill_api.http.calls import Call, OperatorCall
from waybill_api.http.resource import Resource, View
from waybill_api.http.routes.openapi import described_path, routes_behind
from waybill_storage.accounts import status
from waybill_storage.accounts.accounts import Environment
from waybill_storage.accounts.api_keys import SCOPES
from waybill_storage.accounts.status import StatusName
from waybill_storage.ids import show_id
from waybill_storage.operators.operators import Role

resource = Resource("caller")


class CallerAccount(View):
    id: str
    name: str
    environment: Environment
    status: StatusName


class CallerOperator(View):
    id: str
    name: str
    role: Role


class CallerView(View):
    account: CallerAccount | None
    operator: CallerOperator | None
    key_id: str | None
    scopes: Annotated[list[str], Meta(description="An admin has them all")]
    streams: list[str] | None
    domains: list[str] | None
    routes: Annotated[list[str], Meta(description="Those that it may call, like `GET /v1/me`")]


@resource.route("GET /v1/caller", ANY_SCOPE, role="viewer", tied=True)
async def read_caller(call: Call | OperatorCall) -> CallerView:
    """Read whose key this is, and which routes it may call."""
    operator = call.operator
    routes = {
        f"{route.method} {described_path(route)}"
        for route in routes_behind(current_app.view_functions.values())
        if route.access and not route.errors and _may_call(call, route.access)
    }
    view = CallerView(None, None, None, [], None, None, sorted(routes))
    if operator:
        view.operator = CallerOperator(show_id("opr", operator.id), operator.name, operator.role)
        view.scopes = list(SCOPES) if operator.has("admin") else []
    if isinstance(call, Call):
        account, reference, key = call.caller
        standing = await status.of(call.services.database, account.number)
        view.account = CallerAccount(
            reference.id, account.name, account.environment, standing.status
        )
        if key:
            view.key_id, view.scopes = show_id("key", key.id), key.scopes
            view.streams, view.domains = key.ties
    return view


def _may_call(call: Call | OperatorCall, access: Access) -> bool:
    if call.operator:
        return call.operator.has(access.role)
    assert isinstance(call, Call)
    return refusal_of_key(call.caller, access) is None
