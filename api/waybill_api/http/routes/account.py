"""The caller's own account."""

import re
from calendar import monthrange

from waybill_api.http.calls import Call
from waybill_api.http.resource import Resource, View
from waybill_storage.accounts import send_limits, status
from waybill_storage.accounts.accounts import Environment
from waybill_storage.accounts.send_limits import SendLimits
from waybill_storage.accounts.status import StatusName
from waybill_storage.db.database import Database
from waybill_storage.operators.operators import Role

resource = Resource("account")


class AccountSending(View):
    daily_limit: int
    sent_today: int
    remaining_today: int
    warmup_tier: int
    sent_this_month: int
    remaining_this_month: int


class RateLimit(View):
    messages: int
    seconds: float


class AccountView(View):
    id: str
    name: str
    slug: str
    status: StatusName
    environment: Environment
    held_streams: list[str]
    scopes: list[str]
    streams: list[str] | None
    domains: list[str] | None
    role: Role | None
    plan: None
    subscription: None
    sending: AccountSending | None
    rate_limit: RateLimit | None


class ChainVerification(View):
    intact: bool
    broken_at: int | None
    problem: str | None
    checked: str


@resource.route("GET /v1/me", "account:read", role="viewer", tied=True)
async def read_account(call: Call) -> AccountView:
    """Read the account that this key belongs to, and what the key may do."""
    account, account_ref, key = call.caller
    database = call.services.database
    limits = await send_limits.of(database, account.number)
    standing = await status.of(database, account.number)
    return AccountView(
        id=account_ref.id,
        name=account.name,
        slug="-".join(re.findall(r"\w+", account.name.lower())) or account_ref.id,
        status=standing.status,
        held_streams=[slug for slug in standing.held_streams if call.ties.has_stream(slug)],
        environment=account.environment,
        scopes=key.scopes if key else [],
        streams=call.ties.streams,
        domains=call.ties.domains,
        role=call.operator.role if call.operator else None,
        plan=None,
        subscription=None,
        sending=await _sending(database, account.number, limits),
        rate_limit=RateLimit(*limits.rate) if limits.rate else None,
    )


async def _sending(database: Database, account: int, limits: SendLimits) -> AccountSending | None:
    _, daily, sent, today = limits
    if daily is None:
        return None
    remaining = max(daily - sent, 0)
    days_left = monthrange(today.year, today.month)[1] - today.day
    return AccountSending(
        daily_limit=daily,
        sent_today=sent,
        remaining_today=remaining,
        warmup_tier=0,
        sent_this_month=await send_limits.accepted(database, account, today.replace(day=1), today),
        remaining_this_month=remaining + daily * days_left,
    )


@resource.route("GET /v1/account/verify", "account:read")
async def verify(call: Call) -> ChainVerification:
    """Verify the account's whole chain, event by event."""
    checked, fault = await call.services.checkpointer.verify(call.caller.account_ref)
    broken_at, problem = fault or (None, None)
    return ChainVerification(fault is None, broken_at, problem, str(checked))
