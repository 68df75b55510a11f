"""API keys, which are stored only as hashes."""

import secrets
from collections.abc import Callable, Sequence
from datetime import datetime
from hashlib import sha256
from typing import NamedTuple
from uuid import UUID

from waybill_storage.accounts import accounts
from waybill_storage.accounts.accounts import Account
from waybill_storage.db.connection import Statements
from waybill_storage.db.database import Arguments
from waybill_storage.ids import new_id, now, show_id, show_optional_time
from waybill_storage.ledger import events
from waybill_storage.ledger.chain import new_event
from waybill_storage.messages.ties import UNTIED, Ties

SCOPES = (
    "account:read",
    "analytics:read",
    "api-keys:write",
    "domains:read",
    "domains:write",
    "emails:send",
    "erasures:write",
    "messages:metadata",
    "messages:read",
    "streams:read",
    "streams:write",
    "suppressions:read",
    "suppressions:write",
    "templates:read",
    "templates:write",
    "webhooks:read",
    "webhooks:write",
)
WEBHOOK_SCOPES_NOTE = (
    "The webhook scopes reveal every message's recipient, subject and SMTP transcript, "
    "even to a key without messages:read."
)


class AccessKeyId(str):
    """The public half of SES credentials. It finds a key, and only a signature then proves it."""


class Key(NamedTuple):
    id: UUID
    name: str
    hint: str
    scopes: list[str]
    created_at: datetime
    last_used_at: datetime | None
    revoked_at: datetime | None
    expires_at: datetime | None
    streams: list[str] | None
    domains: list[str] | None
    sealed_secret: bytes | None = None  # of SES credentials

    @property
    def ties(self) -> Ties:
        return Ties(self.streams, self.domains)

    @property
    def expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= now()

    def has(self, scope: str) -> bool:
        return scope in self.scopes or (
            scope == "messages:metadata" and "messages:read" in self.scopes
        )


_COLUMNS = ", ".join(f"k.{column}" for column in Key._fields)
_USABLE = "k.revoked_at is null and coalesce(k.expires_at > now(), true)"


def token_hash(token: str) -> bytes:
    return sha256(token.encode()).digest()


async def create(
    database: Statements,
    account: Account,
    name: str,
    scopes: Sequence[str],
    ties: Ties = UNTIED,
    expires_at: datetime | None = None,
    by: Key | None = None,
    seal_secret: Callable[[UUID], bytes] | None = None,
) -> tuple[Key, str]:
    """Make a key, and return it with its token, which nothing can show again.

    With `seal_secret` it makes SES credentials, and the token is their access key id.
    """
    prefix = "WB" if seal_secret else f"wb_{account.environment}_"
    token = prefix + (secrets.token_hex(15).upper() if seal_secret else secrets.token_hex(24))
    hint, id = f"{prefix}…{token[-4:]}", new_id()
    sealed = seal_secret(id) if seal_secret else None
    key = Key(id, name, hint, list(scopes), now(), None, None, expires_at, *ties, sealed)
    detail = {"keyId": show_id("key", key.id), "name": name, "scopes": key.scopes}
    more = {**ties._asdict(), "expiresAt": show_optional_time(expires_at), **_by(by)}
    await events.record(
        database,
        [new_event(account.ref, "key.created", detail | {k: v for k, v in more.items() if v})],
        f"""
        insert into keys (account, hash, {", ".join(Key._fields)})
        values ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)
        """,
        account.number,
        token_hash(token),
        *key,
    )
    return key, token


def _by(key: Key | None) -> dict[str, str]:
    return {"byKeyId": show_id("key", key.id)} if key else {}


async def count_usable(database: Statements, account: int) -> int:
    sql = f"select count(*) from keys k where account = $1 and {_USABLE}"
    count: int = await database.value(sql, account)
    return count


async def unrevoked(database: Statements, hashes: Sequence[bytes]) -> set[bytes]:
    """Return those of the hashes that belong to a usable key, of an account or of an operator."""
    rows = await database.fetch(
        f"""
        select hash from keys k where hash = any($1::bytea[]) and {_USABLE}
        union all select hash from operators where hash = any($1) and revoked_at is null
        """,
        hashes,
    )
    return {row[0] for row in rows}


async def use(database: Statements, token: str) -> tuple[Account, Key] | None:
    """Look up a key that is neither revoked nor expired, and note that it was used."""
    row = await database.row(
        f"""
        update keys k set last_used_at = now() from accounts a
        where k.hash = $1 and {_USABLE} and a.number = k.account
        returning ({accounts.COLUMNS}), ({_COLUMNS})
        """,
        token_hash(token),
    )
    return (Account(*row[0]), Key(*row[1])) if row else None


async def page(
    database: Statements,
    account: int | None,
    limit: int | None = None,
    before: UUID | None = None,
    within: Ties = UNTIED,
) -> list[tuple[Account, Key]]:
    """Return the keys of one account, or with None of all, newest first."""
    bind = Arguments([account, before, limit])
    return await _select(
        database,
        f"""
        ($1::integer is null or account = $1) and ($2::uuid is null or k.id < $2)
        and {within.including(bind)} order by k.id desc limit $3
        """,
        *bind,
    )


async def find(database: Statements, id: UUID) -> tuple[Account, Key] | None:
    return next(iter(await _select(database, "k.id = $1", id)), None)


async def _select(database: Statements, rest: str, *arguments: object) -> list[tuple[Account, Key]]:
    rows = await database.fetch(
        f"select ({accounts.COLUMNS}), ({_COLUMNS}) "
        f"from keys k join accounts a on a.number = k.account where {rest}",
        *arguments,
    )
    return [(Account(*account), Key(*key)) for account, key in rows]


async def revoke(database: Statements, account: Account, key: Key, by: Key | None = None) -> None:
    """Revoke a key, if it is not revoked already."""
    await events.record(
        database,
        [new_event(account.ref, "key.revoked", {"keyId": show_id("key", key.id), **_by(by)})],
        "update keys set revoked_at = now() where account = $1 and id = $2 and revoked_at is null",
        account.number,
        key.id,
    )
