"""Operators. Each has one key, which is stored only as a hash."""

import secrets
from datetime import datetime
from typing import Literal, NamedTuple
from uuid import UUID

from waybill_storage.accounts.api_keys import token_hash
from waybill_storage.db.connection import Statements
from waybill_storage.ids import new_id

Role = Literal["viewer", "support", "admin"]
ROLES: tuple[Role, ...] = ("viewer", "support", "admin")  # each may do all that the one before may

PREFIX = "wb_op_"


class Operator(NamedTuple):
    id: UUID
    name: str
    role: Role
    hint: str
    created_at: datetime
    last_used_at: datetime | None
    revoked_at: datetime | None

    def has(self, role: Role) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)


COLUMNS = ", ".join(f"o.{column}" for column in Operator._fields)


async def create(database: Statements, name: str, role: Role) -> tuple[Operator, str]:
    """Add an operator, and return it with its token, which nothing can show again."""
    token = PREFIX + secrets.token_hex(24)
    [row] = await database.fetch(
        f"""
        insert into operators as o (id, name, role, hash, hint) values ($1, $2, $3, $4, $5)
        returning {COLUMNS}
        """,
        new_id(),
        name,
        role,
        token_hash(token),
        f"{PREFIX}…{token[-4:]}",
    )
    return Operator(*row), token


async def use(database: Statements, token: str) -> Operator | None:
    """Look up a key that is not revoked, and note that it was used."""
    row = await database.row(
        f"""
        update operators o set last_used_at = now() where hash = $1 and revoked_at is null
        returning {COLUMNS}
        """,
        token_hash(token),
    )
    return Operator(*row) if row else None


async def page(
    database: Statements, limit: int | None = None, before: UUID | None = None
) -> list[Operator]:
    rows = await database.fetch(
        f"select {COLUMNS} from operators o where $1::uuid is null or id < $1 "
        "order by id desc limit $2",
        before,
        limit,
    )
    return [Operator(*row) for row in rows]


async def revoke(database: Statements, id: UUID) -> bool:
    """Revoke an operator's key. False means that there is no such operator."""
    sql = "update operators set revoked_at = coalesce(revoked_at, now()) where id = $1 returning 1"
    return bool(await database.fetch(sql, id))
