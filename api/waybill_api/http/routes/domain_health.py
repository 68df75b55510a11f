"""A sending domain as receivers see it: their requirements, their reports, and its DNS host."""

from datetime import date, timedelta
from typing import Annotated
from uuid import UUID

from msgspec import Meta

from waybill_api.http.calls import Call
from waybill_api.http.paging import time_parameter
from waybill_api.http.resource import Input, Resource, View
from waybill_api.http.routes.domains import find_domain
from waybill_engine.deliverability import records
from waybill_engine.deliverability.dns_hosts import find_host
from waybill_engine.deliverability.requirements import PROVIDERS, RequirementName
from waybill_storage.accounts import dmarc_reports
from waybill_storage.accounts.dmarc_reports import COUNTS, ReportedSource, SenderKind
from waybill_storage.ids import now, show_id, show_optional_time

resource = Resource("domain_health")


class RequirementView(View):
    name: RequirementName
    required_by: list[str]
    met: bool | None
    detail: str


class ProviderSummary(View):
    provider: str
    met: Annotated[bool, Meta(description="None of its requirements is known to be missed")]
    missed: list[RequirementName]
    unknown: list[RequirementName]


class HealthSummary(View):
    id: str
    name: str
    last_checked_at: str | None
    providers: list[ProviderSummary]
    requirements: list[RequirementView]


class HostView(View):
    name: str | None
    zone: str
    nameservers: list[str]
    relative_names: Annotated[dict[str, str], Meta(description="Each record's name in the zone")]


class DomainSetup(View):
    host: HostView | None
    one_click: dict[str, str] | None


class DmarcQuery(Input):
    days: Annotated[int, Meta(ge=1, le=366)] = 30
    until: Annotated[str, Meta(max_length=64, description="The last day; today in UTC")] | None = (
        None
    )
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    offset: Annotated[int, Meta(ge=0, le=1_000_000)] = 0


class DmarcDay(View):
    day: date
    sender: SenderKind
    messages: int
    aligned: int
    dkim_aligned: int
    spf_aligned: int
    quarantined: int
    rejected: int


class DmarcSource(DmarcDay):
    ip: str
    header_from: str


class DmarcSummary(View):
    address: str | None
    reports: int
    last_report_at: str | None
    malformed: int
    last_problem: str | None
    days: list[DmarcDay]
    sources: list[DmarcSource]
    has_more: bool


@resource.route("GET /v1/domains/<domain>/health", "domains:read", role="viewer", tied=True)
async def read_domain_health(call: Call, domain: UUID) -> HealthSummary:
    """Say which of the large providers' requirements for bulk mail the domain meets."""
    found = await find_domain(call, domain)
    judged = await call.services.domain_checker.requirements(call.caller.account, found)
    providers = []
    for provider in PROVIDERS:
        own = [each for each in judged if provider in each.required_by]
        missed, unknown = ([each.name for each in own if each.met is met] for met in (False, None))
        providers.append(ProviderSummary(provider, not missed, missed, unknown))
    return HealthSummary(
        show_id("dom", domain),
        found.name,
        show_optional_time(found.checked_at),
        providers,
        [RequirementView(name, list(by), met, detail) for name, by, met, detail in judged],
    )


@resource.route("GET /v1/domains/<domain>/setup", "domains:read", role="viewer", tied=True)
async def read_domain_setup(call: Call, domain: UUID) -> DomainSetup:
    """Find who serves the domain's DNS, and how its editor names each record."""
    services, found = call.services, await find_domain(call, domain)
    if not (host := await find_host(services.resolver.fresh(), found.name)):
        return DomainSetup(None, None)
    names = {
        record.name: "@" if record.name == host.zone else record.name.removesuffix(f".{host.zone}")
        for record in records.records(found, services.settings, services.keyring)
    }
    return DomainSetup(HostView(*host, names), None)


@resource.route("GET /v1/domains/<domain>/dmarc", "domains:read", role="viewer", tied=True)
async def read_dmarc_reports(call: Call, domain: UUID, query: DmarcQuery) -> DmarcSummary:
    """Show who sends as this domain, by day and source, as receivers have reported it."""
    services, found = call.services, await find_domain(call, domain)
    last = (time_parameter("until", query.until) or now()).date()
    span = max(last, date(1970, 1, 1)) - timedelta(days=query.days - 1), last
    database = services.database
    counts = await dmarc_reports.counts(database, found)
    days = await dmarc_reports.by_day(database, found, *span)
    sources = await dmarc_reports.sources(database, found, *span, query.limit + 1, query.offset)
    return DmarcSummary(
        address=records.report_address(services.settings, services.keyring, found),
        reports=counts.reports,
        last_report_at=show_optional_time(counts.last_report_at),
        malformed=counts.malformed,
        last_problem=counts.last_problem,
        days=[DmarcDay(row.day, row.sender, **_counts(row)) for row in days],
        sources=[
            DmarcSource(row.day, row.sender, **_counts(row), ip=row.ip, header_from=row.header_from)
            for row in sources[: query.limit]
        ],
        has_more=len(sources) > query.limit,
    )


def _counts(row: ReportedSource) -> dict[str, int]:
    return {name: getattr(row, name) for name in COUNTS}
