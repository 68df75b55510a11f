"""The caller's own account."""

import re
from typing import Literal

from waybill_api.http.routing import Call, Resource, View
from waybill_storage.accounts import Environment
from waybill_storage.verify import verify_chain

resource = Resource("account")


class AccountView(View):
    id: str
    name: str
    slug: str
    status: Literal["active"]
    environment: Environment
    scopes: list[str]
    plan: None
    subscription: None
    sending: None


class ChainVerification(View):
    intact: bool
    broken_at: int | None
    problem: str | None
    checked: str


@resource.route("GET /v1/me", "account:read")
async def read_account(call: Call) -> AccountView:
    """Whose key this is, and what it may do."""
    account, tenant, key = call.caller
    return AccountView(
        id=tenant.id,
        name=account.name,
        slug="-".join(re.findall(r"\w+", account.name.lower())) or tenant.id,
        status="active",
        environment=account.environment,
        scopes=key.scopes,
        plan=None,
        subscription=None,
        sending=None,
    )


@resource.route("GET /v1/account/verify", "account:read")
async def verify(call: Call) -> ChainVerification:
    """Replay the account's whole chain."""
    checked, broken_at, problem = await verify_chain(call.services.database, call.caller.tenant)
    return ChainVerification(problem is None, broken_at, problem, str(checked))
