"""The account's API keys. Only the command line makes or revokes one."""

from waybill_api.http.paging import Page, PageQuery, id_parameter
from waybill_api.http.resource import Call, Resource, View
from waybill_storage.accounts import api_keys
from waybill_storage.accounts.accounts import Environment
from waybill_storage.accounts.api_keys import Key
from waybill_storage.ids import show_id, show_optional_time, show_time

resource = Resource("keys")


class KeyView(View):
    id: str
    name: str
    environment: Environment
    scopes: list[str]
    hint: str
    created_at: str
    last_used_at: str | None
    revoked_at: str | None


@resource.route("GET /v1/api-keys", "account:read")
async def list_keys(call: Call, query: PageQuery) -> Page[KeyView]:
    """List keys, newest first, including revoked ones."""
    before = id_parameter("before", "key", query.before)
    rows = await api_keys.page(call.services.database, call.account, query.limit + 1, before)
    return Page.of(rows, query.limit, lambda key: _view(key, call.caller.account.environment))


def _view(key: Key, environment: Environment) -> KeyView:
    return KeyView(
        id=show_id("key", key.id),
        name=key.name,
        environment=environment,
        scopes=key.scopes,
        hint=key.hint,
        created_at=show_time(key.created_at),
        last_used_at=show_optional_time(key.last_used_at),
        revoked_at=show_optional_time(key.revoked_at),
    )
