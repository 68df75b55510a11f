"""The caller's own account."""

from waybill_api.http.routing import Call, Resource, View
from waybill_storage.verify import verify_chain

resource = Resource("account")


class ChainVerification(View):
    intact: bool
    broken_at: int | None
    problem: str | None
    checked: str


@resource.route("GET /v1/account/verify", "account:read")
async def verify(call: Call) -> ChainVerification:
    """Replay the account's whole chain."""
    checked, broken_at, problem = await verify_chain(call.services.database, call.caller.tenant)
    return ChainVerification(problem is None, broken_at, problem, str(checked))
