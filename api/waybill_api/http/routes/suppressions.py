"""Suppressions."""

import unicodedata
from contextlib import suppress
from typing import Annotated, Literal

from msgspec import Meta

from waybill_api.http.calls import Call
from waybill_api.http.errors import not_found
from waybill_api.http.paging import Page, PageQuery, id_parameter
from waybill_api.http.resource import Input, Resource, View
from waybill_api.http.routes.message_views import address_parameter
from waybill_engine.errors import ErrorType, Refusal, invalid, quoted
from waybill_engine.mail.addresses import normal_host
from waybill_engine.mail.mailboxes import MAX_MAILBOX_LENGTH
from waybill_engine.mail.pasted import pasted_address
from waybill_storage.accounts import suppressions
from waybill_storage.accounts.suppressions import Suppression
from waybill_storage.ids import show_id, show_time, time_of
from waybill_storage.ledger.entries import EVERY_STREAM, SuppressionReason

resource = Resource("suppressions")

StreamFilter = Annotated[
    str, Meta(min_length=1, max_length=64, description="A slug, or `*` for account-wide entries")
]


class SuppressionQuery(PageQuery):
    limit: Annotated[int, Meta(ge=1, le=200)] = 100
    search: Annotated[
        str, Meta(max_length=MAX_MAILBOX_LENGTH, description="Part of an address")
    ] = ""
    address: Annotated[str, Meta(max_length=MAX_MAILBOX_LENGTH)] | None = None
    reason: SuppressionReason | None = None
    stream: StreamFilter | None = None


class RemovalQuery(Input):
    stream: StreamFilter | None = None


class NewSuppression(Input):
    address: Annotated[str, Meta(max_length=MAX_MAILBOX_LENGTH)]
    reason: Annotated[str, Meta(max_length=1000, description="Kept as `detail`")] | None = None
    stream: StreamFilter | None = None


class CreatedSuppression(View):
    address: str
    reason: Literal["manual"]


class SuppressionCause(View):
    id: str
    created_at: str


class SuppressionView(View):
    id: str
    address: str
    reason: SuppressionReason
    stream: str | None
    detail: str | None
    smtp_status: str | None
    message: SuppressionCause | None
    created_at: str
    scope: Literal["account"]


@resource.route("GET /v1/suppressions", "suppressions:read", tied="streams")
async def list_suppressions(call: Call, query: SuppressionQuery) -> Page[SuppressionView]:
    """List suppressions, newest first."""
    await call.require_within_ties(_stream(query.stream), None)
    rows = await suppressions.page(
        call.services.database,
        call.account,
        query.limit + 1,
        id_parameter("before", "sup", query.before),
        search=_part_of_key(query.search),
        address=None if query.address is None else address_parameter("address", query.address),
        reason=query.reason,
        stream=_stream(query.stream),
    )
    return Page.of(rows, query.limit, view)


@resource.route("POST /v1/suppressions", "suppressions:write", 201, tied="streams")
async def create_suppression(call: Call, body: NewSuppression) -> CreatedSuppression:
    """Suppress an address in one stream, or in all. Repeating it changes nothing."""
    stream = _stream(body.stream) or EVERY_STREAM
    await call.require_within_ties(stream or None, None)
    if stream and not await call.services.account_cache.stream(call.caller.account, stream):
        problem = f"this account has no stream {quoted(stream)}"
        raise Refusal(ErrorType.UNKNOWN_STREAM, problem, field="stream")
    try:
        address = pasted_address(body.address).key
    except ValueError as error:
        raise invalid("address", f"{quoted(body.address)} is not an address: {error}") from None
    detail = (body.reason or "").strip() or None
    await suppressions.add(call.services.database, call.caller.account_ref, address, detail, stream)
    return CreatedSuppression(address, "manual")


@resource.route(
    "DELETE /v1/suppressions/<address>", "suppressions:write", 204, role="support", tied="streams"
)
async def delete_suppression(call: Call, address: str, query: RemovalQuery) -> None:
    """Remove an address's entries, unless one of them is a complaint.

    An operator can remove a complaint whose report was not authenticated.
    """
    await call.require_within_ties(_stream(query.stream), None)
    try:
        key = pasted_address(address).key
    except ValueError:
        raise not_found("suppression") from None
    database, account_ref = call.services.database, call.caller.account_ref
    found, complaints = await suppressions.remove(
        database, account_ref, key, _stream(query.stream), by_operator=call.operator is not None
    )
    if not found:
        raise not_found("suppression")
    if complaints:
        problem = f"{key} reported mail as spam, and a complaint cannot be removed."
        if complaints < len(found):
            problem += " Nothing was removed; name one of its other entries with ?stream=."
        raise Refusal(ErrorType.SUPPRESSION_PROTECTED, problem, address=key)


# An address may hold a slash, which is no longer escaped when the router sees it.
resource.blueprint.add_url_rule(
    "/v1/suppressions/<path:address>", "slashed", resource.routes[-1].serve, methods=["DELETE"]
)


def view(entry: Suppression) -> SuppressionView:
    cause = None
    if entry.message:
        cause = SuppressionCause(show_id("msg", entry.message), show_time(time_of(entry.message)))
    return SuppressionView(
        id=show_id("sup", entry.id),
        address=entry.address,
        reason=entry.reason,
        stream=entry.stream or None,
        detail=entry.detail,
        smtp_status=entry.smtp_status,
        message=cause,
        created_at=show_time(entry.created_at),
        scope="account",
    )


def _stream(text: str | None) -> str | None:
    return EVERY_STREAM if text == "*" else text and text.strip().lower()


def _part_of_key(text: str) -> str:
    """Normalise part of an address in the same way as the stored addresses, for searching."""
    with suppress(ValueError):
        return pasted_address(text).key
    local, at, domain = unicodedata.normalize("NFC", text.lower()).rpartition("@")
    if at and not domain.isascii():
        with suppress(ValueError):
            domain = normal_host(domain)
    return local + at + domain
