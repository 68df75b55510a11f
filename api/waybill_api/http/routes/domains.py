"""Sending domains."""

from typing import Annotated, Literal
from uuid import UUID

from msgspec import Meta

from waybill_api.http.calls import Call
from waybill_api.http.errors import not_found
from waybill_api.http.paging import Page, PageQuery, id_parameter
from waybill_api.http.resource import Input, Resource, View
from waybill_engine.accounts import domains as sending
from waybill_engine.accounts.domains import KeyChoice
from waybill_engine.deliverability.records import DomainRecord, records
from waybill_engine.deliverability.verdict import sends_until
from waybill_engine.errors import ErrorType, Refusal, invalid
from waybill_engine.mail.addresses import normal_domain
from waybill_storage.accounts import domains
from waybill_storage.accounts.domains import Domain, DomainStatus
from waybill_storage.accounts.health_document import Importance, RecordCheck, RecordKind
from waybill_storage.ids import show_id, show_optional_time, show_time
from waybill_storage.messages import rollups

resource = Resource("domains")

MAX_NAME_LENGTH = 230  # leaves room for the selector within the 253 characters of a DNS name

Label = Annotated[str, Meta(max_length=255, description="What comes before the domain's name")]


class DkimChoice(Input):
    """Give `selector` and `privateKey` to import a key, or `delegated` alone."""

    selector: Annotated[str, Meta(max_length=255)] | None = None
    private_key: Annotated[str, Meta(max_length=20_000)] | None = None
    delegated: bool = False


class NewDomain(Input):
    name: Annotated[str, Meta(max_length=255)]
    dkim: DkimChoice | None = None
    return_path: Label = "bounces"


class DomainChange(Input):
    disabled: bool | None = None
    return_path: Label | None = None


class DnsRecord(View, omit_defaults=True):
    name: str
    type: Literal["TXT", "CNAME"]
    value: str
    chunks: list[str]
    required: bool
    importance: Importance
    purpose: RecordKind
    description: str
    warning: str | None = None
    provisional: Annotated[bool, Meta(description="Not merged with what DNS has")] = False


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
    envelope_domain: Annotated[str, Meta(description="What the return path ends in now")]
    lost: Annotated[list[str], Meta(description="Records that once worked, and no longer do")]
    sends_until: Annotated[str, Meta(description="The end of its grace period")] | None
    checks: list[RecordCheck]


class Verification(View):
    id: str
    name: str
    status: Literal["verified", "failed", "pending"]
    verified: bool
    checks: list[RecordCheck]
    sends_until: str | None


@resource.route("POST /v1/domains", "domains:write", 201)
async def create_domain(call: Call, body: NewDomain) -> DomainView:
    """Add a domain, and get the DNS records to publish."""
    try:
        name = normal_domain(body.name)
    except ValueError as error:
        raise invalid("name", str(error)) from None
    if len(name) > MAX_NAME_LENGTH:
        raise invalid("name", f"must be at most {MAX_NAME_LENGTH} characters")
    services, return_path = call.services, _return_path(name, body.return_path)
    choice = await _key_choice(call, name, body.dkim, "dkim.") if body.dkim else KeyChoice()
    domain = await sending.create(
        services.database, services.keyring, call.caller.account_ref, name, choice, return_path
    )
    if domain is None:
        raise Refusal(ErrorType.CONFLICT, f"this account already has {name}", field="name")
    return _view(call, await services.domain_checker.first_look(call.caller.account, domain), {})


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
    found = await find_domain(call, domain)
    return _view(call, found, await rollups.sent_by_domain(call.services.database, call.account))


@resource.route("PATCH /v1/domains/<domain>", "domains:write", tied=True)
async def change_domain(call: Call, domain: UUID, body: DomainChange) -> DomainView:
    """Disable or enable a domain, or name its return path. A disabled one takes no more mail."""
    services, found = call.services, await _to_change(call, domain)
    owner = call.caller.account_ref
    if body.return_path is not None:
        label = _return_path(found.name, body.return_path)
        await domains.set_return_path(services.database, owner, found, label)
    if body.disabled is not None:
        await domains.set_disabled(services.database, owner, found, body.disabled)
    services.account_cache.forget(call.account)
    return await read_domain(call, domain)


@resource.route("POST /v1/domains/<domain>/verify", "domains:write", tied=True)
async def verify_domain(call: Call, domain: UUID) -> Verification:
    """Check the domain's DNS records. Only DKIM must pass. This can complete a key rotation."""
    services, found = call.services, await _to_change(call, domain)
    checks = await services.domain_checker.check(call.caller.account, found)
    services.account_cache.forget(call.account)
    found, key = await find_domain(call, domain), checks[0]
    verified = key.works if key.conclusive else found.verified_at is not None
    is_unknown = not key.conclusive and found.checked_at is None
    return Verification(
        id=show_id("dom", domain),
        name=found.name,
        status="verified" if verified else "pending" if is_unknown else "failed",
        verified=verified,
        checks=checks,
        sends_until=_sends_until(call, found),
    )


@resource.route("POST /v1/domains/<domain>/dkim", "domains:write", tied=True)
async def change_key(call: Call, domain: UUID, body: DkimChoice) -> DomainView:
    """Move to an imported or a delegated key. The old one signs until the new record verifies."""
    services, found = call.services, await _to_change(call, domain)
    choice = await _key_choice(call, found.name, body, "")
    if choice == KeyChoice():
        raise invalid(None, "give selector and privateKey, or delegated")
    owner = call.caller.account_ref
    await sending.change_key(services.database, services.keyring, owner, found, choice)
    return await read_domain(call, domain)


@resource.route("POST /v1/domains/<domain>/rotate", "domains:write", tied=True)
async def rotate_key(call: Call, domain: UUID) -> DomainView:
    """Make a new DKIM key. The old one signs until the new record verifies."""
    services, found = call.services, await _to_change(call, domain)
    await sending.rotate(services.database, services.keyring, call.caller.account_ref, found)
    return await read_domain(call, domain)


@resource.route("DELETE /v1/domains/<domain>/next-key", "domains:write", tied=True)
async def cancel_rotation(call: Call, domain: UUID) -> DomainView:
    """Drop the next key of a rotation that is in progress."""
    found = await _to_change(call, domain)
    await domains.cancel_rotation(call.services.database, call.caller.account_ref, found)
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


async def find_domain(call: Call, id: UUID) -> Domain:
    domain = await domains.by_id(call.services.database, call.account, id)
    if domain is None:
        raise not_found("domain")
    return domain


async def _to_change(call: Call, id: UUID) -> Domain:
    """A change to a domain reaches every stream."""
    domain = await find_domain(call, id)
    await call.require_within_ties(None, id)
    return domain


def _view(call: Call, domain: Domain, sent: dict[UUID, int]) -> DomainView:
    services = call.services
    return DomainView(
        id=show_id("dom", domain.id),
        name=domain.name,
        status=domain.status,
        selector=domain.key.selector,
        messages_sent=sent.get(domain.id, 0),
        created_at=show_time(domain.created_at),
        verified_at=show_optional_time(domain.verified_at),
        last_checked_at=show_optional_time(domain.checked_at),
        records=list(map(_record, records(domain, services.settings, services.keyring))),
        envelope_domain=str(domain.envelope_domain or services.settings.bounce_domain),
        lost=sorted(domain.health.lost),
        sends_until=_sends_until(call, domain),
        checks=domain.health.checks,
    )


def _sends_until(call: Call, domain: Domain) -> str | None:
    until = sends_until(domain.health.lost, call.services.settings.domains.grace)
    return show_optional_time(until if domain.status == "verified" else None)


def _record(record: DomainRecord) -> DnsRecord:
    value = str(record.value)
    return DnsRecord(
        name=record.name,
        type=record.type,
        value=value,
        chunks=[value[n : n + 255] for n in range(0, len(value), 255)],
        required=record.importance == "required",
        importance=record.importance,
        purpose=record.kind,
        description=record.description,
        warning=record.warning,
        provisional=record.provisional,
    )


def _return_path(domain: str, text: str) -> str:
    label = sending.label_under(domain, "returnPath", text)
    if "_" in label:
        raise invalid("returnPath", "cannot have an underscore, because it is part of an address")
    return label


async def _key_choice(call: Call, domain: str, given: DkimChoice, prefix: str) -> KeyChoice:
    if given.selector is None and given.private_key is None:
        zone = call.services.settings.domains.dkim_zone
        return sending.delegated(zone, f"{prefix}delegated") if given.delegated else KeyChoice()
    if given.delegated:
        raise invalid(f"{prefix}delegated", "cannot be combined with an imported key")
    if given.selector is None or given.private_key is None:
        missing = "selector" if given.selector is None else "privateKey"
        raise invalid(prefix + missing, "is required to import a key")
    return await sending.imported(call.account, domain, given.selector, given.private_key, prefix)
