"""Sending domains and their DKIM keys."""

from datetime import datetime
from typing import Literal, NamedTuple
from uuid import UUID

from waybill_storage.db.connection import Statements
from waybill_storage.ids import show_id
from waybill_storage.ledger import events
from waybill_storage.ledger.chain import AccountRef, NewEvent, new_event

DomainStatus = Literal["pending", "verified", "failed", "disabled"]


class DkimKey(NamedTuple):
    selector: str
    public_key: str
    sealed_key: bytes


class Domain(NamedTuple):
    id: UUID
    name: str
    status: DomainStatus
    created_at: datetime
    verified_at: datetime | None
    checked_at: datetime | None
    key: DkimKey
    next_key: DkimKey | None  # during a rotation


def _event(
    account_ref: AccountRef, type: str, id: UUID, name: str, selector: str, **more: str
) -> list[NewEvent]:
    detail = {"domainId": show_id("dom", id), "name": name, "selector": selector, **more}
    return [new_event(account_ref, type, detail)]


async def _select(database: Statements, rest: str, *arguments: object) -> list[Domain]:
    rows = await database.fetch(
        f"""
        select (id, name, status, created_at, verified_at, checked_at),
               (selector, public_key, sealed_key), (next_selector, next_public_key, next_sealed_key)
        from domains where account = $1 and {rest}
        """,
        *arguments,
    )
    return [
        Domain._make([*fields, DkimKey(*key), DkimKey(*next_key) if next_key[0] else None])
        for fields, key, next_key in rows
    ]


async def create(
    database: Statements, account_ref: AccountRef, id: UUID, name: str, key: DkimKey
) -> bool:
    """Add a domain, unless the account has it already."""
    return await events.record(
        database,
        _event(account_ref, "domain.created", id, name, key.selector),
        """
        insert into domains (account, id, name, selector, public_key, sealed_key)
        values ($1, $2, $3, $4, $5, $6) on conflict do nothing
        """,
        account_ref.number,
        id,
        name,
        *key,
    )


async def by_id(database: Statements, account: int, id: UUID) -> Domain | None:
    return next(iter(await _select(database, "id = $2", account, id)), None)


async def by_name(database: Statements, account: int, name: str) -> Domain | None:
    return next(iter(await _select(database, "name = $2", account, name)), None)


async def page(
    database: Statements, account: int, limit: int, before: UUID | None, names: list[str] | None
) -> list[Domain]:
    rest = "($2::uuid is null or id < $2) and ($4::text[] is null or name = any ($4))"
    return await _select(
        database, f"{rest} order by id desc limit $3", account, before, limit, names
    )


async def set_disabled(
    database: Statements, account_ref: AccountRef, domain: Domain, disabled: bool
) -> None:
    """Disable a domain, or give it back the status of its last check."""
    type = "domain.disabled" if disabled else "domain.enabled"
    await events.record(
        database,
        _event(account_ref, type, domain.id, domain.name, domain.key.selector),
        """
        update domains
        set status = case when $3 then 'disabled' when verified_at is not null then 'verified'
                          when checked_at is not null then 'failed' else 'pending' end
        where account = $1 and id = $2 and (status = 'disabled') <> $3
        """,
        account_ref.number,
        domain.id,
        disabled,
    )


async def note_check(
    database: Statements, account_ref: AccountRef, domain: Domain, *, verified: bool
) -> None:
    """Record the result of a DNS check. It is ignored if the key has been replaced meanwhile."""
    status = "verified" if verified else "failed"
    event = _event(account_ref, f"domain.{status}", domain.id, domain.name, domain.key.selector)
    is_news = domain.checked_at is None or verified != (domain.verified_at is not None)
    await events.record(
        database,
        event if is_news else [],
        """
        update domains set checked_at = now(),
            status = case status when 'disabled' then status else $3 end,
            verified_at = case when $3 = 'verified' then coalesce(verified_at, now()) end
        where account = $1 and id = $2 and selector = $4
        """,
        account_ref.number,
        domain.id,
        status,
        domain.key.selector,
    )


async def start_rotation(
    database: Statements, account_ref: AccountRef, domain: Domain, key: DkimKey
) -> None:
    """Give the domain its next key, unless it has one."""
    await events.record(
        database,
        _event(account_ref, "domain.rotation_started", domain.id, domain.name, key.selector),
        """
        update domains set next_selector = $3, next_public_key = $4, next_sealed_key = $5
        where account = $1 and id = $2 and next_selector is null
        """,
        account_ref.number,
        domain.id,
        *key,
    )


async def finish_rotation(
    database: Statements, account_ref: AccountRef, domain: Domain, key: DkimKey
) -> None:
    """Let the next key take over, and destroy the old one."""
    old = domain.key.selector
    await events.record(
        database,
        _event(
            account_ref, "domain.rotated", domain.id, domain.name, key.selector, oldSelector=old
        ),
        """
        update domains
        set (selector, public_key, sealed_key) = (next_selector, next_public_key, next_sealed_key),
            (next_selector, next_public_key, next_sealed_key) = (null, null, null)
        where account = $1 and id = $2 and next_selector = $3
        """,
        account_ref.number,
        domain.id,
        key.selector,
    )


async def delete(database: Statements, account_ref: AccountRef, domain: Domain) -> bool:
    """Delete a domain, unless a message was sent from it."""
    return await events.record(
        database,
        _event(account_ref, "domain.deleted", domain.id, domain.name, domain.key.selector),
        """
        delete from domains where account = $1 and id = $2
        and not exists (select from messages where account = $1 and domain_id = $2)
        """,
        account_ref.number,
        domain.id,
    )
