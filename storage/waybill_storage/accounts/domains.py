"""Sending domains and their DKIM keys."""

from datetime import datetime
from typing import Literal, NamedTuple
from uuid import UUID

import msgspec

from waybill_storage.accounts.health_document import DomainHealth
from waybill_storage.db.connection import Row, Statements
from waybill_storage.ids import show_id
from waybill_storage.ledger import events
from waybill_storage.ledger.chain import AccountRef, Detail, NewEvent, new_event

DomainStatus = Literal["pending", "verified", "failed", "disabled"]


class DkimKey(NamedTuple):
    selector: str
    public_key: str
    sealed_key: bytes


class Domain(NamedTuple):
    account: int
    id: UUID
    name: str
    status: DomainStatus
    created_at: datetime
    verified_at: datetime | None
    checked_at: datetime | None
    return_path: str
    envelope_domain: str | None
    delegation: str | None
    key_since: datetime
    stored_health: str | None
    health: DomainHealth
    key: DkimKey
    next_key: DkimKey | None  # during a rotation
    old_key: tuple[str, str] | None  # the last selector, and its public key

    @property
    def delegated_names(self) -> dict[str, str]:
        return delegated_names(self.delegation)


def delegated_names(delegation: str | None) -> dict[str, str]:
    """Return the selectors that take turns, each with its name in the operator's zone.

    There are three, so that the last key stays published while the next one is.
    """
    stem, _, zone = (delegation or "").partition(".")
    return {f"{stem}{turn}": f"{stem}{turn}.{zone}" for turn in "abc" if delegation}


COLUMNS = """
    (account, id, name, status, created_at, verified_at, checked_at, return_path, envelope_domain,
     delegation, coalesce(rotated_at, created_at), health),
    (selector, public_key, sealed_key), (next_selector, next_public_key, next_sealed_key),
    (old_selector, old_public_key)
"""


def from_row(row: Row) -> Domain:
    fields, key, next_key, old_key = row
    health = msgspec.json.decode(fields[-1] or "{}", type=DomainHealth)
    next_key = DkimKey(*next_key) if next_key[0] else None
    return Domain._make([*fields, health, DkimKey(*key), next_key, old_key if old_key[0] else None])


def event(
    account_ref: AccountRef, type: str, domain: Domain, more: Detail | None = None
) -> list[NewEvent]:
    detail = _detail(domain.id, domain.name, domain.key) | (more or {})
    return [new_event(account_ref, type, detail)]


def _detail(id: UUID, name: str, key: DkimKey) -> Detail:
    return {"domainId": show_id("dom", id), "name": name, "selector": key.selector}


async def _select(database: Statements, rest: str, *arguments: object) -> list[Domain]:
    sql = f"select {COLUMNS} from domains where account = $1 and {rest}"
    return list(map(from_row, await database.fetch(sql, *arguments)))


async def create(
    database: Statements,
    account_ref: AccountRef,
    id: UUID,
    name: str,
    key: DkimKey,
    delegation: str | None,
    return_path: str,
) -> bool:
    """Add a domain, unless the account has it already."""
    return await events.record(
        database,
        [new_event(account_ref, "domain.created", _detail(id, name, key))],
        """
        insert into domains (
            account, id, name, selector, public_key, sealed_key, delegation, return_path
        ) values ($1, $2, $3, $4, $5, $6, $7, $8) on conflict do nothing
        """,
        account_ref.number,
        id,
        name,
        *key,
        delegation,
        return_path,
    )


async def delegated(database: Statements) -> list[Domain]:
    """Return every account's domains that have a place in the operator's zone."""
    sql = f"select {COLUMNS} from domains where delegation is not null order by delegation"
    return list(map(from_row, await database.fetch(sql, seconds=120)))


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
        event(account_ref, type, domain),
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


async def set_return_path(
    database: Statements, account_ref: AccountRef, domain: Domain, label: str
) -> None:
    """Envelopes keep the old name until the new one verifies."""
    await events.record(
        database,
        event(account_ref, "domain.updated", domain, {"returnPath": f"{label}.{domain.name}"}),
        "update domains set return_path = $3 where account = $1 and id = $2 and return_path <> $3",
        account_ref.number,
        domain.id,
        label,
    )


async def start_rotation(
    database: Statements,
    account_ref: AccountRef,
    domain: Domain,
    key: DkimKey,
    delegation: str | None,
) -> None:
    """Give the domain its next key, unless its keys have changed since it was read."""
    await events.record(
        database,
        event(account_ref, "domain.rotation_started", domain._replace(key=key)),
        """
        update domains
        set next_selector = $3, next_public_key = $4, next_sealed_key = $5, delegation = $6
        where account = $1 and id = $2 and selector = $7 and next_selector is not distinct from $8
        """,
        account_ref.number,
        domain.id,
        *key,
        delegation,
        domain.key.selector,
        domain.next_key and domain.next_key.selector,
    )


async def cancel_rotation(database: Statements, account_ref: AccountRef, domain: Domain) -> None:
    await events.record(
        database,
        event(account_ref, "domain.updated", domain, {"nextSelector": None}),
        """
        update domains set (next_selector, next_public_key, next_sealed_key) = (null, null, null)
        where account = $1 and id = $2 and next_selector is not null
        """,
        account_ref.number,
        domain.id,
    )


async def finish_rotation(
    database: Statements, account_ref: AccountRef, domain: Domain, key: DkimKey
) -> None:
    """Let the next key take over, and destroy the private half of the old one."""
    old: Detail = {"oldSelector": domain.key.selector}
    await events.record(
        database,
        event(account_ref, "domain.rotated", domain._replace(key=key), old),
        """
        update domains
        set (old_selector, old_public_key, rotated_at) = (selector, public_key, now()),
            (selector, public_key, sealed_key) = (next_selector, next_public_key, next_sealed_key),
            (next_selector, next_public_key, next_sealed_key) = (null, null, null)
        where account = $1 and id = $2 and next_selector = $3 and next_public_key = $4
        """,
        account_ref.number,
        domain.id,
        *key[:2],
    )


async def delete(database: Statements, account_ref: AccountRef, domain: Domain) -> bool:
    """Delete a domain, unless a message was sent from it."""
    return await events.record(
        database,
        event(account_ref, "domain.deleted", domain),
        """
        delete from domains where account = $1 and id = $2
        and not exists (select from messages where account = $1 and domain_id = $2)
        """,
        account_ref.number,
        domain.id,
    )
