"""Sending domains."""

from typing import Annotated, Literal
from uuid import UUID

from msgspec import Meta

from waybill_api.http.calls import Call
from waybill_api.http.errors import not_found
from waybill_api.http.paging import Page, PageQuery, id_parameter
from waybill_api.http.resource import Input, Resource, View
from waybill_engine.accounts import domains as sending
from waybill_engine.errors import ErrorType, Refusal, invalid
from waybill_engine.mail.addresses import normal_domain
from waybill_storage.accounts import domains
from waybill_storage.accounts.domains import Domain, DomainStatus
from waybill_storage.ids import show_id, show_optional_time, show_time
from waybill_storage.messages import rollups

resource = Resource("domains")

MAX_NAME_LENGTH = 230  # leaves room for the selector within the 253 characters of a DNS name

_PURPOSES = {
    "dkim": "DKIM: lets receivers check our signature. Nothing is sent until this verifies.",
    "spf": "SPF: names this server as a sender for the domain.",
    "dmarc": "DMARC: the large mailbox providers demand a policy from bulk senders.",
}
_UPCOMING = "DKIM: the next key, which takes over once this verifies. Keep the old record too."


class NewDomain(Input):
    name: Annotated[str, Meta(max_length=255)]


class DomainChange(Input):
    disabled: bool


class DnsRecord(View, omit_defaults=True):
    name: str
    type: Literal["TXT"]
    value: str
    chunks: list[str]
    required: bool
    purpose: str
    warning: str | None = None


class DomainView(View):
    id: str
    name: str
    status: DomainStatus
    selector: str
    messages_sent: int
    created_at: str
    verified_at: str | None
    last_checked_at: str | None
    records: list[DnsRecord]


class RecordCheck(View):
    record: sending.RecordKind
    name: str
    required: bool
    importance: Literal["required", "recommended"]
    status: Literal["pass", "fail", "not_found"]
    detail: str


class Verification(View):
    id: str
    name: str
    status: Literal["verified", "failed"]
    verified: bool
    checks: list[RecordCheck]


@resource.route("POST /v1/domains", "domains:write", 201)
async def create_domain(call: Call, body: NewDomain) -> DomainView:
    """Add a domain, and get the DNS records to publish."""
    try:
        name = normal_domain(body.name)
    except ValueError as error:
        raise invalid("name", str(error)) from None
    if len(name) > MAX_NAME_LENGTH:
        raise invalid("name", f"must be at most {MAX_NAME_LENGTH} characters")
    services = call.services
    domain = await sending.create(
        services.database, services.keyring, call.caller.account_ref, name
    )
    if domain is None:
        raise Refusal(ErrorType.CONFLICT, f"this account already has {name}", field="name")
    return _view(call, domain, {})


@resource.route("GET /v1/domains", "domains:read", role="viewer", tied=True)
async def list_domains(call: Call, query: PageQuery) -> Page[DomainView]:
    """List domains, newest first."""
    database, before = call.services.database, id_parameter("before", "dom", query.before)
    rows = await domains.page(database, call.account, query.limit + 1, before, call.ties.domains)
    sent = await rollups.sent_by_domain(database, call.account)
    return Page.of(rows, query.limit, lambda domain: _view(call, domain, sent))


@resource.route("GET /v1/domains/<domain>", "domains:read", role="viewer", tied=True)
async def read_domain(call: Call, domain: UUID) -> DomainView:
    """Read one domain."""
    found = await _find(call, domain)
    return _view(call, found, await rollups.sent_by_domain(call.services.database, call.account))


@resource.route("PATCH /v1/domains/<domain>", "domains:write", tied=True)
async def change_domain(call: Call, domain: UUID, body: DomainChange) -> DomainView:
    """Disable a domain, so that no more mail is accepted from it, or enable it again."""
    services, found = call.services, await _to_change(call, domain)
    await domains.set_disabled(services.database, call.caller.account_ref, found, body.disabled)
    services.account_cache.forget(call.account)
    return await read_domain(call, domain)


@resource.route("POST /v1/domains/<domain>/verify", "domains:write", tied=True)
async def verify_domain(call: Call, domain: UUID) -> Verification:
    """Check the domain's DNS records. Only DKIM must pass. This can complete a key rotation."""
    services, found = call.services, await _to_change(call, domain)
    verified, checks = await sending.verify(
        services.database,
        services.resolver,
        call.caller.account_ref,
        found,
        services.settings.hostname,
    )
    services.account_cache.forget(call.account)
    status: Literal["verified", "failed"] = "verified" if verified else "failed"
    return Verification(
        show_id("dom", domain), found.name, status, verified, [_check(check) for check in checks]
    )


@resource.route("POST /v1/domains/<domain>/rotate", "domains:write", tied=True)
async def rotate_key(call: Call, domain: UUID) -> DomainView:
    """Make a new DKIM key. The old one signs until the new record verifies."""
    services, found = call.services, await _to_change(call, domain)
    await sending.rotate(services.database, services.keyring, call.caller.account_ref, found)
    return await read_domain(call, domain)


@resource.route("DELETE /v1/domains/<domain>", "domains:write", 204, tied=True)
async def delete_domain(call: Call, domain: UUID) -> None:
    """Delete a domain from which nothing was sent."""
    found = await _to_change(call, domain)
    if not await domains.delete(call.services.database, call.caller.account_ref, found):
        raise Refusal(
            ErrorType.DOMAIN_IN_USE,
            f"Messages were sent from {found.name}, so it cannot be deleted. Disable it instead.",
        )
    call.services.account_cache.forget(call.account)


async def _find(call: Call, id: UUID) -> Domain:
    domain = await domains.by_id(call.services.database, call.account, id)
    if domain is None:
        raise not_found("domain")
    return domain


async def _to_change(call: Call, id: UUID) -> Domain:
    """A change to a domain reaches every stream."""
    domain = await _find(call, id)
    await call.require_within_ties(None, id)
    return domain


def _view(call: Call, domain: Domain, sent: dict[UUID, int]) -> DomainView:
    return DomainView(
        id=show_id("dom", domain.id),
        name=domain.name,
        status=domain.status,
        selector=domain.key.selector,
        messages_sent=sent.get(domain.id, 0),
        created_at=show_time(domain.created_at),
        verified_at=show_optional_time(domain.verified_at),
        last_checked_at=show_optional_time(domain.checked_at),
        records=[_record(r) for r in sending.records(domain, call.services.settings.hostname)],
    )


def _record(record: sending.DomainRecord) -> DnsRecord:
    merge = (
        f"If one {record.kind.upper()} record exists already, change that one. "
        "With two records, neither is valid."
    )
    return DnsRecord(
        name=record.name,
        type="TXT",
        value=record.value,
        chunks=[record.value[n : n + 255] for n in range(0, len(record.value), 255)],
        required=record.required,
        purpose=_UPCOMING if record.upcoming else _PURPOSES[record.kind],
        warning=None if record.kind == "dkim" else merge,
    )


def _check(check: sending.DomainCheck) -> RecordCheck:
    required = check.record.required
    return RecordCheck(
        record=check.record.kind,
        name=check.record.name,
        required=required,
        importance="required" if required else "recommended",
        status=check.status,
        detail=check.detail,
    )
