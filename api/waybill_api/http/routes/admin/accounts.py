"""Accounts and their keys, for operators."""

from typing import Annotated, Literal
from uuid import UUID

import msgspec
from msgspec import UNSET, Meta, UnsetType, field
from msgspec.structs import asdict

from waybill_api.http.access import find_tenant
from waybill_api.http.calls import OperatorCall
from waybill_api.http.errors import not_found
from waybill_api.http.paging import Page, PageQuery, id_parameter
from waybill_api.http.resource import Input, Resource
from waybill_api.http.routes.keys import KeyView, key_fields
from waybill_api.http.routes.statistics import Days, Totals, Zone, period, totals_of
from waybill_engine.admin import tenants
from waybill_engine.admin.tenants import AccountChange, TenantView
from waybill_engine.config.load import data_directory
from waybill_engine.config.settings import Settings
from waybill_storage.accounts import api_keys, overview
from waybill_storage.accounts.accounts import Account, Environment
from waybill_storage.accounts.send_limits import MAX_DAILY, SendLimitChanges
from waybill_storage.accounts.status import StatusName
from waybill_storage.messages import rollups
from waybill_storage.operators import actions

resource = Resource("admin_accounts")

Text = Annotated[str, Meta(max_length=255)]
Age = Annotated[str, Meta(max_length=64, description="A duration like `30d`, or `forever`")]


class NewAccount(Input):
    name: Text
    environment: Environment = "live"


class NewTenant(TenantView):
    key: str


class AccountsQuery(PageQuery):
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    search: Annotated[str, Meta(max_length=100, description="Part of a name")] = ""
    status: StatusName | None = None
    days: Annotated[Days, Meta(description="Add the `totals` of so many days")] | None = None
    tz: Zone = "UTC"


class ListedTenant(TenantView):
    totals: Totals | UnsetType = UNSET


class StreamLimitsChange(Input):
    rate: Annotated[str, Meta(max_length=64, description="Like `100/s`")] | UnsetType | None = UNSET
    daily: Annotated[int, Meta(ge=0, le=MAX_DAILY)] | UnsetType | None = UNSET


class LimitsChange(StreamLimitsChange):
    streams: Annotated[dict[str, StreamLimitsChange | None], Meta(max_length=1000)] = field(
        default_factory=dict
    )


class RetentionChange(Input):
    bodies: Age | UnsetType | None = UNSET
    records: Age | UnsetType | None = UNSET


class TenantChange(Input):
    """What is left out stays as it is. Null removes a limit, or returns to the settings."""

    status: Literal["active", "suspended"] | UnsetType = UNSET
    limits: LimitsChange | UnsetType = UNSET
    pool: Text | UnsetType | None = UNSET
    retention: RetentionChange | UnsetType = UNSET


class OwnedKey(KeyView):
    account: str
    account_id: str


@resource.for_operators("POST /v1/admin/accounts", "admin", 201)
async def create_account(call: OperatorCall, body: NewAccount) -> NewTenant:
    """Create an account, with a first key that has every scope."""
    async with call.services.database.transaction() as transaction:
        account, token = await tenants.open_account(transaction, body.name, body.environment)
        found = await overview.of(transaction, account)
    assert found is not None
    call.action.concerns(account)
    return NewTenant(**asdict(tenants.view(found)), key=token)


@resource.for_operators("GET /v1/admin/accounts", "viewer")
async def list_accounts(call: OperatorCall, query: AccountsQuery) -> Page[ListedTenant]:
    """List accounts, newest first."""
    rows = await overview.page(
        call.services.database,
        query.limit + 1,
        id_parameter("before", "acc", query.before),
        search=query.search,
        having=query.status,
    )
    page = Page.of(rows, query.limit, lambda row: ListedTenant(**asdict(tenants.view(row))))
    if query.days:
        _, (start, *_) = period(query.days, query.tz)
        numbers = [row.account.number for row in rows]
        tallies = await rollups.by_account(call.services.database, numbers, start)
        for listed, number in zip(page.data, numbers, strict=False):
            listed.totals = totals_of([tallies[number]])
    return page


@resource.for_operators("GET /v1/admin/accounts/<account>", "viewer")
async def read_account(call: OperatorCall, account: str) -> TenantView:
    """Read an account. The path takes its id or its name."""
    return await _view(call, await _find(call, account))


@resource.for_operators("PATCH /v1/admin/accounts/<account>", "admin")
async def change_account(call: OperatorCall, account: str, body: TenantChange) -> TenantView:
    """Change an account's limits, pool or retention, or suspend or resume it.

    The status `active` lifts a suspension, or if there is none the guard's holds.
    """
    services, found = call.services, await _find(call, account)
    call.action.detail = msgspec.to_builtins(body)
    await tenants.change(services.database, found, _change_from(body, services.settings))
    services.account_cache.forget(found.number)
    return await _view(call, found)


@resource.for_operators("DELETE /v1/admin/accounts/<account>", "admin", 204)
async def delete_account(call: OperatorCall, account: str) -> None:
    """Delete an account permanently, with its mail, its record and its suppressions.

    A large account takes minutes. If the request is cut short, repeat it.
    """
    services, found = call.services, await _find(call, account)
    await actions.save(services.database, call.action)
    await tenants.delete(services.database, data_directory(services.settings), found)
    services.account_cache.forget(found.number)


@resource.for_operators("GET /v1/admin/keys", "admin")
async def list_keys(call: OperatorCall, query: PageQuery) -> Page[OwnedKey]:
    """List the keys of every account, newest first, including revoked ones."""
    before = id_parameter("before", "key", query.before)
    rows = await api_keys.page(call.services.database, None, query.limit + 1, before)
    return Page.of(
        rows,
        query.limit,
        lambda row: OwnedKey(**key_fields(*row), account=row[0].name, account_id=row[0].ref.id),
    )


@resource.for_operators("DELETE /v1/admin/keys/<key>", "admin", 204)
async def revoke_key(call: OperatorCall, key: UUID) -> None:
    """Revoke a key, whichever account has it."""
    if not (found := await api_keys.find(call.services.database, key)):
        raise not_found("key")
    call.action.concerns(found[0])
    await api_keys.revoke(call.services.database, *found)
    call.services.account_cache.forget(found[0].number)


async def _find(call: OperatorCall, name_or_id: str) -> Account:
    if not (account := await find_tenant(call.services, name_or_id)):
        raise not_found("account")
    call.action.concerns(account)
    return account


async def _view(call: OperatorCall, account: Account) -> TenantView:
    if not (found := await overview.of(call.services.database, account)):
        raise not_found("account")
    return tenants.view(found)


def _change_from(body: TenantChange, settings: Settings) -> AccountChange:
    """Check all of a change, before any of it is made."""
    change = AccountChange(status=None if body.status is UNSET else body.status)
    if body.limits is not UNSET:
        change.limits[None] = _limits_from("limits", body.limits)
        for slug, own in body.limits.streams.items():
            own = own or StreamLimitsChange(None, None)
            change.limits[slug.strip().lower()] = _limits_from(f"limits.streams.{slug[:80]}", own)
    if body.pool is not UNSET:
        change.terms["pool"] = tenants.parse_pool("pool", body.pool, settings)
    if (retention := body.retention) is not UNSET:
        if retention.bodies is not UNSET:
            change.terms["retain_bodies"] = tenants.parse_retention(
                "retention.bodies", retention.bodies
            )
        if retention.records is not UNSET:
            change.terms["retain_records"] = tenants.parse_retention(
                "retention.records", retention.records
            )
    return change


def _limits_from(path: str, given: StreamLimitsChange) -> SendLimitChanges:
    limits: SendLimitChanges = {}
    if given.rate is not UNSET:
        limits["rate"] = tenants.parse_rate(f"{path}.rate", given.rate)
    if given.daily is not UNSET:
        limits["daily"] = given.daily
    return limits
