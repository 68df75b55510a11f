"""Webhook endpoints."""

from collections.abc import Collection
from datetime import datetime
from typing import Literal, NamedTuple
from urllib.parse import urlsplit
from uuid import UUID

from waybill_storage.db.connection import Statements
from waybill_storage.db.database import Arguments
from waybill_storage.ids import show_id
from waybill_storage.ledger import events
from waybill_storage.ledger.chain import AccountRef, Detail, NewEvent, new_event
from waybill_storage.messages.ties import UNTIED, Ties

MAX_ENDPOINTS = 20  # for each account

EndpointStatus = Literal["active", "disabled"]
WebhookFormat = Literal["waybill", "resend", "sendgrid"]
DisableReason = Literal["failing", "gone"]


class WebhookEndpoint(NamedTuple):
    id: UUID
    url: str
    types: list[str]
    status: EndpointStatus
    sealed_secret: bytes
    sealed_old_secret: bytes | None = None
    rotated_at: datetime | None = None
    failing_since: datetime | None = None
    streams: list[str] | None = None
    domains: list[str] | None = None
    all_accounts: bool = False  # it is an operator's
    format: WebhookFormat = "waybill"

    @property
    def ties(self) -> Ties:
        return Ties(self.streams, self.domains)


_COLUMNS = ", ".join(f"p.{column}" for column in WebhookEndpoint._fields)


def _event(account_ref: AccountRef, verb: str, id: UUID, **detail: object) -> list[NewEvent]:
    return [new_event(account_ref, f"webhook.{verb}", {"webhookId": show_id("whk", id), **detail})]


def _described(endpoint: WebhookEndpoint) -> Detail:
    # A URL's path and query often hold a secret, and the chain is for ever.
    host = urlsplit(endpoint.url).hostname
    ties = {name: values for name, values in endpoint.ties._asdict().items() if values}
    return {"host": host, "eventTypes": endpoint.types, "status": endpoint.status, **ties}


async def create(database: Statements, account_ref: AccountRef, endpoint: WebhookEndpoint) -> bool:
    """Add an endpoint. Return False if the account has reached its limit."""
    return await events.record(
        database,
        _event(account_ref, "created", endpoint.id, **_described(endpoint)),
        f"""
        insert into endpoints
            (account, id, url, types, status, sealed_secret, streams, domains, all_accounts, format)
        select $1, $2, $3, $4, $5, $6, $7, $8, $9, $10
        where (select count(*) from endpoints where account = $1) < {MAX_ENDPOINTS}
        """,
        account_ref.number,
        *endpoint[:5],
        *endpoint.ties,
        endpoint.all_accounts,
        endpoint.format,
    )


async def get(database: Statements, account: int, id: UUID) -> WebhookEndpoint | None:
    sql = f"select {_COLUMNS} from endpoints p where account = $1 and id = $2"
    return WebhookEndpoint(*row) if (row := await database.row(sql, account, id)) else None


async def page(
    database: Statements,
    account: int,
    limit: int | None = None,
    before: UUID | None = None,
    within: Ties = UNTIED,
) -> list[WebhookEndpoint]:
    bind = Arguments([account, before, limit])
    rows = await database.fetch(
        f"""
        select {_COLUMNS} from endpoints p
        where account = $1 and ($2::uuid is null or id < $2) and {within.including(bind)}
        order by id desc limit $3
        """,
        *bind,
    )
    return [WebhookEndpoint(*row) for row in rows]


async def update(
    database: Statements, account_ref: AccountRef, read: WebhookEndpoint, endpoint: WebhookEndpoint
) -> bool:
    """Replace `read` with `endpoint`. Return False if it has changed since it was read."""
    return await events.record(
        database,
        _event(account_ref, "updated", endpoint.id, **_described(endpoint)),
        """
        update endpoints set url = $3, types = $4, status = $5,
            failing_since = case when (url, status) = ($3, $5) then failing_since end
        where account = $1 and id = $2 and url = $6 and types = $7 and status = $8
        """,
        account_ref.number,
        *endpoint[:4],
        *read[1:4],
    )


async def rotate(
    database: Statements, account_ref: AccountRef, id: UUID, sealed_secret: bytes
) -> bool:
    return await events.record(
        database,
        _event(account_ref, "rotated", id),
        """
        update endpoints
        set sealed_old_secret = sealed_secret, sealed_secret = $3, rotated_at = now()
        where account = $1 and id = $2
        """,
        account_ref.number,
        id,
        sealed_secret,
    )


async def disable(
    database: Statements, account_ref: AccountRef, endpoint: WebhookEndpoint, reason: DisableReason
) -> bool:
    """Disable an active endpoint, unless it has left the URL that gave the reason."""
    return await events.record(
        database,
        _event(account_ref, "disabled", endpoint.id, reason=reason),
        "update endpoints set status = 'disabled' where id = $1 and url = $2 and status = 'active'",
        endpoint.id,
        endpoint.url,
    )


async def delete(database: Statements, account_ref: AccountRef, id: UUID) -> bool:
    sql = "delete from endpoints where account = $1 and id = $2"
    return await events.record(
        database, _event(account_ref, "deleted", id), sql, account_ref.number, id
    )


async def with_work(database: Statements) -> list[UUID]:
    rows = await database.fetch(
        "select id from endpoints p where exists (select from deliveries where endpoint = p.id)"
    )
    return [row[0] for row in rows]


async def take(
    database: Statements, node: UUID, ids: Collection[UUID]
) -> list[tuple[AccountRef, WebhookEndpoint]]:
    """Lease the active endpoints that no other living node has."""
    rows = await database.fetch(
        f"""
        update endpoints p set node = n.id from accounts a, nodes n
        where p.id = any ($2) and p.status = 'active' and a.number = p.account
          and n.id = $1 and not n.dead
          and (p.node is null or p.node = $1 or (select dead from nodes where id = p.node))
        returning a.number, a.id, {_COLUMNS}
        """,
        node,
        list(ids),
    )
    return [
        (AccountRef(number, show_id("acc", id)), WebhookEndpoint(*rest))
        for number, id, *rest in rows
    ]
