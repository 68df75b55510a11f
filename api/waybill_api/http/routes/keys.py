"""The account's API keys."""

from typing import Annotated, Any
from uuid import UUID

from msgspec import Meta

from waybill_api.http.calls import Call
from waybill_api.http.errors import not_found
from waybill_api.http.paging import Page, PageQuery, id_parameter
from waybill_api.http.resource import Input, Resource, View
from waybill_engine.accounts import keys
from waybill_storage.accounts import api_keys
from waybill_storage.accounts.accounts import Account, Environment
from waybill_storage.accounts.api_keys import Key
from waybill_storage.ids import show_id, show_optional_time, show_time

resource = Resource("keys")

Names = Annotated[list[Annotated[str, Meta(max_length=255)]], Meta(max_length=100)]


class NewKey(Input):
    name: Annotated[str, Meta(max_length=200)] = "unnamed"
    scopes: Annotated[Names, Meta(description=api_keys.WEBHOOK_SCOPES_NOTE)] | None = None
    streams: Names | None = None
    domains: Names | None = None
    expires_at: (
        Annotated[str, Meta(max_length=64, description="ISO 8601, or a duration like `90d`")] | None
    ) = None
    ses: Annotated[bool, Meta(description="Make SES credentials; `key` is then their id")] = False


class KeyView(View):
    id: str
    name: str
    environment: Environment
    scopes: list[str]
    streams: list[str] | None
    domains: list[str] | None
    hint: str
    created_at: str
    last_used_at: str | None
    expires_at: str | None
    revoked_at: str | None


class KeyWithSecret(KeyView):
    key: str
    warnings: list[str]
    secret_access_key: str | None


@resource.route("GET /v1/api-keys", "account:read", tied=True)
async def list_keys(call: Call, query: PageQuery) -> Page[KeyView]:
    """List keys, newest first, including revoked ones."""
    database, before = call.services.database, id_parameter("before", "key", query.before)
    rows = await api_keys.page(database, call.account, query.limit + 1, before, call.ties)
    return Page.of(rows, query.limit, lambda row: KeyView(**key_fields(*row)))


@resource.route("POST /v1/api-keys", "api-keys:write", 201, tied=True)
async def create_key(call: Call, body: NewKey) -> KeyWithSecret:
    """Make a key, which can do no more than the caller's. What is left out is as the caller's."""
    account, _, by = call.caller
    wanted = keys.KeyRequest(body.name, body.scopes, body.streams, body.domains, body.expires_at)
    database, keyring, secret = call.services.database, call.services.keyring, None
    if body.ses:
        key, token, secret = await keys.issue_for_ses(database, keyring, account, wanted, by)
    else:
        key, token = await keys.issue(database, account, wanted, by)
    if call.action:
        call.action.subject = show_id("key", key.id)
    return KeyWithSecret(
        **key_fields(account, key),
        key=token,
        warnings=keys.warnings_for(key),
        secret_access_key=secret,
    )


@resource.route("DELETE /v1/api-keys/<key>", "api-keys:write", 204, tied=True)
async def revoke_key(call: Call, key: UUID) -> None:
    """Revoke a key. Revoking it twice is not an error."""
    found = await api_keys.find(call.services.database, key)
    if not (found and found[0].number == call.account and call.ties.includes(found[1].ties)):
        raise not_found("key")
    await api_keys.revoke(call.services.database, *found, by=call.caller.key)
    call.services.account_cache.forget(call.account)


def key_fields(account: Account, key: Key) -> dict[str, Any]:
    return {
        "id": show_id("key", key.id),
        "name": key.name,
        "environment": account.environment,
        "scopes": key.scopes,
        "streams": key.streams,
        "domains": key.domains,
        "hint": key.hint,
        "created_at": show_time(key.created_at),
        "last_used_at": show_optional_time(key.last_used_at),
        "expires_at": show_optional_time(key.expires_at),
        "revoked_at": show_optional_time(key.revoked_at),
    }
