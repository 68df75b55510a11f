"""Operators' webhook endpoints, which get the account events of every account.

They are the endpoints of an account that Waybill keeps for them, so the same handlers serve them.
"""

from waybill_api.http.resource import Resource
from waybill_api.http.routes import outbox, webhooks

resource = Resource("admin_webhooks")

for _route in (*webhooks.resource.routes, *outbox.resource.routes):
    _line = f"{_route.method} {_route.path.replace('/v1/', '/v1/admin/')}"
    resource.for_operators(_line, "admin", *_route.statuses)(_route.handler)
