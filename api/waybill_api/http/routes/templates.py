"""Templates, their versions and their preview."""

import re
from functools import partial
from typing import Annotated, Any

from msgspec import UNSET, Meta, UnsetType
from msgspec.structs import asdict

from waybill_api.http.calls import Call
from waybill_api.http.errors import not_found
from waybill_api.http.resource import Input, Resource, View
from waybill_engine.concurrency.workers import in_thread, share_of
from waybill_engine.errors import ErrorType, Refusal, checked_name, invalid
from waybill_engine.intake.drafting import variables_size
from waybill_engine.intake.request import VersionNumber
from waybill_engine.templates.compiled import UNSUBSCRIBE_URL, CompiledTemplate
from waybill_storage.accounts import templates
from waybill_storage.accounts.templates import (
    MAX_TEMPLATES,
    Template,
    TemplateContent,
    TemplateVariable,
    TemplateVersion,
)
from waybill_storage.ids import parse_id, show_id, show_time, time_of

resource = Resource("templates")

PAGE_SIZE = 16 << 20  # a page of templates ends once it has this much content

Subject = Annotated[str, Meta(max_length=2000)]
Source = Annotated[str, Meta(max_length=500_000)]
Declared = Annotated[list[TemplateVariable], Meta(max_length=200)]

_SLUG = re.compile(r"[a-z0-9][a-z0-9_.-]*")
_CLIPPED_BYTES = 102_000


class TemplateDraft(Input, kw_only=True):
    subject: Subject | None = None
    html: Source | None = None
    text: Source | None = None
    variables: Declared | None = None


class NewTemplate(TemplateDraft):
    slug: Annotated[str, Meta(max_length=64)]
    name: Annotated[str, Meta(max_length=255)]


class DraftPreviewRequest(TemplateDraft):
    values: Annotated[dict[str, Any], Meta(description="As a send's `variables`")] | None = None


class TemplateChange(Input):
    """Any content publishes a new version. What is left out is kept, and null removes a part."""

    name: Annotated[str, Meta(max_length=255)] | UnsetType = UNSET
    subject: Subject | UnsetType | None = UNSET
    html: Source | UnsetType | None = UNSET
    text: Source | UnsetType | None = UNSET
    variables: Declared | UnsetType = UNSET
    based_on: Annotated[VersionNumber, Meta(description="The version that was edited")] | None = (
        None
    )


class PreviewRequest(Input):
    version: VersionNumber | None = None
    variables: dict[str, Any] | None = None


class TemplatesQuery(Input):
    before: Annotated[str, Meta(description="The `nextCursor` of the previous page")] | None = None


class VersionsQuery(Input):
    before: VersionNumber | None = None
    limit: Annotated[int, Meta(ge=1, le=20)] = 20


class VersionView(View):
    version: int
    subject: str | None
    html: str | None
    text: str | None
    variables: list[TemplateVariable]
    published_at: str
    created_at: str


class TemplateView(View):
    id: str
    slug: str
    name: str
    created_at: str
    updated_at: str
    latest_version: VersionView | None


class TemplateList(View):
    data: list[TemplateView]
    next_cursor: str | None


class VersionList(View):
    data: list[VersionView]
    has_more: bool


class LintFinding(View):
    check: str
    severity: str
    message: str


class Lint(View):
    blocked: bool
    findings: list[LintFinding]


class DraftPreview(View):
    subject: str | None
    html: str | None
    text: str | None
    lint: Lint


class Preview(DraftPreview):
    version: int
    variables: list[TemplateVariable]


@resource.route("POST /v1/templates", "templates:write", 201)
async def create_template(call: Call, body: NewTemplate) -> TemplateView:
    """Add a template, and publish its version 1."""
    database, slug = call.services.database, body.slug.strip().lower()
    if not _SLUG.fullmatch(slug) or parse_id("tpl", slug):
        raise invalid(
            "slug", "must be letters, digits, . - and _, and start with a letter or digit"
        )
    name = checked_name(body.name, "name")
    content = await _checked(call, body.subject, body.html, body.text, body.variables or [])
    if len(await templates.every(database, call.account)) >= MAX_TEMPLATES:
        raise Refusal(ErrorType.TEMPLATE_LIMIT, f"An account may have {MAX_TEMPLATES} templates.")
    if not (made := await templates.create(database, call.caller.account_ref, slug, name, content)):
        raise Refusal(ErrorType.SLUG_TAKEN, f"this account already has {slug}", field="slug")
    return await _view(call, made)


@resource.route("GET /v1/templates", "templates:read", tied=True)
async def list_templates(call: Call, query: TemplatesQuery) -> TemplateList:
    """List templates, newest first, each with its latest version."""
    before = (await _find(call, query.before)).id if query.before else None
    views: list[TemplateView] = []
    size = 0
    for template in await templates.every(call.services.database, call.account):
        if size > PAGE_SIZE:
            return TemplateList(views, views[-1].id)
        if before is None or template.id < before:
            views.append(view := await _view(call, template))
            latest = view.latest_version
            size += len(latest.html or "") + len(latest.text or "") if latest else 0
    return TemplateList(views, None)


@resource.route("GET /v1/templates/<template>", "templates:read", tied=True)
async def read_template(call: Call, template: str) -> TemplateView:
    """Read a template. The path takes its id or its slug."""
    return await _view(call, await _find(call, template))


@resource.route("GET /v1/templates/<template>/versions", "templates:read", tied=True)
async def list_versions(call: Call, template: str, query: VersionsQuery) -> VersionList:
    """List a template's versions, newest first."""
    found = await _find(call, template)
    before = query.before or found.latest + 1
    rows = await templates.versions(
        call.services.database, call.account, found.id, before, query.limit
    )
    return VersionList(list(map(_version_view, rows)), bool(rows) and rows[-1].number > 1)


@resource.route("PATCH /v1/templates/<template>", "templates:write")
async def change_template(call: Call, template: str, body: TemplateChange) -> TemplateView:
    """Rename a template, or publish a new version of it."""
    services = call.services
    given = {part: getattr(body, part) for part in TemplateContent._fields}
    changes = {part: value for part, value in given.items() if value is not UNSET}
    while True:  # a round is lost only to another version, on which this one must build
        found, content = await _find(call, template), None
        name = found.name if body.name is UNSET else checked_name(body.name, "name")
        latest = await templates.version(services.database, call.account, found.id, found.latest)
        if changes and latest:
            content = await _checked(call, *latest.content._replace(**changes))
            if body.based_on and content == latest.content:  # such as a retry
                content = None
            elif body.based_on and body.based_on != found.latest:
                problem = f"Version {found.latest} was published meanwhile."
                raise Refusal(ErrorType.CONFLICT, problem, field="basedOn")
        if await templates.update(services.database, call.caller.account_ref, found, name, content):
            services.account_cache.forget(call.account)
            return await read_template(call, template)


@resource.route(
    "POST /v1/templates/<template>/preview", "templates:read", role="support", tied=True
)
async def preview_template(call: Call, template: str, body: PreviewRequest) -> Preview:
    """Render a template as a send would, and send nothing."""
    await _find(call, template)
    loaded = await call.services.intake.templates.load(call.caller.account, template, body.version)
    rendered = await _render(call, loaded.compiled, body.variables or {})
    return Preview(**asdict(rendered), version=loaded.version, variables=loaded.content.variables)


@resource.route("POST /v1/template-previews", "templates:read", role="support", tied=True)
async def preview_draft(call: Call, body: DraftPreviewRequest) -> DraftPreview:
    """Check and render a template that is not saved."""
    content = TemplateContent(body.subject, body.html, body.text, body.variables or [])
    return await _render(call, await _compile(call, content), body.values or {})


async def _render(call: Call, compiled: CompiledTemplate, values: dict[str, Any]) -> DraftPreview:
    variables_size(values)
    link = f"{call.services.settings.public_url or 'https://example.com'}/u/preview"
    fill = partial(compiled.fill, values | {UNSUBSCRIBE_URL: link})
    filled = await in_thread(share_of(call.account, bulk=True), fill)
    findings = []
    if not filled.subject:
        findings.append(LintFinding("subject", "warn", "It has no subject."))
    if len((filled.html or "").encode()) > _CLIPPED_BYTES:
        findings.append(LintFinding("size", "warn", "Gmail clips HTML of more than 102 KB."))
    if compiled.needs_link and not call.services.settings.public_url:
        problem = f"{UNSUBSCRIBE_URL} needs the server's setting public_url."
        findings.append(LintFinding("unsubscribe", "block", problem))
    lint = Lint(any(each.severity == "block" for each in findings), findings)
    return DraftPreview(*filled, lint)


@resource.route("DELETE /v1/templates/<template>", "templates:write", 204)
async def delete_template(call: Call, template: str) -> None:
    """Delete a template from which nothing was sent."""
    found = await _find(call, template)
    if not await templates.delete(call.services.database, call.caller.account_ref, found):
        problem = f"Mail was sent from {found.slug}, so its record needs it."
        raise Refusal(ErrorType.TEMPLATE_IN_USE, problem)
    call.services.account_cache.forget(call.account)


async def _checked(call: Call, *parts: Any) -> TemplateContent:
    content = TemplateContent(*parts)
    await _compile(call, content)
    return content


async def _compile(call: Call, content: TemplateContent) -> CompiledTemplate:
    return await in_thread(share_of(call.account, bulk=True), partial(CompiledTemplate, content))


async def _find(call: Call, name: str) -> Template:
    found = name.isprintable() and await templates.find(call.services.database, call.account, name)
    if not found:
        raise not_found("template")
    return found


async def _view(call: Call, template: Template) -> TemplateView:
    database = call.services.database
    latest = await templates.version(database, call.account, template.id, template.latest)
    return TemplateView(
        id=show_id("tpl", template.id),
        slug=template.slug,
        name=template.name,
        created_at=show_time(time_of(template.id)),
        updated_at=show_time(template.updated_at),
        latest_version=latest and _version_view(latest),
    )


def _version_view(version: TemplateVersion) -> VersionView:
    at = show_time(version.created_at)
    return VersionView(version.number, *version.content, at, at)
