"""The signing keys that have replaced the first."""

from typing import NamedTuple
from uuid import UUID

from waybill_storage.db.connection import Statements


class StoredSigningKey(NamedTuple):
    generation: int
    id: UUID
    sealed_key: bytes
    voucher: str


async def every(database: Statements) -> list[StoredSigningKey]:
    sql = "select generation, id, sealed_key, voucher from signing_keys order by 1"
    return [StoredSigningKey(*row) for row in await database.fetch(sql)]


async def add(database: Statements, key: StoredSigningKey) -> bool:
    sql = "insert into signing_keys values ($1, $2, $3, $4) on conflict do nothing returning 1"
    return bool(await database.fetch(sql, *key))
