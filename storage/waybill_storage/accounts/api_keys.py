"""API keys, which are stored only as hashes."""

import secrets
from collections.abc import Sequence
from datetime import datetime
from hashlib import sha256
from typing import NamedTuple
from uuid import UUID

from waybill_storage.accounts import accounts
from waybill_storage.accounts.accounts import Account
from waybill_storage.db.connection import Statements
from waybill_storage.ids import new_id, show_id
from waybill_storage.ledger import events
from waybill_storage.ledger.chain import new_event

SCOPES = (
    "account:read",
    "analytics:read",
    "domains:read",
    "domains:write",
    "emails:send",
    "erasures:write",
    "messages:read",
    "streams:read",
    "streams:write",
    "suppressions:read",
    "suppressions:write",
    "webhooks:read",
    "webhooks:write",
)


class Key(NamedTuple):
    id: UUID
    name: str
    hint: str
    scopes: list[str]
    created_at: datetime
    last_used_at: datetime | None
    revoked_at: datetime | None


_COLUMNS = ", ".join(f"k.{column}" for column in Key._fields)


def token_hash(token: str) -> bytes:
    return sha256(token.encode()).digest()


async def create(
    database: Statements, account: Account, name: str, scopes: Sequence[str]
) -> tuple[UUID, str]:
    """Make a key, and return its id and the token, which nothing can show again."""
    id, prefix = new_id(), f"wb_{account.environment}_"
    token = prefix + secrets.token_hex(24)
    detail = {"keyId": show_id("key", id), "name": name, "scopes": list(scopes)}
    await events.record(
        database,
        [new_event(account.ref, "key.created", detail)],
        "insert into keys (account, id, hash, hint, name, scopes) values ($1, $2, $3, $4, $5, $6)",
        account.number,
        id,
        token_hash(token),
        f"{prefix}…{token[-4:]}",
        name,
        scopes,
    )
    return id, token


async def unrevoked(database: Statements, hashes: Sequence[bytes]) -> set[bytes]:
    """Return those of the hashes that belong to a key which is not revoked."""
    rows = await database.fetch(
        "select hash from keys where hash = any($1::bytea[]) and revoked_at is null", hashes
    )
    return {row[0] for row in rows}


async def use(database: Statements, token: str) -> tuple[Account, Key] | None:
    """Look up a key that is not revoked, and note that it was used."""
    row = await database.row(
        f"""
        update keys k set last_used_at = now() from accounts a
        where k.hash = $1 and k.revoked_at is null and a.number = k.account
        returning ({accounts.COLUMNS}), ({_COLUMNS})
        """,
        token_hash(token),
    )
    return (Account(*row[0]), Key(*row[1])) if row else None


async def page(
    database: Statements, account: int, limit: int | None = None, before: UUID | None = None
) -> list[Key]:
    rows = await database.fetch(
        f"""
        select {_COLUMNS} from keys k where account = $1 and ($2::uuid is null or id < $2)
        order by id desc limit $3
        """,
        account,
        before,
        limit,
    )
    return [Key(*row) for row in rows]


async def revoke(database: Statements, id: UUID) -> bool:
    """Revoke a key, if it is not revoked already. False means that there is no such key."""
    row = await database.row(
        f"select {accounts.COLUMNS} from keys k join accounts a on a.number = k.account "
        "where k.id = $1",
        id,
    )
    if row is None:
        return False
    account = Account(*row)
    await events.record(
        database,
        [new_event(account.ref, "key.revoked", {"keyId": show_id("key", id)})],
        "update keys set revoked_at = now() where account = $1 and id = $2 and revoked_at is null",
        account.number,
        id,
    )
    return True
