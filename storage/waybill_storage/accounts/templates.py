"""Templates and their versions. A version is never changed."""

from datetime import datetime
from hashlib import sha256
from typing import NamedTuple
from uuid import UUID

import msgspec

from waybill_storage.db.connection import Row, Statements
from waybill_storage.db.database import Database
from waybill_storage.ids import new_id, now, parse_id, show_id
from waybill_storage.ledger import events
from waybill_storage.ledger.chain import AccountRef, Detail, NewEvent, new_event

MAX_TEMPLATES = 1000


class TemplateVariable(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    required: bool = True


class TemplateContent(NamedTuple):
    subject: str | None
    html: str | None
    text: str | None
    variables: list[TemplateVariable]


class Template(NamedTuple):
    id: UUID
    slug: str
    name: str
    latest: int
    used: bool  # mail was sent from it
    updated_at: datetime


class TemplateVersion(NamedTuple):
    number: int
    created_at: datetime
    content: TemplateContent


_COLUMNS = ", ".join(Template._fields)
_VERSION = "number, created_at, subject, html, text, variables"


def _event(
    owner: AccountRef, verb: str, template: Template, content: TemplateContent | None = None
) -> list[NewEvent]:
    detail: Detail = {
        "templateId": show_id("tpl", template.id),
        "slug": template.slug,
        "version": template.latest,
    }
    if content:
        detail["contentSha256"] = sha256(msgspec.json.encode(content)).hexdigest()
    return [new_event(owner, f"template.{verb}", detail)]


def _version_from(row: Row) -> TemplateVersion:
    number, created_at, subject, html, text, variables = row
    declared = msgspec.json.decode(variables, type=list[TemplateVariable])
    return TemplateVersion(number, created_at, TemplateContent(subject, html, text, declared))


async def find(database: Statements, account: int, slug_or_id: str) -> Template | None:
    id = parse_id("tpl", slug_or_id)
    sql = f"select {_COLUMNS} from templates where account = $1 and {'id' if id else 'slug'} = $2"
    row = await database.row(sql, account, id or slug_or_id.strip().lower())
    return Template(*row) if row else None


async def every(database: Statements, account: int) -> list[Template]:
    sql = f"select {_COLUMNS} from templates where account = $1 order by id desc"
    return [Template(*row) for row in await database.fetch(sql, account)]


async def version(
    database: Statements, account: int, template: UUID, number: int
) -> TemplateVersion | None:
    found = await versions(database, account, template, number + 1, 1)
    return found[0] if found and found[0].number == number else None


async def versions(
    database: Statements, account: int, template: UUID, before: int, limit: int
) -> list[TemplateVersion]:
    rows = await database.fetch(
        f"""
        select {_VERSION} from template_versions
        where account = $1 and template = $2 and number < $3::bigint order by number desc limit $4
        """,
        account,
        template,
        before,
        limit,
    )
    return list(map(_version_from, rows))


async def create(
    database: Database, owner: AccountRef, slug: str, name: str, content: TemplateContent
) -> Template | None:
    """Add a template at version 1, unless its slug is taken."""
    template = Template(new_id(), slug, name, 1, False, now())
    async with database.transaction() as transaction:
        if not await transaction.fetch(
            f"""
            insert into templates (account, {_COLUMNS}) values ($1, $2, $3, $4, $5, $6, $7)
            on conflict do nothing returning 1
            """,
            owner.number,
            *template,
        ):
            return None
        await _publish(transaction, owner, "created", template, content)
    return template


async def update(
    database: Database,
    owner: AccountRef,
    read: Template,
    name: str,
    content: TemplateContent | None,
) -> bool:
    """Rename it, and publish any content. Return False if it has changed since it was read."""
    changed = read._replace(name=name, latest=read.latest + bool(content), updated_at=now())
    async with database.transaction() as transaction:
        if not await transaction.fetch(
            """
            update templates set name = $4, latest = $5, updated_at = $6
            where account = $1 and id = $2 and latest = $3 returning 1
            """,
            owner.number,
            read.id,
            read.latest,
            name,
            changed.latest,
            changed.updated_at,
        ):
            return False
        if content:
            await _publish(transaction, owner, "updated", changed, content)
        else:
            await events.append(transaction, _event(owner, "updated", changed))
    return True


async def _publish(
    transaction: Statements,
    owner: AccountRef,
    verb: str,
    template: Template,
    content: TemplateContent,
) -> None:
    await events.record(
        transaction,
        _event(owner, verb, template, content),
        f"""
        insert into template_versions (account, template, {_VERSION})
        values ($1, $2, $3, $4, $5, $6, $7, $8)
        """,
        owner.number,
        template.id,
        template.latest,
        template.updated_at,
        *content[:3],
        msgspec.json.encode(content.variables).decode(),
    )


async def mark_used(database: Statements, account: int, id: UUID) -> None:
    sql = "update templates set used = true where account = $1 and id = $2 and not used"
    await database.fetch(sql, account, id)


async def delete(database: Statements, owner: AccountRef, template: Template) -> bool:
    """Delete a template, unless mail was sent from it."""
    sql = "delete from templates where account = $1 and id = $2 and not used"
    event = _event(owner, "deleted", template)
    return await events.record(database, event, sql, owner.number, template.id)
