"""Webhook endpoints."""

from typing import Annotated
from uuid import UUID

from msgspec import Meta
from msgspec.structs import asdict

from waybill_api.http.calls import Call
from waybill_api.http.errors import not_found
from waybill_api.http.paging import Page, PageQuery, id_parameter
from waybill_api.http.resource import Input, Resource, View
from waybill_engine.errors import ErrorType, Refusal, invalid, quoted
from waybill_engine.webhooks import formats
from waybill_engine.webhooks.payloads import ACCOUNT_EVENTS, EVENT_TYPES, MESSAGE_EVENTS
from waybill_engine.webhooks.signing import new_secret
from waybill_engine.webhooks.targets import Forbidden, Target
from waybill_storage.accounts import accounts
from waybill_storage.ids import new_id, show_id, show_optional_time, show_time, time_of
from waybill_storage.webhooks import deliveries, endpoints
from waybill_storage.webhooks.endpoints import EndpointStatus, WebhookEndpoint, WebhookFormat

resource = Resource("webhooks")

Url = Annotated[str, Meta(max_length=2000)]
Types = Annotated[list[str], Meta(max_length=100)]


class NewWebhook(Input):
    url: Url
    event_types: Types | None = None
    format: WebhookFormat = "waybill"


class WebhookChange(Input):
    url: Url | None = None
    event_types: Types | None = None
    status: EndpointStatus | None = None


class WebhookView(View):
    id: str
    url: str
    event_types: list[str]
    format: WebhookFormat
    streams: list[str] | None
    domains: list[str] | None
    status: EndpointStatus
    failing_since: str | None
    created_at: str


class WebhookWithBacklog(WebhookView):
    waiting: Annotated[int, Meta(description="Deliveries that disabling it would expire")]


class EventTypes(View):
    message: list[str]
    account: list[str]
    formats: Annotated[dict[str, list[str]], Meta(description="Those that other formats have")]


class WebhookWithSecret(WebhookView):
    signing_secret: str
    verification_key: Annotated[str, Meta(description="For the format `sendgrid`")] | None


@resource.route("POST /v1/webhooks", "webhooks:write", 201, tied=True)
async def create_webhook(call: Call, body: NewWebhook) -> WebhookWithSecret:
    """Add an endpoint. With no `eventTypes` it gets every message event.

    Message events reveal recipients, subjects and SMTP transcripts. An endpoint keeps the ties of
    the key that adds it. An operator's gets account events instead, from every account.
    """
    for_all = call.caller.account.name == accounts.OPERATORS and call.operator is not None
    streams, domains = call.ties
    blank = WebhookEndpoint(
        new_id(), "", [], "active", b"", streams=streams, domains=domains, all_accounts=for_all
    )._replace(format=body.format)
    if for_all and body.format != "waybill":
        raise invalid("format", "other providers' formats have no account events")
    types, url = _subscribed(blank, body.event_types), await _checked_url(call, body.url)
    secret, encrypted = new_secret(call.services.keyring, blank.id)
    endpoint = blank._replace(url=url, types=types, sealed_secret=encrypted)
    if not await endpoints.create(call.services.database, call.caller.account_ref, endpoint):
        raise Refusal(
            ErrorType.WEBHOOK_LIMIT, f"An account may have {endpoints.MAX_ENDPOINTS} webhooks."
        )
    return _with_secret(endpoint, secret)


@resource.route("GET /v1/webhooks", "webhooks:read", tied=True)
async def list_webhooks(call: Call, query: PageQuery) -> Page[WebhookView]:
    """List endpoints, newest first."""
    before = id_parameter("before", "whk", query.before)
    rows = await endpoints.page(
        call.services.database, call.account, query.limit + 1, before, call.ties
    )
    return Page.of(rows, query.limit, _view)


@resource.route("GET /v1/webhooks/<webhook>", "webhooks:read", tied=True)
async def read_webhook(call: Call, webhook: UUID) -> WebhookWithBacklog:
    """Read one endpoint."""
    view = _view(await find_endpoint(call, webhook))
    waiting = await deliveries.waiting(call.services.database, webhook)
    return WebhookWithBacklog(**asdict(view), waiting=waiting)


@resource.route("GET /v1/webhooks/event-types", "webhooks:read", tied=True)
async def list_event_types(call: Call) -> EventTypes:
    """List the events that an endpoint can subscribe to."""
    others = [type for type in EVENT_TYPES if type not in MESSAGE_EVENTS]
    by_format = {str(name): list(types) for name, types in formats.EVENTS_OF.items()}
    return EventTypes(MESSAGE_EVENTS, others, by_format)


@resource.route("PATCH /v1/webhooks/<webhook>", "webhooks:write", tied=True)
async def change_webhook(call: Call, webhook: UUID, body: WebhookChange) -> WebhookView:
    """Change an endpoint's URL, event types or status."""
    read = await find_endpoint(call, webhook)
    types = None if body.event_types is None else _subscribed(read, body.event_types)
    url = None if body.url is None else await _checked_url(call, body.url)
    while True:  # a round is lost only to another change, which this one must not undo
        changed = read._replace(
            types=types or read.types, url=url or read.url, status=body.status or read.status
        )
        written = await endpoints.update(
            call.services.database, call.caller.account_ref, read, changed
        )
        read = await find_endpoint(call, webhook)
        if written:
            return _view(read)


@resource.route("POST /v1/webhooks/<webhook>/rotate-secret", "webhooks:write", tied=True)
async def rotate_webhook_secret(call: Call, webhook: UUID) -> WebhookWithSecret:
    """Make a new secret. For one day, calls are signed with both the old and the new secret."""
    secret, encrypted = new_secret(call.services.keyring, webhook)
    await endpoints.rotate(call.services.database, call.caller.account_ref, webhook, encrypted)
    return _with_secret(await find_endpoint(call, webhook), secret)


@resource.route("DELETE /v1/webhooks/<webhook>", "webhooks:write", 204, tied=True)
async def delete_webhook(call: Call, webhook: UUID) -> None:
    """Delete an endpoint. Its pending deliveries expire."""
    if not await endpoints.delete(call.services.database, call.caller.account_ref, webhook):
        raise not_found("webhook")


async def find_endpoint(call: Call, id: UUID) -> WebhookEndpoint:
    endpoint = await endpoints.get(call.services.database, call.account, id)
    if endpoint is None or not call.ties.includes(endpoint.ties):
        raise not_found("webhook")
    return endpoint


def known_types(name: str, given: list[str] | None) -> list[str]:
    types = [type.strip().lower() for type in given or ()]
    for type in types:
        if type not in EVENT_TYPES:
            raise invalid(name, f"{quoted(type)} is not one of {', '.join(EVENT_TYPES)}")
    return list(dict.fromkeys(types))


def _subscribed(endpoint: WebhookEndpoint, given: list[str] | None) -> list[str]:
    usual = ACCOUNT_EVENTS if endpoint.all_accounts else MESSAGE_EVENTS
    if names := formats.EVENTS_OF.get(endpoint.format):
        usual = list(names)
    types = known_types("eventTypes", given) or usual
    if other := next((type for type in types if type not in usual), None):
        if names:
            raise invalid("eventTypes", f"this format has only {', '.join(names)}")
        if endpoint.all_accounts:
            raise invalid("eventTypes", f"an operator's endpoint takes account events, not {other}")
        if endpoint.ties:
            problem = f"{other} is about the whole account, and this endpoint is tied to a part"
            raise Refusal(ErrorType.FORBIDDEN, problem, field="eventTypes")
    return types


async def _checked_url(call: Call, url: str) -> str:
    """Accept a host name that does not resolve yet, since every call checks the address again."""
    services = call.services
    try:
        target = Target.parse(url.strip())
        await target.addresses(services.resolver, services.settings.webhooks.allow_networks)
    except (ValueError, Forbidden) as error:
        raise invalid("url", f"cannot be called: {error}") from None
    return url.strip()


def _view(endpoint: WebhookEndpoint) -> WebhookView:
    return WebhookView(
        id=show_id("whk", endpoint.id),
        url=endpoint.url,
        event_types=endpoint.types,
        format=endpoint.format,
        streams=endpoint.streams,
        domains=endpoint.domains,
        status=endpoint.status,
        failing_since=show_optional_time(endpoint.failing_since),
        created_at=show_time(time_of(endpoint.id)),
    )


def _with_secret(endpoint: WebhookEndpoint, secret: str) -> WebhookWithSecret:
    key = formats.verification_key(secret) if endpoint.format == "sendgrid" else None
    return WebhookWithSecret(**asdict(_view(endpoint)), signing_secret=secret, verification_key=key)
